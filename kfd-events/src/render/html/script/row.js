// Draws the part of one row that shows, and puts each of its marks in words.

import { decode, join } from "./marks.js";
import { bytes, counted, duration, percent } from "./words.js";

/** @typedef {import("./marks.js").Mark} Mark */
/** @typedef {{left: number, width: number, nanos: number, phase: number, clock: import("./clock.js").Clock}} View */

const [WIDTH, HEIGHT, LOWEST_BAR] = [10_000_000, 100, 8];
const PIXELS_A_MARK = 2;
const PIXELS_A_BUCKET = 4;
/** A smaller share of the time is negligible, so it never fills a row. */
const SMALLEST_FULL_SHARE = 0.01;

export class Row {
  /** @param {HTMLElement} root @param {HTMLTemplateElement} template @param {View} view */
  constructor(root, template, view) {
    this.root = root;
    this.view = view;
    this.track = /** @type {HTMLElement} */ (root.querySelector(".track"));
    this.drawing = /** @type {SVGSVGElement} */ (root.querySelector("svg"));
    this.note = /** @type {HTMLElement} */ (root.querySelector("small"));
    this.name = root.querySelector(".label span")?.textContent ?? "";
    this.measure = root.dataset.measure ?? "";
    this.isTime = this.measure.endsWith("time");
    this.isRate = ["bytes", "count"].includes(this.measure);
    this.addresses = Number(root.dataset.size ?? 0);
    this.marks = decode(template.dataset.marks ?? "", this.measure);
    this.details = [...template.content.children].map((detail) => detail.textContent);
    /** What is drawn now, in the order of the drawing's children. @type {Mark[]} */
    this.shown = [];
  }

  /** Chooses the marks to show. Returns the level of the highest. */
  choose() {
    const { left, width, phase } = this.view;
    const near = (/** @type {Mark[]} */ marks, /** @type {number} */ margin) =>
      marks.filter((mark) => mark.end >= left - margin && mark.start <= left + width + margin);
    const pixels = this.track.clientWidth || 1;
    this.shown = near(this.marks, 0);
    if (this.shown.length > pixels / PIXELS_A_MARK) {
      const nanos = 2 ** Math.ceil(Math.log2((width * PIXELS_A_BUCKET) / pixels));
      const grid = { nanos, phase, addresses: this.addresses, sums: this.isTime || this.isRate };
      this.shown = near(join(near(this.marks, nanos), grid), 0);
    }
    const least = this.isTime ? SMALLEST_FULL_SHARE : 0;
    return this.shown.reduce((highest, mark) => Math.max(highest, this.level(mark) ?? 0), least);
  }

  /** The part of a mark's time that lies inside the chart. @param {Mark} mark */
  inside({ start, end }) {
    return [start, end].map((time) => Math.min(this.view.nanos, Math.max(0, time)));
  }

  /** What decides a mark's height, unless that is always full. @param {Mark} mark */
  level(mark) {
    const [start, end] = this.inside(mark);
    if (this.isTime && mark.isJoined) return Math.min(1, mark.amount / Math.max(1, end - start));
    // A sliver at the chart's edge says little about its rate, so it counts as half a bucket.
    return this.isRate ? mark.amount / Math.max(1, end - start, (mark.end - mark.start) / 2) : undefined;
  }

  /** @param {number} full The level of a mark that fills the row. */
  draw(full) {
    this.drawing.replaceChildren(...this.shown.map((mark) => this.rectangle(mark, full)));
    const joined = this.shown.filter((mark) => mark.isJoined);
    const reason = joined.some((mark) => mark.canPart) ? "joined until you zoom in" : "joined, with no finer detail on this page";
    const scale = this.isTime ? `; a full bar is ${percent(full)} of the time` : "";
    this.note.textContent = joined.length ? reason + scale : "";
  }

  /** @param {Mark} mark @param {number} full */
  rectangle(mark, full) {
    const within = (/** @type {number} */ part) => Math.min(1, Math.max(0, part));
    const [left, right] = [mark.start, mark.end].map((time) => WIDTH * within((time - this.view.left) / this.view.width));
    const parts = this.addresses ? [mark.low / this.addresses, mark.high / this.addresses] : [0, (this.level(mark) ?? full) / full];
    const [bottom, top] = parts.map((part) => HEIGHT * within(Number.isNaN(part) ? 1 : part));
    const height = Math.max(LOWEST_BAR, top - bottom);
    const rectangle = document.createElementNS("http://www.w3.org/2000/svg", "rect");
    const box = { x: left, y: Math.max(0, HEIGHT - bottom - height), width: Math.max(1, right - left), height };
    Object.entries(box).forEach(([name, value]) => rectangle.setAttribute(name, String(value)));
    rectangle.classList.toggle("joined", mark.isJoined);
    return rectangle;
  }

  /** The place in `shown` of the mark that is nearest to a point, or -1. Marks can be too thin to hit. */
  nearest(/** @type {number} */ x, /** @type {number} */ y, /** @type {number} */ reach) {
    let [found, least] = [-1, Infinity];
    [...this.drawing.children].forEach((rectangle, index) => {
      const box = rectangle.getBoundingClientRect();
      const [across, up] = [Math.max(0, box.left - x, x - box.right), Math.max(0, box.top - y, y - box.bottom)];
      const distance = Math.hypot(across, this.addresses ? up : 0);
      if (across <= reach && distance <= least) [found, least] = [index, distance];
    });
    return found;
  }

  /** @param {Mark} mark */
  words(mark) {
    const [start, end] = this.inside(mark);
    const [from, to] = [start, end].map((time) => this.view.clock.moment(time));
    const when = start === end ? `at ${from}` : `from ${from} to ${to}`;
    const things = counted(mark.count, this.root.dataset.noun ?? "");
    switch (this.measure) {
      case "time":
        if (!mark.isJoined) return `${duration(mark.amount)} at ${from}`;
        return `${duration(mark.amount)} in ${things} ${when}, which is ${percent(this.level(mark) ?? 0)} of that time`;
      case "rough-time":
        return `${duration(mark.amount)} at some time ${when}`;
      case "bytes":
        return `${bytes(mark.amount)} ${when}`;
      case "count":
        return `${counted(mark.amount, this.root.dataset.noun ?? "")} ${when}`;
      case "incidents":
        return mark.isJoined ? `${things} ${when}` : `${when}, ${this.details[mark.low] ?? "whose detail is only in the JSON"}`;
      case "ranges": {
        const address = BigInt(this.root.dataset.low ?? 0) + BigInt(mark.low);
        const range = `${bytes(mark.high - mark.low)} at 0x${address.toString(16)}`;
        return mark.isJoined ? `${things} within ${range}, ${when}` : `${range}, ${when}`;
      }
      default:
        return when;
    }
  }
}
