import assert from "node:assert/strict";
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { launch, open } from "./browser.js";
import { bounces, drag, HOUR, KFD_CASES, marksIn, pageOf, pointIn, recorded, recording, SECOND, stall, texts, tool } from "./pages.js";

/** @typedef {import("puppeteer-core").Page} Page */

const SCENARIOS = ["tour", "healthy", "eviction-storm", "ping-pong", "fault-reset", "churn"];
const STALLS = ".checkpoint";

const browser = await launch();
after(() => browser.close());

/** The edges of a row's first mark. @param {Page} page @param {string} row */
async function markIn(page, row) {
  return (await marksIn(page, row))[0].edges;
}

/** @param {Page} page */
async function reading(page) {
  return (await texts(page, "output"))[0];
}

/** A night from 22:00 to 06:00. @param {string} name @param {string[]} lines */
function night(name, lines, start = "2026-12-24T22:00Z", zone = "UTC") {
  return pageOf(name, [recording(name, lines, { length: 8 * HOUR, start })], zone);
}

/** @param {number} count @param {(start: number) => number} share */
function evenStalls(count, share) {
  const apart = (8 * HOUR) / count;
  return Array.from({ length: count }, (_, index) => stall(index * apart + 1, Math.round(apart * share(index * apart)))).flat();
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
  assert.doesNotMatch(await page.$eval("main", (main) => main.innerText), /`/, path);
  await page.$$eval("details", (all) => all.forEach((details) => (details.open = true)));
  await assertFitsItsWidth(page);
  assert.deepEqual(complaints, [], `${path}, ${look}`);
  await page.close();
}

test("every scenario opens for every reader, with no error, request or sideways scroll", async () => {
  for (const scenario of SCENARIOS) {
    await tool(["run", `--simulate=${scenario}`, "--report", `${scenario}.html`, "--", "/bin/sleep", "1"]);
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
    await assertOpensCleanly(await pageOf("case", inputs), "phone");
  }
});

test("buttons and a drag zoom, and a mark can be read", async () => {
  const { page, complaints } = await open(browser, await recorded("one", stall(40 * SECOND, 10 * SECOND)), "light");
  const row = STALLS;
  const press = (/** @type {string} */ words) => page.click(`button::-p-text(${words})`);
  assert.deepEqual(await markIn(page, row), [40, 50]);
  // This shows 25 s to 75 s, and then 0 s to 50 s.
  await press("Zoom in");
  assert.deepEqual(await markIn(page, row), [30, 50]);
  assert.equal(await page.$eval(".axis span", (tick) => tick.textContent), "00:00:25");
  await press("←");
  assert.deepEqual(await markIn(page, row), [80, 100]);
  await page.click(".longest button");
  assert.deepEqual(await markIn(page, row), [33, 67]);
  await press("Show all");
  assert.deepEqual(await markIn(page, row), [40, 50]);

  await drag(page, row, 0.35, 0.6);
  assert.deepEqual(await markIn(page, row), [20, 60]);
  const inside = await pointIn(page, row, 0.4);
  await page.mouse.move(inside.x, inside.y);
  assert.equal(await reading(page), "stopped by a checkpoint: 10.0 s at 00:00:40.000");
  assert.deepEqual(complaints, []);
});

test("a night's stalls are single when zoomed, and the row says when they are not", async () => {
  for (const count of [3000, 100_000]) {
    const { page } = await open(browser, await night("many", evenStalls(count, () => 0.02)), "light");
    assert.ok((await marksIn(page, STALLS)).every((mark) => mark.isJoined));
    // A bar of 137 s holds 14 or 15 of 3,000 stalls.
    assert.deepEqual(await texts(page, `${STALLS} small`), [`joined until you zoom in; a full bar is ${count > 3000 ? "2.0" : 2.1} % of the time`]);
    // Seven halvings leave 225 s.
    for (let press = 0; press < 7 + Number(count > 3000); press++) await page.click("button::-p-text(Zoom in)");
    const marks = await marksIn(page, STALLS);
    const expected = count / (count > 3000 ? 256 : 128);
    assert.ok(Math.abs(marks.length - expected) <= 1 && marks.every((mark) => !mark.isJoined), `${marks.length} of ${expected}`);
    assert.deepEqual(await texts(page, `${STALLS} small`), [""]);
    await page.close();
  }
});

test("stalls that do not fit the page stay plainly joined, and keep their sum", async () => {
  const uneven = evenStalls(300_000, (start) => 0.02 + (start % 977) / 1e5);
  const { page } = await open(browser, await night("too-many", uneven), "light");
  for (let press = 0; press < 11; press++) await page.click("button::-p-text(Zoom in)");
  assert.ok((await marksIn(page, STALLS)).every((mark) => mark.isJoined));
  assert.match((await texts(page, `${STALLS} small`))[0], /^joined, with no finer detail on this page; a full bar is [23]\.\d %/);
});

test("a bad hour stands out, with the script and without", async () => {
  const path = await night("bad-hour", evenStalls(30_000, (start) => (Math.floor(start / HOUR) === 5 ? 0.1 : 0.005)));
  for (const look of /** @type {const} */ (["light", "no-script"])) {
    const marks = await marksIn((await open(browser, path, look)).page, STALLS);
    // That hour lies from 62.5 % to 75 %.
    const [bad, quiet] = [marks.filter(({ edges }) => edges[0] > 63 && edges[1] < 75), marks.filter(({ edges }) => edges[1] < 62 || edges[0] > 76)];
    assert.ok(bad.length > 10 && bad.every((mark) => mark.height > 90), look);
    assert.ok(quiet.length > 100 && quiet.every((mark) => mark.height < 15), look);
  }
});

test("the axis has clock times, and stays in view", async () => {
  const others = Array.from({ length: 15 }, (_, index) => stall(SECOND, HOUR).map((line) => line.replace("-42", `-${100 + index}`)));
  const path = await night("clock", [...others.flat(), ...stall(5 * HOUR, 2 * HOUR)]);
  for (const look of /** @type {const} */ (["light", "phone"])) {
    const { page } = await open(browser, path, look);
    await page.$$eval(".row", (rows) => rows.at(-1)?.scrollIntoView({ block: "end" }));
    const ticks = await page.$$eval(".axis span", (all) =>
      all.map((tick) => {
        const { x, y } = tick.getBoundingClientRect();
        return { label: tick.textContent, place: parseFloat(tick.style.left), isOnTop: document.elementFromPoint(x + 5, y + 5) === tick };
      }));
    assert.ok(ticks.length >= 4 && ticks.every((tick) => tick.isOnTop), look);
    const places = Object.fromEntries(ticks.map((tick) => [tick.label, tick.place]));
    assert.deepEqual([places["25 Dec"], places["04:00"], places["03:00"]], [25, 75, look === "light" ? 62.5 : undefined]);
  }
});

test("the axis follows summer time and a clock that is set", async () => {
  const set = `wall_clock at=${6.5 * HOUR} offset_ns=${BigInt(Date.parse("2026-10-24T23:00Z")) * 1_000_000n}`;
  const path = await night("autumn", [...stall(SECOND, HOUR), set], "2026-10-24T21:00Z", "Europe/Berlin");
  const { page } = await open(browser, path, "light");
  assert.deepEqual(await texts(page, ".axis span"), ["23:00", "25 Oct", "01:00", "02:00", "02:00", "03:00", "04:00", "07:00"]);
});

test("round trips are the true ones, or plainly joined", async () => {
  const path = await recorded("trips", bounces(20_000, 4e6));
  for (const look of /** @type {const} */ (["light", "no-script"])) {
    const { page } = await open(browser, path, look);
    // The last trip is alone in its bucket.
    const single = (await marksIn(page, ".bouncing")).filter((mark) => !mark.isJoined);
    assert.deepEqual(single.map((mark) => mark.edges), [[80, 80], [80, 80]]);
    assert.ok((await texts(page, ".bouncing small")).every((note) => note.startsWith("joined")));
  }
  const { page } = await open(browser, path, "light");
  // That shows 1.5625 s around 50 s. A trip starts every 8 ms: from 49.220 s to 50.780 s, there are 196.
  for (let press = 0; press < 6; press++) await page.click("button::-p-text(Zoom in)");
  const [there, back] = [await marksIn(page, ".bouncing .to-gpu"), await marksIn(page, ".bouncing .to-host")];
  assert.deepEqual([there.length, back.length, [...there, ...back].some((mark) => mark.isJoined)], [196, 195, false]);
});

test("a mark is read whole by keyboard, by a tap and by pointing", async () => {
  const { page } = await open(browser, await recorded("keys", [10, 40, 90].flatMap((at) => stall(at * SECOND, at * 1e7))), "light");
  await page.focus("button::-p-text(Zoom in)");
  const read = [];
  for (const key of /** @type {const} */ (["Tab", "ArrowRight", "Enter", "ArrowRight", "ArrowRight", "Escape", "End", "Home"])) {
    await page.keyboard.press(key);
    read.push((await reading(page)).replace("stopped by a checkpoint: ", "").slice(0, 24));
  }
  const [first, second, third] = ["100 ms at 00:00:10.000", "400 ms at 00:00:40.000", "900 ms at 00:01:30.000"];
  assert.deepEqual(read, [first, second, "This shows 00:00:39.600 ", second, third, "Drag to zoom, and point ", third, first]);

  const crash = await pageOf("tap", [`${KFD_CASES}/crashes/fault-during-reset.log`]);
  const phone = (await open(browser, crash, "phone")).page;
  const [, mark] = [await pointIn(phone, ".vm_fault", 0), await phone.$(".vm_fault rect")];
  const box = (await mark?.boundingBox()) ?? assert.fail();
  await phone.touchscreen.tap(box.x + 3, box.y + 10);
  const { incidents } = JSON.parse(await tool(["report", "--format", "json", `${KFD_CASES}/crashes/fault-during-reset.log`]));
  const { detail } = incidents.find((/** @type {{kind: string}} */ one) => one.kind === "vm_fault");
  assert.ok(detail.length > 80 && (await reading(phone)).endsWith(detail), await reading(phone));
  const isWhole = (/** @type {Element} */ output) => {
    const { top, bottom } = output.getBoundingClientRect();
    return output.scrollWidth <= output.clientWidth && output.scrollHeight <= output.clientHeight && top >= 0 && bottom <= innerHeight + 1;
  };
  assert.ok(await phone.$eval("output", isWhole));

  const moves = (await open(browser, await recorded("moves", bounces(9, 10 * SECOND)), "light")).page;
  const point = await pointIn(moves, ".to-host.row", 0.4);
  await moves.mouse.move(point.x, point.y);
  assert.equal(await reading(moves), "to the host: 2.00 MiB at 0x100000, at 00:00:40.000");
});

test("a remedy has links and code, and a stall has one cause", async () => {
  const { page } = await open(browser, await pageOf("advice", [`${KFD_CASES}/old-kernel-advice.kfd`]), "light");
  const links = await page.$$eval(".verdict a", (all) => all.map((link) => link.href));
  assert.deepEqual(links, ["https://github.com/ROCm/legacy-rocm-build/issues/6523"]);
  assert.deepEqual(await texts(page, ".verdict code"), ["kfd-watch run --sudo -- COMMAND"]);
  for (const place of ["h1", ".unknown .label span", 'td[data-heading="Causes"]']) {
    assert.match((await texts(page, place))[0], /most likely by a known regression in this kernel$/);
  }
  assert.doesNotMatch(await page.$eval("main", (main) => main.innerText), /unknown/);
});

test("the page says what ran, on what, and which limit failed", async () => {
  const header = ["host name=n1 kernel=6.12.9", "coverage processes=command events=0x7fffffffffffffff", "arg value=python3", "arg value=train.py"];
  const file = recording("ran", stall(SECOND, 2 * SECOND), { header });
  const { page } = await open(browser, await pageOf("ran", ["--max-stall", "1s", file]), "light");
  assert.deepEqual((await texts(page, ".setup dd")).slice(0, 3), ["python3 train.py", "1 × gfx942 (Instinct MI300 series)", "6.12.9"]);
  assert.deepEqual(await texts(page, ".limit"), ["limit --max-stall exceeded: pid 42 was stopped for 2.00 s, over 1.00 s"]);
});

test("the page of diff has the change, each table once, and a mark if it is simulated", async () => {
  const healthy = ["k c 2b:helper", "process_name at=0 pid=43 name=helper", "process_name at=0 pid=42 name=job", "k 9 1 -43 a 4", "k a 2 -43 a 0"];
  const run = (/** @type {string} */ name, /** @type {number} */ length) => {
    const stalls = Array.from({ length: 99 }, (_, index) => stall((index + 1) * SECOND, length)).flat();
    return recording(name, [...healthy, ...stalls], { header: ["host simulated=1"] });
  };
  writeFileSync("diff.html", await tool(["diff", "--format", "html", run("before", 4e8), run("after", 1e8)]));
  await assertOpensCleanly("diff.html", "phone");
  const { page } = await open(browser, "diff.html", "light");
  assert.deepEqual((await texts(page, "table:first-of-type td")).slice(0, 4), ["stopped", "39.6 %", "9.9 %", "75 % less"]);
  assert.equal((await texts(page, "table")).filter((table) => table.includes("39.6 %")).length, 1);
  assert.equal((await texts(page, ".badge"))[0], "Simulated");
});

test("the verdict and the charts are there without JavaScript", async () => {
  const { page } = await open(browser, await recorded("plain", stall(40 * SECOND, 10 * SECOND)), "no-script");
  assert.match(await page.$eval("h1", (heading) => heading.innerText), /stopped.* 10\.0 s/);
  assert.deepEqual(await markIn(page, ".checkpoint"), [40, 50]);
  assert.equal(await page.$$eval("button", (all) => all.filter((one) => one.checkVisibility()).length), 0);
});

test("hostile names stay text", async () => {
  const name = `</title></svg></pre>"'><img/src=x><script>alert(1)</script>&lt;`;
  const path = await recorded("<img src=x>", [
    `process_name at=0 pid=42 name=${name}`,
    `range_name at=0 address=0x100000 size=2097152 name=${name}`,
    `region_start at=0 id=1 name=${name}`,
    `region_start at=0 id=2 name=${"W".repeat(5000)}`,
    ...bounces(40, SECOND),
    ...stall(50 * SECOND, SECOND),
    `read at=${60 * SECOND} gpu=10 lane=vm_faults`,
    "k 1 2a:<img/src=x>",
  ]);
  const { page, complaints } = await open(browser, path, "phone");
  assert.equal(await page.$$eval("img, main script", (found) => found.length), 0);
  for (const place of [".chart h3", ".region .label", ".bouncing h3", "td"]) {
    assert.ok((await texts(page, place)).some((text) => text.includes(name)), place);
  }
  await assertFitsItsWidth(page);
  assert.deepEqual(complaints, []);
});
