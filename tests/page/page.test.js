import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { launch, open } from "./browser.js";

const SECOND = 1e9;
const SCENARIOS = ["tour", "healthy", "eviction-storm", "ping-pong", "fault-reset", "churn"];
const { KFD_WATCH = "kfd-watch", KFD_CASES = "cases" } = process.env;

const browser = await launch();
after(() => browser.close());

/** @param {string[]} words */
function tool(...words) {
  return promisify(execFile)(KFD_WATCH, words, { maxBuffer: 2e6, env: { TZ: "UTC" } });
}

/** Makes a page of these files, and returns its path. @param {string} name @param {string[]} files */
async function pageOf(name, ...files) {
  writeFileSync(`${name}.html`, (await tool("report", "--format", "html", ...files)).stdout);
  return `${name}.html`;
}

/** The page of a recording of 100 s. @param {string} name @param {string[]} lines */
function recorded(name, lines) {
  const header = [
    "kfd-recording 1",
    "gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0",
    "coverage processes=all events=0x7fffffffffffffff",
    "begin at=0 offset_ns=0",
  ];
  writeFileSync(`${name}.kfd`, [...header, ...lines, `end at=${100 * SECOND} whole=1\n`].join("\n"));
  return pageOf(name, `${name}.kfd`);
}

/** @param {number} start @param {number} length */
function stall(start, length) {
  return [`k 9 ${start} -42 a 4`, `k a ${start + length} -42 a 0`];
}

/** @typedef {import("puppeteer-core").Page} Page */

/** Where the first mark of a row lies, in whole percent of the row. @param {Page} page @param {string} row */
function markIn(page, row) {
  return page.$eval(`${row} rect`, (mark) => {
    const { x, width } = mark.ownerSVGElement?.getBoundingClientRect() ?? new DOMRect();
    const { left, right } = mark.getBoundingClientRect();
    return [left, right].map((edge) => Math.round((100 * (edge - x)) / width));
  });
}

/** The point that lies this far along a row. @param {Page} page @param {string} row @param {number} part */
function pointIn(page, row, part) {
  const point = (/** @type {Element} */ track, /** @type {number} */ part) => {
    const box = track.getBoundingClientRect();
    return { x: box.left + part * box.width, y: box.top + box.height / 2 };
  };
  return page.$eval(`${row} .track`, point, part);
}

/** @param {Page} page */
async function assertFitsItsWidth(page) {
  const overflow = () => document.documentElement.scrollWidth - document.documentElement.clientWidth;
  assert.equal(await page.evaluate(overflow), 0, page.url());
}

/** @param {string} path @param {import("./browser.js").Look} look */
async function assertOpensCleanly(path, look) {
  const { page, complaints } = await open(browser, path, look);
  assert.match(await page.$eval("h1", (heading) => heading.innerText), /\w/);
  await page.$$eval("details", (all) => all.forEach((details) => (details.open = true)));
  await assertFitsItsWidth(page);
  assert.deepEqual(complaints, [], `${path}, ${look}`);
  await page.close();
}

test("every scenario opens for every reader, with no error, request or sideways scroll", async () => {
  for (const scenario of SCENARIOS) {
    await tool("run", `--simulate=${scenario}`, "--report", `${scenario}.html`, "--", "/bin/sleep", "1");
    for (const look of /** @type {const} */ (["light", "dark", "phone", "print"])) {
      await assertOpensCleanly(`${scenario}.html`, look);
    }
  }
});

test("so does every kind of input on a phone, and all of them together", async () => {
  const files = [KFD_CASES, `${KFD_CASES}/crashes`]
    .flatMap((folder) => readdirSync(folder).map((name) => `${folder}/${name}`))
    .filter((path) => statSync(path).isFile());
  for (const inputs of [...files.map((file) => [file]), ["/dev/null"], files]) {
    await assertOpensCleanly(await pageOf("case", ...inputs), "phone");
  }
});

