// What the clock read at each time of a chart. Times are nanoseconds since the chart's start, and readings are
// microseconds on the local clock, or since boot if the input has no other.

const SECOND = 1e6;
const MINUTE = 60 * SECOND;
const DAY = 1440 * MINUTE;
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const DECIMAL_STEPS = Array.from({ length: 18 }, (_, power) => [1, 2, 5].map((factor) => factor * 10 ** power)).flat();
const CLOCK_STEPS = [
  ...DECIMAL_STEPS.filter((step) => step < SECOND),
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((factor) => factor * unit)),
  ...[1, 2, 3, 6, 12].map((hours) => hours * 60 * MINUTE),
  ...DECIMAL_STEPS.map((days) => days * DAY),
];
const PIXELS_A_CHARACTER = 7;
const SPACE_AFTER_A_LABEL = 16;
const FEWEST_PIXELS_A_TICK = 60;

export class Clock {
  /** @param {DOMStringMap} chart */
  constructor(chart) {
    this.isWall = chart.clock === "wall";
    /** From each of these the clock runs evenly. @type {[time: number, reading: number, nanos: number][]} */
    this.steps = JSON.parse(chart.steps ?? "[]");
    const [first, last] = [0, Number(chart.nanos)].map((time) => Math.floor(this.reading(time) / DAY));
    this.needsDate = first !== last;
  }

  /** @param {number} time */
  reading(time) {
    const [since, reading, nanos] = this.steps.filter(([since]) => since <= time).at(-1) ?? this.steps[0];
    return reading + Math.floor((time - since + nanos) / 1000);
  }

  /** @param {number} time */
  moment(time) {
    const reading = this.reading(time);
    if (!this.isWall) return `${(reading / SECOND).toFixed(3)}s`;
    return new Date(Math.floor(reading / 1000)).toISOString().replace("T", " ").slice(this.needsDate ? 0 : 11, 23);
  }

  /** @param {number} reading @param {number} step */
  label(reading, step) {
    const decimals = Math.max(0, 6 - Math.floor(Math.log10(step)));
    if (!this.isWall) return `${(reading / SECOND).toFixed(decimals)}s`;
    const date = new Date(Math.floor(reading / 1000));
    const isMidnight = reading % DAY === 0 && step >= MINUTE;
    if (isMidnight) return `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]}`;
    const fraction = String(((reading % SECOND) + SECOND) % SECOND).padStart(6, "0").slice(0, decimals);
    return date.toISOString().slice(11, step >= MINUTE ? 16 : 19) + (fraction && `.${fraction}`);
  }

  /**
   * Round times whose labels have room, each with its place from 0 to 1.
   * @param {number} left @param {number} width @param {number} pixels
   */
  ticks(left, width, pixels) {
    const room = (/** @type {string} */ label) => (label.length * PIXELS_A_CHARACTER) / pixels;
    const fits = (/** @type {number} */ step) => {
      const needed = room(this.label(this.reading(left + width) + 1, step)) * pixels + SPACE_AFTER_A_LABEL;
      return ((1000 * step) / width) * pixels >= Math.max(needed, FEWEST_PIXELS_A_TICK);
    };
    const step = (this.isWall ? CLOCK_STEPS : DECIMAL_STEPS).find(fits);
    /** @type {{place: number, label: string}[]} */
    const ticks = [];
    if (!step) return ticks;
    let free = 0;
    this.steps.forEach(([since, base, nanos], index) => {
      const [from, to] = [Math.max(since, left), Math.min(this.steps[index + 1]?.[0] ?? Infinity, left + width)];
      const timeOf = (/** @type {number} */ reading) => since + (reading - base) * 1000 - nanos;
      for (let reading = Math.ceil(this.reading(from) / step) * step; timeOf(reading) < to; reading += step) {
        const [place, label] = [(timeOf(reading) - left) / width, this.label(reading, step)];
        // After a step of the clock two labels can meet, and one at the very end would stick out of the page.
        if (place < free || place + room(label) > 1) continue;
        ticks.push({ place, label });
        free = place + room(label);
      }
    });
    return ticks;
  }
}
