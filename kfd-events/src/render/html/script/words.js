// Figures in words, as the rest of the report has them.

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  const decimals = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${units[unit]}`;
}

/** @param {number} amount @param {number} perLarger @param {string} larger @param {string} smaller */
function inTwoUnits(amount, perLarger, larger, smaller) {
  const rest = amount % perLarger;
  return `${Math.floor(amount / perLarger)} ${larger}${rest ? ` ${rest} ${smaller}` : ""}`;
}

/** @param {number} nanos */
export function duration(nanos) {
  const [seconds, minutes, hours] = [1, 60, 3600].map((unit) => Math.round(nanos / 1e9 / unit));
  if (nanos === 0) return "0 s";
  if (seconds < 120) return scaled(nanos, 1000, ["ns", "us", "ms", "s"]);
  if (seconds < 3600) return inTwoUnits(seconds, 60, "min", "s");
  return minutes < 48 * 60 ? inTwoUnits(minutes, 60, "h", "min") : inTwoUnits(hours, 24, "days", "h");
}

/** @param {number} amount */
export function bytes(amount) {
  return scaled(amount, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

/** @param {number} amount @param {string} noun */
export function counted(amount, noun) {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} share */
export function percent(share) {
  if (share < 0.0005) return "under 0.1 %";
  if (share >= 0.995) return share >= 1 ? "100 %" : "over 99 %";
  return `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)} %`;
}
