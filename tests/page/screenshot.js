// node screenshot.js PAGE PICTURE [light|dark|phone|print|no-script]: a picture down to the last chart.

import { launch, open } from "./browser.js";

const [path, picture, look = "light"] = process.argv.slice(2);
const browser = await launch();
try {
  const { page } = await open(browser, path, /** @type {import("./browser.js").Look} */ (look));
  const clip = await page.evaluate(() => {
    const last = [...document.querySelectorAll("main, .chart")].at(-1);
    return { x: 0, y: 0, width: innerWidth, height: (last?.getBoundingClientRect().bottom ?? 0) + 16 };
  });
  // The line of details sticks to the window's lower edge, where it would cover a row.
  await page.setViewport({ width: clip.width, height: Math.ceil(clip.height) + 100 });
  await page.screenshot({ path: picture, clip });
} finally {
  await browser.close();
}
