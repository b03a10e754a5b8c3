// Numbers as people read them. What is not known is a dash.

/** @typedef {(value: number | null | undefined) => string} Format */

/** @param {(value: number) => string} format @returns {Format} */
const known = (format) => (value) => (typeof value === "number" && Number.isFinite(value) ? format(value) : "–");

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const rounded = (/** @type {number} */ value) => (value < 100 ? short : whole).format(value < 0.05 ? 0 : value);

export const count = known(whole.format);
export const compact = known(short.format);
export const rate = known((value) => `${rounded(value)}/s`);

export const bytes = known((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const byteRate = known((value) => `${bytes(value)}/s`);

export const micros = known((value) => {
  const power = value < 1e3 ? 0 : value < 1e6 ? 1 : 2;
  return `${rounded(value / 1000 ** power)} ${["µs", "ms", "s"][power]}`;
});

export const duration = known((ms) => {
  const [days, hours, minutes] = [ms / 86_400_000, (ms / 3_600_000) % 24, (ms / 60_000) % 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  return hours ? `${hours} h ${minutes} min` : minutes ? `${minutes} min` : `${Math.floor(ms / 1000)} s`;
});

// The Swedish form is ISO 8601 in local time.
export const moment = known((ms) => new Date(ms).toLocaleString("sv"));

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
