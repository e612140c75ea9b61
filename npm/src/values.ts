/** Looking at values whose types nobody has checked. */

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

/** A built-in's class name. Unlike `instanceof`, it works across frames, and where the class does not exist. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}
