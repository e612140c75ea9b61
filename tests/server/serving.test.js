// The queue, other origins, pictures by URL, shutting down, and many clients at once.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { listen, sendFile } from "../../scripts/static-server.js";
import { fixtures, photo, question, seeded, startServer } from "./support.js";

const start = (t, ...options) => startServer(t.after.bind(t), "smolvlm", ...options);
// Token 16 is "1", which is never merged with its neighbours.
const endless = question("Hi", { stream: true, max_tokens: null, logit_bias: { 16: 100 } });

test("a full queue answers 429, a disconnect frees it, and a signal ends the server cleanly", async (t) => {
  // On the CPU, the long answer could end by itself first.
  const flags = ["--device", "gpu", "--parallel", "1", "--max-queue", "1", "--api-key", "key"];
  const { client, child, exited, baseURL } = await startServer(t.after.bind(t), "qwen2", ...flags);
  assert.deepEqual(await (await fetch(new URL("/health", baseURL))).json(), { status: "ok" });
  const running = await client.chat.completions.create(endless);
  // A prompt that repeats the running answer finds as many of its tokens cached as were generated.
  const messages = [{ role: "user", content: "Hi" }, { role: "assistant", content: "1".repeat(3000) }];
  const repeat = () => client.chat.completions.create({ ...question("Hi"), messages, max_tokens: 1 });
  const others = [1, 2].map(() => repeat().then(({ usage }) => usage.prompt_tokens_details, ({ status }) => status));
  assert.equal(await Promise.race(others), 429);
  running.controller.abort();
  const { cached_tokens } = (await Promise.all(others)).find((outcome) => outcome !== 429);
  assert.ok(cached_tokens > 0 && cached_tokens < 3000, `${cached_tokens} tokens were generated`);

  const last = await client.chat.completions.create(endless);
  child.kill("SIGTERM");
  await assert.rejects(async () => {
    for await (const chunk of last) assert.equal(chunk.choices[0].finish_reason, null);
  }, { code: "shutting_down" });
  assert.deepEqual(await exited, [0, null]);
});

test("other origins and private pictures are refused until a flag allows them", async (t) => {
  let fetched = 0;
  const { server, origin } = await listen((request, response) => (fetched++, sendFile({ "/": fixtures }, request, response)), 0);
  t.after(() => server.close().closeAllConnections());
  const byUrl = (url) => question([{ type: "image_url", image_url: { url } }], { logprobs: true });
  const preflight = ({ baseURL }, origin) =>
    fetch(`${baseURL}/chat/completions`, { method: "OPTIONS", headers: { origin, "access-control-request-headers": "authorization" } });

  const strict = await start(t);
  assert.equal((await preflight(strict, "https://app.example")).status, 403);
  for (const host of ["127.0.0.1", "localhost"]) {
    const url = `${origin.replace("127.0.0.1", host)}/images/cat.png`;
    await assert.rejects(strict.client.chat.completions.create(byUrl(url)), { code: "invalid_image", message: /private/ });
  }
  assert.equal(fetched, 0);

  const open = await start(t, "--allow-origin", "https://app.example", "--allow-private-urls");
  const { headers } = await preflight(open, "https://app.example");
  assert.deepEqual(["origin", "headers"].map((name) => headers.get(`access-control-allow-${name}`)), ["https://app.example", "authorization"]);
  assert.equal((await preflight(open, "https://other.example")).status, 403);
  const ask = async (url) => (await open.client.chat.completions.create(byUrl(url))).choices;
  assert.deepEqual(await ask(`${origin}/images/cat.png`), await ask(photo("cat").image_url.url));
  await assert.rejects(ask(`${origin}/absent.png`), { code: "invalid_image", message: /picture 1.*404/ });
  for (const file of [`${fixtures}/images/cat.png`, `file://${fixtures}/images/cat.png`]) {
    await assert.rejects(ask(file), { code: "invalid_image", message: /not a data URL/ });
  }
});

test("32 clients, a third of which leave midway, get the answers of a lone client, in flat memory", async (t) => {
  const { client, child } = await start(t);
  const pictures = [[], ...["cat", "sign", "chart", "rocket"].map((name) => [photo(name, "low")])];
  const requests = pictures.flatMap((picture) =>
    ["Hi", "What is this?", "What is that?", "Count: 1 2 3"].map((text, seed) =>
      question([...picture, { type: "text", text }], { max_tokens: 12, temperature: seed % 2, seed }),
    ),
  );
  const alone = [];
  for (const request of requests) alone.push((await client.chat.completions.create(request)).choices[0].message.content);

  const residentKilobytes = () => Number(execFileSync("ps", ["-o", "rss=", "-p", child.pid]));
  const [below, memory] = [seeded(7), []];
  let [sent, finished] = [0, 0];
  const run = async (leaves) => {
    while (sent < 300) {
      if (++sent % 100 === 0) memory.push(residentKilobytes());
      const index = below(requests.length);
      let text = "";
      // A client that leaves does so while it waits, or in the middle of its answer.
      const signal = leaves && below(2) ? AbortSignal.timeout(50) : undefined;
      const stream = await client.chat.completions.create({ ...requests[index], stream: true }, { signal }).catch((error) => {
        if (!signal?.aborted) throw error;
      });
      for await (const chunk of stream ?? []) {
        text += chunk.choices[0].delta.content ?? "";
        if (leaves && text) break;
      }
      if (leaves) continue;
      assert.equal(text, alone[index]);
      finished++;
    }
  };
  await Promise.all(Array.from({ length: 32 }, (_, number) => run(number % 3 === 0)));
  t.diagnostic(`${finished} finished; resident kB after 100, 200 and 300 requests: ${memory.join(", ")}`);
  assert.ok(finished > 100 && memory[2] < 1.1 * memory[0]);
});

test("a client in a container is refused until its name for the host is allowed", async (t) => {
  const { baseURL } = await start(t, "--allow-host", "host.docker.internal");
  const get = async (host) => {
    const [response] = await once(http.get(`${baseURL}/models`, { headers: { host } }), "response");
    return [response.statusCode, await json(response)];
  };
  const [[allowed, { data }], [refused, { error }]] = [await get("host.docker.internal:8080"), await get("other.internal:8080")];
  assert.deepEqual([allowed, data[0].id, refused], [200, "smolvlm", 403]);
  assert.match(error.message, /--allow-host/);
});
