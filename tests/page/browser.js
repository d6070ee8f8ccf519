// Opens pages in headless Chromium, as each kind of reader would.

import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @typedef {"light" | "dark" | "phone" | "print" | "no-script"} Look */

export function launch() {
  return puppeteer.launch({
    executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
    pipe: true,
    // Chromium's sandbox refuses root. No name resolves, so a faulty page still reaches nobody.
    args: ["--no-sandbox", "--disable-lcd-text", "--host-resolver-rules=MAP * ~NOTFOUND"],
  });
}

/**
 * Returns the page, and a list that grows by each message, error, dialog and request that it causes.
 * @param {import("puppeteer-core").Browser} browser
 * @param {string} path
 * @param {Look} look
 */
export async function open(browser, path, look) {
  const [page, url] = [await browser.newPage(), pathToFileURL(path).href];
  /** @type {string[]} */
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(String(error)));
  page.on("dialog", (dialog) => {
    complaints.push(`a dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on("request", (request) => {
    if (![url, "data:,"].includes(request.url())) complaints.push(`a request: ${request.url()}`);
  });

  const width = look === "phone" ? 360 : look === "print" ? 720 : 1200;
  await page.setViewport({ width, height: 800, hasTouch: look === "phone" });
  await page.setJavaScriptEnabled(look !== "no-script");
  if (look === "print") {
    await page.emulateMediaType("print");
  } else {
    const value = look === "dark" ? "dark" : "light";
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
  }
  await page.goto(url);
  return { page, complaints };
}