test("buttons and a drag zoom, and a mark can be read", async () => {
  const { page, complaints } = await open(browser, await recorded("one", stall(40 * SECOND, 10 * SECOND)), "light");
  const row = ".checkpoint";
  const press = (/** @type {string} */ words) => page.click(`button::-p-text(${words})`);
  assert.deepEqual(await markIn(page, row), [40, 50]);
  // This shows 25 s to 75 s, and then 0 s to 50 s.
  await press("Zoom in");
  assert.deepEqual(await markIn(page, row), [30, 50]);
  assert.equal(await page.$eval(".axis span", (tick) => tick.textContent), "30 s");
  await press("←");
  assert.deepEqual(await markIn(page, row), [80, 100]);
  await page.click(".longest button");
  assert.deepEqual(await markIn(page, row), [33, 67]);
  await press("Show all");
  assert.deepEqual(await markIn(page, row), [40, 50]);

  const [from, to] = [await pointIn(page, row, 0.35), await pointIn(page, row, 0.6)];
  await page.mouse.move(from.x, from.y);
  await page.mouse.down();
  await page.mouse.move(to.x, to.y, { steps: 3 });
  await page.mouse.up();
  assert.deepEqual(await markIn(page, row), [20, 60]);
  await page.mouse.move(from.x, from.y);
  assert.equal(await page.$eval("output", (output) => output.value), "10.0 s at 00:00:40.000");
  assert.deepEqual(complaints, []);
});

test("zooming in parts the stalls that were joined", async () => {
  const stalls = Array.from({ length: 900 }, (_, index) => stall(index * 1e8, 1e6));
  const { page } = await open(browser, await recorded("many", stalls.flat()), "light");
  const shown = () =>
    page.$$eval(".checkpoint rect", (marks) =>
      marks.filter((mark) => mark.getBoundingClientRect().height > 0).length);
  assert.ok((await shown()) < 300);
  await page.click(".longest button");
  assert.equal(await shown(), 900);
});

test("the verdict and the charts are there without JavaScript", async () => {
  const { page } = await open(browser, await recorded("plain", stall(40 * SECOND, 10 * SECOND)), "no-script");
  assert.match(await page.$eval("h1", (heading) => heading.innerText), /stopped.* 10\.0 s/);
  assert.deepEqual(await markIn(page, ".checkpoint"), [40, 50]);
  assert.equal(await page.$$eval("button", (all) => all.filter((one) => one.checkVisibility()).length), 0);
});

test("hostile names stay text", async () => {
  const name = `</title></svg></pre>"'><img/src=x><script>alert(1)</script>&lt;`;
  const moves = Array.from({ length: 40 }, (_, index) => {
    const [time, route] = [(index + 1) * SECOND, index % 2 ? "a->0" : "0->a"];
    return [`k 5 ${time} -42 @100(200) ${route} 0:0 1`, `k 6 ${time + 1000} -42 @100(200) ${route} 1 0`];
  });
  const path = await recorded("<img src=x>", [
    `process_name at=0 pid=42 name=${name}`,
    `range_name at=0 address=0x100000 size=2097152 name=${name}`,
    `region_start at=0 id=1 name=${name}`,
    `region_start at=0 id=2 name=${"W".repeat(5000)}`,
    ...moves.flat(),
    ...stall(50 * SECOND, SECOND),
    `read at=${60 * SECOND} gpu=10 lane=vm_faults`,
    "k 1 2a:<img/src=x>",
  ]);
  const { page, complaints } = await open(browser, path, "phone");
  assert.equal(await page.$$eval("img, main script", (found) => found.length), 0);
  for (const place of [".chart h3", ".region .label", ".bouncing .label", "td"]) {
    const texts = await page.$$eval(place, (found) => found.map((one) => one.textContent));
    assert.ok(texts.some((text) => text.includes(name)), `${place}: ${texts}`);
  }
  await assertFitsItsWidth(page);
  assert.deepEqual(complaints, []);
});
