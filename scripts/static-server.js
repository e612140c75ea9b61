/** A static file server for the demo and the browser tests. It answers ranges, as a model's host must. */

import { once } from "node:events";
import { createReadStream, statSync } from "node:fs";
import { createServer } from "node:http";
import path from "node:path";
import { pipeline } from "node:stream";

/** @typedef {import("node:http").IncomingMessage} Request */
/** @typedef {import("node:http").ServerResponse} Response */

/** @type {Record<string, string>} */
const TYPES = {
  ".css": "text/css",
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".json": "application/json",
  ".png": "image/png",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

/**
 * Answers from the first folder whose prefix the path starts with.
 * @param {Record<string, string>} folders by prefix, such as "/model/"
 * @param {Request} request
 * @param {Response} response
 * @returns {void}
 */
export function sendFile(folders, request, response) {
  // Parsing removes dot segments, and nothing is decoded afterwards, so the path stays in its folder.
  const wanted = (URL.parse(request.url ?? "", "http://localhost")?.pathname ?? "").replace(/\/$/, "/index.html");
  const [prefix, folder] = Object.entries(folders).find(([start]) => wanted.startsWith(start)) ?? ["", ""];
  const file = path.join(folder, wanted.slice(prefix.length));
  const stat = folder ? statOf(file) : undefined;
  if (!stat?.isFile()) return void response.writeHead(404).end();

  const range = /^bytes=(\d+)-(\d*)$/.exec(request.headers.range ?? "");
  const start = Number(range?.[1] ?? 0);
  const end = Math.min(Number(range?.[2] || Infinity), stat.size - 1);
  if (start > end) return void response.writeHead(range ? 416 : 200).end();
  response.writeHead(range ? 206 : 200, {
    "content-type": TYPES[path.extname(file)] ?? "application/octet-stream",
    "content-length": end - start + 1,
    etag: `"${stat.size}-${stat.mtimeMs}"`,
    ...(range && { "content-range": `bytes ${start}-${end}/${stat.size}` }),
  });
  if (request.method === "HEAD") response.end();
  else pipeline(createReadStream(file, { start, end }), response, () => undefined);
}

/**
 * Makes a page cross-origin isolated, which gives it threads on the CPU.
 * @param {Response} response
 * @returns {Response}
 */
export function isolate(response) {
  return response.setHeader("cross-origin-opener-policy", "same-origin").setHeader("cross-origin-embedder-policy", "require-corp");
}

/**
 * @param {string} file
 * @returns {import("node:fs").Stats | undefined}
 */
function statOf(file) {
  try {
    return statSync(file);
  } catch {
    return undefined;
  }
}

/**
 * Listens on the loopback address.
 * @param {(request: Request, response: Response) => void} handle
 * @param {number} port 0 takes a free one
 * @returns {Promise<{ server: import("node:http").Server, origin: string }>}
 */
export async function listen(handle, port) {
  const server = createServer(handle).listen(port, "127.0.0.1");
  await once(server, "listening");
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { server, origin: `http://127.0.0.1:${address.port}` };
}
