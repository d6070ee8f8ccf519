// Zooms the charts. They are drawn already, so this only chooses which part of them shows.

const DEEPEST_ZOOM = 10000;
const PIXELS_A_TICK = 110;
const FEWEST_TICKS = 5;
const PIXELS_A_CHARACTER = 8;
const SHORTEST_DRAG_PIXELS = 6;
const NEAR_PIXELS = 12;
const HINT = "Drag to zoom. Point at a mark to read it.";

/**
 * @template {Element} T
 * @param {Element} parent
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T[]}
 */
function all(parent, selector, type) {
  return [...parent.querySelectorAll(selector)].flatMap((one) => (one instanceof type ? [one] : []));
}

/** A round step of at least `seconds`. @param {number} seconds */
function roundStep(seconds) {
  const power = 10 ** Math.floor(Math.log10(seconds));
  return power * ([1, 2, 5].find((factor) => factor * power >= seconds) ?? 10);
}

/** @param {number} seconds @param {number} step */
function tickLabel(seconds, step) {
  return `${seconds.toFixed(Math.max(0, -Math.floor(Math.log10(step))))} s`;
}

/** The rows of one input, which share their view. Places are in the drawings' own units. */
class Chart {
  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    this.drawings = all(root, "svg", SVGSVGElement);
    this.whole = Number(root.dataset.width);
    this.secondsAUnit = Number(root.dataset.nanos) / 1e9 / this.whole;
    this.left = 0;
    this.width = this.whole;

    for (const button of all(root, "button", HTMLButtonElement)) {
      button.addEventListener("click", () => this.press(button));
    }
    all(root, ".track", HTMLElement).forEach((track) => this.listenTo(track));
    all(root, "[hidden]", HTMLElement).forEach((control) => (control.hidden = false));
    new ResizeObserver(() => this.drawAxes()).observe(root);
    this.say(HINT);
    this.show(0, this.whole);
  }

  /** @param {number} centre @param {number} width */
  show(centre, width) {
    this.width = Math.min(this.whole, Math.max(width, this.whole / DEEPEST_ZOOM));
    this.left = Math.min(this.whole - this.width, Math.max(0, centre - this.width / 2));
    for (const drawing of this.drawings) {
      drawing.viewBox.baseVal.x = this.left;
      drawing.viewBox.baseVal.width = this.width;
      const isMagnified = this.whole / this.width >= Number(drawing.dataset.detailFrom);
      drawing.classList.toggle("magnified", isMagnified);
    }
    for (const button of all(this.root, "[data-needs-zoom]", HTMLButtonElement)) {
      button.disabled = this.width === this.whole;
    }
    this.drawAxes();
  }

  /** @param {HTMLButtonElement} button */
  press({ dataset }) {
    const centre = this.left + this.width * (0.5 + Number(dataset.pan ?? 0));
    const width = this.width * Number(dataset.scale ?? 1);
    this.show(Number(dataset.centre ?? centre), Number(dataset.width ?? width));
  }

  drawAxes() {
    const [first, length] = [this.left * this.secondsAUnit, this.width * this.secondsAUnit];
    for (const axis of all(this.root, ".axis", HTMLElement)) {
      const wanted = Math.max(FEWEST_TICKS, axis.clientWidth / PIXELS_A_TICK);
      const longestLabel = tickLabel(first + length, roundStep(length / wanted));
      const labelShare = ((longestLabel.length + 1) * PIXELS_A_CHARACTER) / (axis.clientWidth || Infinity);
      const step = roundStep(length * Math.max(1 / wanted, labelShare));
      // A label at the very end would stick out of the page.
      const last = first + length * (1 - labelShare);
      axis.replaceChildren();
      for (let tick = Math.ceil(first / step); tick * step <= last; tick++) {
        const label = axis.appendChild(document.createElement("span"));
        label.textContent = tickLabel(tick * step, step);
        label.style.left = `${(100 * (tick * step - first)) / length}%`;
      }
    }
  }

  /** @param {HTMLElement} track @param {number} clientX */
  placeOf(track, clientX) {
    const box = track.getBoundingClientRect();
    return this.left + this.width * Math.min(1, Math.max(0, (clientX - box.left) / box.width));
  }

  /** @param {HTMLElement} track */
  listenTo(track) {
    const selection = Object.assign(document.createElement("div"), { className: "selection" });
    let pressedAt = 0;
    /** @param {PointerEvent} event */
    const dragged = ({ clientX }) =>
      [pressedAt, clientX].map((x) => this.placeOf(track, x)).sort((a, b) => a - b);

    track.addEventListener("pointerdown", (event) => {
      pressedAt = event.clientX;
      if (event.button === 0) track.setPointerCapture(event.pointerId);
      this.describe(track, event.clientX);
    });
    track.addEventListener("pointermove", (event) => {
      if (!track.hasPointerCapture(event.pointerId)) return this.describe(track, event.clientX);
      const [from, to] = dragged(event);
      selection.style.left = `${(100 * (from - this.left)) / this.width}%`;
      selection.style.width = `${(100 * (to - from)) / this.width}%`;
      if (!selection.isConnected) track.append(selection);
    });
    track.addEventListener("pointerup", (event) => {
      const [from, to] = dragged(event);
      const isDrag = Math.abs(event.clientX - pressedAt) >= SHORTEST_DRAG_PIXELS;
      if (selection.isConnected && isDrag) this.show((from + to) / 2, to - from);
    });
    track.addEventListener("lostpointercapture", () => selection.remove());
  }

  /** Reads out the nearest mark, which can be too thin to hit. @param {HTMLElement} track @param {number} clientX */
  describe(track, clientX) {
    const place = this.placeOf(track, clientX);
    const layer = track.querySelector(".magnified") ? ".detail rect" : ".overview rect";
    let [words, nearest] = [HINT, (NEAR_PIXELS * this.width) / track.clientWidth];
    for (const mark of all(track, layer, SVGRectElement)) {
      const [x, width] = [mark.x.baseVal.value, mark.width.baseVal.value];
      const distance = Math.max(0, x - place, place - x - width);
      if (distance <= nearest) [words, nearest] = [mark.textContent, distance];
    }
    this.say(words);
  }

  /** @param {string} words */
  say(words) {
    all(this.root, "output", HTMLOutputElement).forEach((output) => (output.value = words));
  }
}

all(document.body, ".zoomable", HTMLElement).forEach((root) => new Chart(root));
