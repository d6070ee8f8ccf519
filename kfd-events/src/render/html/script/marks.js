// A row's marks, and how they are joined where they are too close to tell apart. marks.rs has their format.

/**
 * @typedef {object} Mark
 * @property {number} start
 * @property {number} end
 * @property {number} count
 * @property {number} amount
 * @property {number} low
 * @property {number} high
 * @property {boolean} isJoined
 * @property {boolean} [canPart] Whether zooming in shows more of it.
 */

const ADDRESS_SLICES = 4;

/** @param {string} text @param {string} measure */
export function decode(text, measure) {
  let [start, fields] = [0, [0, 0, 0, 0, 0, 0]];
  return text.split(" ").slice(0, -1).map(/** @returns {Mark} */ (mark) => {
    const given = mark.split(",");
    fields = fields.map((before, index) => (given[index] ? parseInt(given[index], 16) : before));
    const [gap, length, count, amount, low, size] = fields;
    const isSum = measure === "rough-time" || (length > 0 && ["bytes", "count"].includes(measure));
    start += gap;
    return {
      start,
      end: start + length,
      count,
      amount: measure.endsWith("time") ? length - amount : amount,
      low,
      high: low + size,
      isJoined: count > 1 || isSum,
    };
  });
}

/**
 * Joins the marks that begin in one bucket. Buckets lie as those of the report do, so each of those falls whole into one.
 * @param {Mark[]} marks
 * @param {{nanos: number, phase: number, addresses: number, sums: boolean}} grid With `sums`, even a lone mark becomes its bucket.
 */
export function join(marks, { nanos, phase, addresses, sums }) {
  /** @type {Map<number, Mark[]>} */
  const buckets = new Map();
  const isLong = (/** @type {Mark} */ mark) => mark.end - mark.start + 1 >= nanos;
  const bucketOf = (/** @type {Mark} */ mark) => Math.floor((mark.start + (phase % nanos)) / nanos);
  for (const mark of marks.filter((mark) => !isLong(mark))) {
    const slice = addresses && Math.min(ADDRESS_SLICES - 1, Math.floor((ADDRESS_SLICES * Math.max(0, mark.low)) / addresses));
    const key = bucketOf(mark) * ADDRESS_SLICES + slice;
    if (!buckets.get(key)?.push(mark)) buckets.set(key, [mark]);
  }
  const joined = [...buckets.values()].map((parts) => {
    if (parts.length === 1 && !sums) return parts[0];
    const start = bucketOf(parts[0]) * nanos - (phase % nanos);
    const sum = { start, end: start + nanos, count: 0, amount: 0, low: Infinity, high: 0, isJoined: true, canPart: true };
    for (const part of parts) {
      [sum.count, sum.amount] = [sum.count + part.count, sum.amount + part.amount];
      [sum.end, sum.low, sum.high] = [Math.max(sum.end, part.end), Math.min(sum.low, part.low), Math.max(sum.high, part.high)];
    }
    return sum;
  });
  return [...joined, ...marks.filter(isLong)].sort((one, other) => one.start - other.start);
}
