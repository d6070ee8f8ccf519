// Lets the reader zoom a chart and read its marks: by mouse, by touch and by keyboard.

import { Clock } from "./clock.js";
import { Row } from "./row.js";

const NARROWEST_VIEW_NANOS = 100_000;
const SHORTEST_DRAG_PIXELS = 6;
const REACH_PIXELS = 12;
const HINT = "Drag to zoom, and point at a mark to read it. With the keyboard, Tab to a row and use the arrows, Enter and Escape.";

/** The rows of one input, which share their view. */
class Chart {
  /** @param {HTMLElement} root @param {HTMLTemplateElement[]} templates It takes one for each of its rows. */
  constructor(root, templates) {
    const nanos = Number(root.dataset.nanos);
    this.root = root;
    this.view = { left: 0, width: nanos, nanos, phase: Number(root.dataset.phase), clock: new Clock(root.dataset) };
    this.axis = /** @type {HTMLElement} */ (root.querySelector(".axis"));
    this.output = /** @type {HTMLOutputElement} */ (root.querySelector("output"));
    this.buttons = [...root.querySelectorAll("button")];
    const rows = [.../** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(".row"))];
    this.rows = templates.splice(0, rows.length).map((template, index) => new Row(rows[index], template, this.view));
    /** The mark that is being read. @type {{row: Row, index: number} | undefined} */
    this.current = undefined;

    this.buttons.forEach((button) => button.addEventListener("click", () => this.press(button)));
    for (const row of this.rows) {
      this.listenToPointer(row);
      this.listenToKeys(row);
      if (row.root.matches(".longest")) this.addShowButton(row);
    }
    root.querySelectorAll("[hidden]").forEach((control) => control.removeAttribute("hidden"));
    let pixels = this.axis.clientWidth;
    new ResizeObserver(() => {
      if (pixels !== this.axis.clientWidth) requestAnimationFrame(() => this.draw());
      pixels = this.axis.clientWidth;
    }).observe(this.axis);
    this.draw();
  }

  /** @param {number} centre @param {number} width */
  show(centre, width) {
    const { view } = this;
    view.width = Math.min(view.nanos, Math.max(width, NARROWEST_VIEW_NANOS));
    view.left = Math.min(view.nanos - view.width, Math.max(0, centre - view.width / 2));
    this.draw();
  }

  draw() {
    const { left, width, nanos, clock } = this.view;
    // Shares of the time have one scale, so that a higher bar is more in any row.
    const isStall = (/** @type {Row} */ row) => row.isTime && !row.root.matches(".region, .doubt");
    const levels = this.rows.map((row) => row.choose());
    const ofStalls = Math.max(...levels.filter((_, index) => isStall(this.rows[index])));
    this.rows.forEach((row, index) => row.draw(isStall(row) ? ofStalls : levels[index]));

    this.axis.replaceChildren();
    for (const { place, label } of clock.ticks(left, width, this.axis.clientWidth)) {
      const tick = this.axis.appendChild(document.createElement("span"));
      [tick.textContent, tick.style.left] = [label, `${100 * place}%`];
    }
    this.buttons.forEach((button) => (button.disabled = "needsZoom" in button.dataset && width === nanos));
    this.current = undefined;
    this.output.value = width === nanos ? HINT : `This shows ${clock.moment(left)} to ${clock.moment(left + width)}.`;
  }

  /** @param {HTMLButtonElement} button */
  press({ dataset }) {
    const { left, width } = this.view;
    this.show(left + width * (0.5 + Number(dataset.pan ?? 0)), width * Number(dataset.scale ?? 1));
  }

  /** @param {import("./marks.js").Mark} mark */
  zoomTo({ start, end }) {
    this.show((start + end) / 2, 3 * (end - start) || this.view.width / 4);
  }

  /** @param {Row} row */
  addShowButton(row) {
    const button = Object.assign(document.createElement("button"), { textContent: "show", className: "screen-only" });
    button.addEventListener("click", () => this.zoomTo(row.marks[0]));
    row.root.querySelector(".label span")?.append(button);
  }

  /** @param {Row} row @param {number} index */
  read(row, index) {
    if (!row.shown[index]) return;
    this.root.querySelector(".current")?.classList.remove("current");
    row.drawing.children[index].classList.add("current");
    this.current = { row, index };
    this.output.value = `${row.name}: ${row.words(row.shown[index])}`;
  }

  /** Reads the next or the previous mark, and moves the view if that lies outside. @param {Row} row @param {1 | -1} way */
  advance(row, way) {
    const index = this.current?.row === row ? this.current.index + way : way > 0 ? 0 : row.shown.length - 1;
    if (row.shown[index]) return this.read(row, index);
    const { left, width } = this.view;
    const next = way > 0 ? row.marks.find((mark) => mark.start > left + width) : row.marks.filter((mark) => mark.end < left).at(-1);
    if (!next) return;
    this.show(next.start, width);
    const holdsIt = (/** @type {typeof next} */ mark) => mark.canPart && mark.start <= next.start && next.start < mark.end;
    this.read(row, row.shown.findIndex((mark) => mark === next || holdsIt(mark)));
  }

  /** @param {Row} row */
  listenToKeys(row) {
    Object.assign(row.track, { tabIndex: 0, role: "application", ariaLabel: row.name });
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowRight: () => this.advance(row, 1),
      ArrowLeft: () => this.advance(row, -1),
      Home: () => this.read(row, 0),
      End: () => this.read(row, row.shown.length - 1),
      Enter: () => this.current?.row === row && this.zoomTo(row.shown[this.current.index]),
      Escape: () => this.show(0, Infinity),
    };
    row.track.addEventListener("keydown", (event) => {
      if (!actions[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      actions[event.key]();
    });
    row.track.addEventListener("focus", () => {
      if (this.current?.row !== row && row.track.matches(":focus-visible")) this.read(row, 0);
    });
  }

  /** @param {Row} row */
  listenToPointer(row) {
    const { track } = row;
    const selection = Object.assign(document.createElement("div"), { className: "selection" });
    let pressedAt = 0;
    /** The ends of a drag, from 0 to 1. @param {PointerEvent} event */
    const dragged = ({ clientX }) => {
      const box = track.getBoundingClientRect();
      return [pressedAt, clientX].map((x) => Math.min(1, Math.max(0, (x - box.left) / box.width))).sort((a, b) => a - b);
    };
    const point = (/** @type {PointerEvent} */ event) => this.read(row, row.nearest(event.clientX, event.clientY, REACH_PIXELS));

    track.addEventListener("pointerdown", (event) => {
      pressedAt = event.clientX;
      if (event.button === 0) track.setPointerCapture(event.pointerId);
      point(event);
    });
    track.addEventListener("pointermove", (event) => {
      if (!track.hasPointerCapture(event.pointerId)) return point(event);
      const [from, to] = dragged(event);
      [selection.style.left, selection.style.width] = [`${100 * from}%`, `${100 * (to - from)}%`];
      if (!selection.isConnected) track.append(selection);
    });
    track.addEventListener("pointerup", (event) => {
      const [[from, to], { left, width }] = [dragged(event), this.view];
      const isDrag = Math.abs(event.clientX - pressedAt) >= SHORTEST_DRAG_PIXELS;
      if (selection.isConnected && isDrag) this.show(left + (width * (from + to)) / 2, width * (to - from));
    });
    track.addEventListener("lostpointercapture", () => selection.remove());
  }
}

const templates = [...document.querySelectorAll("template")];
for (const root of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".chart"))) new Chart(root, templates);
