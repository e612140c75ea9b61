// A model's host on another origin than the page. It is a hub as well, and misbehaves on demand.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import path from "node:path";

import { listen } from "../../scripts/static-server.js";

const hash = (algorithm, ...parts) => parts.reduce((all, part) => all.update(part), createHash(algorithm)).digest("hex");
export const isWeights = (file) => file.endsWith(".safetensors");

/** A folder's files by name. */
export function filesOf(folder) {
  return new Map(readdirSync(folder).map((name) => [name, readFileSync(path.join(folder, name))]));
}

/**
 * Serves `files` under /plain/, and as the hub's model owner/name. `host.fault(call)` sees each request first. It may
 * change `call.status`, `call.headers` and `call.body`, or set `call.cutAfter` (bytes) or `call.stall`.
 */
export async function startHost(test, files) {
  const commits = new Map();
  const host = {
    calls: [],
    fault: () => undefined,
    hidesHeaders: false,
    /** While this is set, the hub sends the readers of weights on to a second origin, with it as their signature. */
    signature: undefined,
    preflights: 0,
    /** Makes these files the newest revision. */
    publish(files) {
      host.commit = hash("sha1", ...files.values());
      commits.set(host.commit, new Map([...files].map(([name, body]) => [name, { body, sha256: hash("sha256", body) }])));
    },
    /** Bytes of weights that were sent since the last call. */
    weightsSent: () => host.calls.splice(0).reduce((sum, call) => sum + (isWeights(call.file) ? call.sent : 0), 0),
  };
  host.publish(files);

  function answer(request) {
    const [path, query] = request.url.split("?");
    const [, kind, revision, file] =
      /^\/(?:api\/models\/)?owner\/name\/(resolve|revision|tree|stored)\/(\w+)\/?(.*)$/.exec(path) ??
      /^\/(plain)\/()(.*)$/.exec(path) ??
      [];
    const commit = commits.get(revision === "main" || kind === "plain" ? host.commit : revision);
    const call = { kind, file: file ?? "", revision, status: 200, headers: {}, body: Buffer.of(), sent: 0 };
    if (kind === "revision" && commit) return { ...call, body: Buffer.from(JSON.stringify({ sha: host.commit })) };
    if (kind === "tree") {
      const entries = [...commit].map(([name, { body, sha256 }]) => {
        return { type: "file", path: name, size: body.length, oid: hash("sha1", `blob ${body.length}\0`, body), lfs: isWeights(name) ? { oid: sha256 } : undefined };
      });
      return { ...call, body: Buffer.from(JSON.stringify(entries)) };
    }
    if (!commit?.has(file)) return { ...call, status: 404 };
    if (kind === "stored" && query !== host.signature) return { ...call, status: 403 };
    if (kind === "resolve" && host.signature && isWeights(file)) {
      return { ...call, status: 302, headers: { location: `${storage.origin}${path.replace("resolve", "stored")}?${host.signature}` } };
    }
    const { body, sha256 } = commit.get(file);
    const headers = { etag: `"${sha256.slice(0, 12)}"` };
    const range = /^bytes=(\d+)-(\d+)$/.exec(request.headers.range ?? "");
    if (!range) return { ...call, headers, body };
    const [start, last] = [Number(range[1]), Math.min(Number(range[2]), body.length - 1)];
    if (start > last) return { ...call, status: 416 };
    headers["content-range"] = `bytes ${start}-${last}/${body.length}`;
    return { ...call, status: 206, headers, body: body.subarray(start, last + 1), start, whole: body };
  }

  function serve(request, response) {
    response.setHeader("access-control-allow-origin", "*").setHeader("access-control-allow-headers", "authorization, range");
    if (request.method === "OPTIONS") return void (host.preflights++, response.writeHead(204).end());
    if (!host.hidesHeaders) response.setHeader("access-control-expose-headers", "*");
    const call = { ...answer(request), method: request.method, token: request.headers.authorization, time: Date.now() };
    host.calls.push(call);
    host.fault(call);
    if (call.stall) return;
    response.writeHead(call.status, { "content-length": call.body.length, ...call.headers });
    const body = request.method === "HEAD" ? Buffer.of() : call.body.subarray(0, call.cutAfter);
    call.sent = body.length;
    if (request.method === "HEAD" || body.length === call.body.length) response.end(body);
    // Chromium drops what it has not handed to the page when a connection fails, so the page gets a moment.
    else response.write(body, () => setTimeout(() => response.destroy(), 50));
  }
  const [{ server, origin }, storage] = [await listen(serve, 0), await listen(serve, 0)];
  const stop = () => [server, storage.server].forEach((each) => each.close().closeAllConnections());
  test.after(stop);
  return Object.assign(host, { origin, stop });
}
