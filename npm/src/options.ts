/** The options that a caller gives, checked by name and sorted into the page's and the engine's. */

import { invalidRequest } from "./error.js";
import { resolve } from "./model.js";
import type { BenchOptions, EngineOptions, Limits, ModelOptions } from "./types.js";
import { isRecord } from "./values.js";

/** The type checker holds each of these lists to its type's keys. */
type Names<T> = Record<keyof T, true>;

const FOR_PAGE: Names<Omit<EngineOptions, keyof ModelOptions>> = {
  signal: true,
  onProgress: true,
  onWarning: true,
  persist: true,
  worker: true,
};
const FOR_ENGINE: Names<ModelOptions> = {
  device: true,
  threads: true,
  quant: true,
  context: true,
  parallel: true,
  memoryBudget: true,
  limits: true,
  mmproj: true,
  tuning: true,
  detail: true,
  hubUrl: true,
  token: true,
};
const LIMITS: Names<Limits> = {
  picturePixels: true,
  pictureBytes: true,
  pictures: true,
  pictureTokens: true,
  pictureCacheBytes: true,
  requestBytes: true,
  metadataBytes: true,
};
export const FOR_BENCH: Names<BenchOptions> = {
  promptTokens: true,
  decodeTokens: true,
  tiles: true,
  runs: true,
  synthetic: true,
  profile: true,
  ceilings: true,
};

function refuseUnknown(given: unknown, known: object, kind: string): void {
  if (!isRecord(given)) return;
  const unknown = Object.keys(given).find((name) => !Object.hasOwn(known, name) && given[name] !== undefined);
  if (unknown === undefined) return;
  throw invalidRequest(`there is no ${kind} \`${unknown}\`; the ${kind}s are ${Object.keys(known).join(", ")}`);
}

/** The options that go to the engine. `more` are the names that this one function takes besides. */
export function engineOptions(given: EngineOptions, more: object = {}): ModelOptions {
  refuseUnknown(given, { ...FOR_ENGINE, ...FOR_PAGE, ...more }, "option");
  refuseUnknown(given.limits, LIMITS, "limit");
  return {
    ...Object.fromEntries(Object.entries(given).filter(([name]) => !Object.hasOwn(FOR_PAGE, name))),
    // A framework's reactive proxy cannot be posted.
    limits: given.limits && { ...given.limits },
    hubUrl: given.hubUrl && resolve(given.hubUrl),
    mmproj: given.mmproj && resolve(given.mmproj),
  };
}
