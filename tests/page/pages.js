// Makes pages with the tool, and finds things on them.

import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { promisify } from "node:util";

/** @typedef {import("puppeteer-core").Page} Page */

export const SECOND = 1e9;
export const HOUR = 3600 * SECOND;
export const { KFD_WATCH = "kfd-watch", KFD_CASES = "cases" } = process.env;

/** Runs the tool, whose output may be 2 MB at most. @param {string[]} words */
export async function tool(words, zone = "UTC") {
  const limitFailed = (/** @type {{code: number, stdout: string}} */ error) => (error.code === 3 ? error : Promise.reject(error));
  return (await promisify(execFile)(KFD_WATCH, words, { maxBuffer: 2e6, env: { TZ: zone } }).catch(limitFailed)).stdout;
}

/** Makes a page of a report, and returns its path. @param {string} name @param {string[]} words */
export async function pageOf(name, words, zone = "UTC") {
  writeFileSync(`${name}.html`, await tool(["report", "--format", "html", ...words], zone));
  return `${name}.html`;
}

/** Writes a recording, and returns its path. @param {string} name @param {string[]} lines */
export function recording(name, lines, { length = 100 * SECOND, start = "1970-01-01T00:00Z", header = [""] } = {}) {
  const first = [
    "kfd-recording 1",
    "gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0 gfx=gfx942",
    "coverage processes=all events=0x7fffffffffffffff",
    ...header,
    `begin at=0 offset_ns=${BigInt(Date.parse(start)) * 1_000_000n}`,
  ];
  writeFileSync(`${name}.kfd`, [...first, ...lines, `end at=${length} whole=1\n`].join("\n"));
  return `${name}.kfd`;
}

/** The page of a recording of 100 s. @param {string} name @param {string[]} lines */
export function recorded(name, lines) {
  return pageOf(name, [recording(name, lines)]);
}

/** @param {number} start @param {number} length */
export function stall(start, length) {
  return [`k 9 ${start} -42 a 4`, `k a ${start + length} -42 a 0`];
}

/** A buffer of 2 MiB that goes to the GPU and back in turn. @param {number} moves @param {number} apart */
export function bounces(moves, apart) {
  return Array.from({ length: moves }, (_, index) => {
    const [time, route] = [(index + 1) * apart, index % 2 ? "a->0" : "0->a"];
    return [`k 5 ${time - 1000} -42 @100(200) ${route} 0:0 1`, `k 6 ${time} -42 @100(200) ${route} 1 0`];
  }).flat();
}

/** Each mark of a row, with its edges and its height in percent of the row. @param {Page} page @param {string} row */
export function marksIn(page, row) {
  return page.$$eval(`${row} rect`, (marks) =>
    marks.map((mark) => {
      const [outer, { left, right, height }] = [mark.closest(".track") ?? mark, mark].map((one) => one.getBoundingClientRect());
      const edges = [left, right].map((edge) => Math.round((100 * (edge - outer.left)) / outer.width));
      return { edges, height: (100 * height) / outer.height, isJoined: mark.matches(".joined") };
    }));
}

/** The point that lies this far along a row. @param {Page} page @param {string} row @param {number} part */
export function pointIn(page, row, part) {
  const point = (/** @type {Element} */ track, /** @type {number} */ part) => {
    track.scrollIntoView({ block: "center" });
    const box = track.getBoundingClientRect();
    return { x: box.left + part * box.width, y: box.top + box.height / 2 };
  };
  return page.$eval(`${row} .track`, point, part);
}

/** @param {Page} page @param {string} row @param {number} start @param {number} end */
export async function drag(page, row, start, end) {
  const [from, to] = [await pointIn(page, row, start), await pointIn(page, row, end)];
  await page.mouse.move(from.x, from.y);
  await page.mouse.down();
  await page.mouse.move(to.x, to.y, { steps: 3 });
  await page.mouse.up();
}

/** The texts of all that a selector finds. @param {Page} page @param {string} selector */
export function texts(page, selector) {
  return page.$$eval(selector, (found) => found.map((one) => one.textContent));
}
