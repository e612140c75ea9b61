/** The lines of the Benchmark view's report. */

/** @import { BenchReport, SelfTestReport } from "ocellus" */

import { bytes } from "./format.js";

/**
 * The part of `GPUAdapter` that the report shows.
 * @typedef {object} Adapter
 * @property {Record<string, string | number | undefined>} [info]
 * @property {Iterable<string>} features
 * @property {Record<string, number>} limits
 */

const LIMITS = ["maxStorageBufferBindingSize", "maxBufferSize", "maxComputeWorkgroupStorageSize"];

/** @type {(name: string, value: string) => string} */
const line = (name, value) => `${name.padEnd(10)} ${value}`;

/**
 * What the browser itself says, which is there even if the engine does not start.
 * @returns {Promise<string[]>}
 */
export async function deviceLines() {
  const { gpu } = /** @type {{ gpu?: { requestAdapter(options: object): Promise<Adapter | null> } }} */ (navigator);
  const adapter = await gpu?.requestAdapter({ powerPreference: "high-performance" });
  const lines = ["Ocellus benchmark", line("browser", navigator.userAgent)];
  if (!adapter) return [...lines, line("GPU", "none")];
  const { vendor, architecture, device, description, subgroupMinSize, subgroupMaxSize } = adapter.info ?? {};
  return [
    ...lines,
    line("GPU", [vendor, architecture, device, description].filter(Boolean).join(" ") || "not told"),
    line("subgroups", subgroupMinSize ? `${subgroupMinSize} to ${subgroupMaxSize}` : "not told"),
    line("features", [...adapter.features].filter((name) => !name.startsWith("texture")).sort().join(" ")),
    line("limits", LIMITS.map((name) => `${name}=${adapter.limits[name]}`).join(" ")),
  ];
}

/**
 * @param {SelfTestReport} report
 * @returns {string[]}
 */
export function checkLines({ adapter, tuning, checks }) {
  const failures = checks.filter(({ fault }) => fault);
  return [
    "",
    line("device", adapter.threads ? `the CPU, threads: ${adapter.threads}` : "the GPU"),
    line("kernels", tuning),
    line("checks", `${checks.length - failures.length} of ${checks.length} passed`),
    ...failures.map(({ kernel, fault }) => line("FAILED", `${kernel}: ${fault}`)),
  ];
}

/**
 * @param {BenchReport} report
 * @returns {string[]}
 */
export function speedLines({ model, loadMs, peakGpuBytes, ceilings, picture, text, profile }) {
  const lines = ["", line("timed", `random ${model.quant} weights in the shapes of SmolVLM-256M, on ${model.tuning}`)];
  lines.push(line("load", `${loadMs.toFixed(0)} ms, ${bytes(peakGpuBytes)} of memory`));
  if (ceilings) lines.push(line("ceilings", `${ceilings.copyGbs.toFixed(1)} GB/s, ${ceilings.gflops.toFixed(0)} GFLOP/s`));
  if (picture) lines.push(line("picture", `${picture.tileMs.toFixed(1)} ms a tile, ${picture.gflops.toFixed(0)} GFLOP/s`));
  for (const { promptTokens, prefillTokensPerSecond, decodeTokensPerSecond, decodeGbs } of text) {
    lines.push(line("prefill", `${prefillTokensPerSecond.toFixed(0)} tokens/s over ${promptTokens}`));
    lines.push(line("decode", `${decodeTokensPerSecond.toFixed(1)} tokens/s after ${promptTokens}, ${decodeGbs.toFixed(1)} GB/s`));
  }
  for (const [index, { phase, kernel, dispatches, milliseconds }] of profile.entries()) {
    if (phase !== profile[index - 1]?.phase) lines.push("", phase);
    lines.push(`${milliseconds.toFixed(2).padStart(10)} ms ${String(dispatches).padStart(6)} x  ${kernel}`);
  }
  return lines;
}
