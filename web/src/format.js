/** Numbers and names, for people. */

/**
 * @param {number} value
 * @param {[string, ...string[]]} units each a thousand times the one before
 * @returns {string}
 */
function scaled(value, [unit, ...larger]) {
  const [next, ...rest] = larger;
  if (value >= 999.5 && next) return scaled(value / 1000, [next, ...rest]);
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${unit}`;
}

/** @type {(count: number) => string} */
export const bytes = (count) => scaled(count, ["bytes", "kB", "MB", "GB", "TB"]);

/** @type {(count: number) => string} */
export const parameters = (count) => scaled(count / 1000, ["thousand", "million", "billion"]);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {number} seconds
 * @returns {string}
 */
export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/**
 * @param {string} model a hub id, a URL or a path
 * @returns {string} without its owner, folders, password or query
 */
export function shortName(model) {
  const path = model.includes("://") ? model.replace(/[?#].*/, "").replace(/\/\/[^/]*@/, "//") : model;
  return path.replace(/@.*/, "").split(/[/\\]/).findLast(Boolean) ?? model;
}
