// What every app does with the installed package. `host` has the model and the request, and hears the outcome.

import { createEngine } from "ocellus";

const GIF = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";
/** It needs two side modules, so it fails if the app has lost their files. */
const RARE_REQUEST = {
  messages: [{ role: "user", content: [{ type: "image_url", image_url: { url: GIF, detail: "low" } }] }],
  response_format: { type: "json_object" },
  max_tokens: 1,
};

async function answer(host, { model = `${host}/models/smolvlm`, ...options }) {
  const request = await (await fetch(`${host}/request.json`)).json();
  const engine = await createEngine(model, { quant: "none", onWarning() {}, ...options });
  const stream = await engine.chat.completions.create({ ...request, stream: true });
  let text = "";
  for await (const chunk of stream) text += chunk.choices[0]?.delta.content ?? "";
  await engine.chat.completions.create(RARE_REQUEST);
  await engine.dispose();
  return text;
}

export async function ask(host = new URLSearchParams(location.search).get("host"), options = {}) {
  const outcome = {};
  for (const device of ["gpu", "cpu"]) outcome[device] = await answer(host, { ...options, device, threads: 2 }).catch(String);
  await fetch(`${host}/outcome`, { method: "POST", body: JSON.stringify(outcome) });
}
