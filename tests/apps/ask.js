// What every app does with the installed package. `host` has the model and the request, and hears the outcome.

import { createEngine } from "ocellus";

async function answer(host, { model = `${host}/models/smolvlm`, ...options }) {
  const request = await (await fetch(`${host}/request.json`)).json();
  const engine = await createEngine(model, { quant: "none", onWarning() {}, ...options });
  const stream = await engine.chat.completions.create({ ...request, stream: true });
  let text = "";
  for await (const chunk of stream) text += chunk.choices[0]?.delta.content ?? "";
  await engine.dispose();
  return { text };
}

export async function ask(host = new URLSearchParams(location.search).get("host"), options = {}) {
  const outcome = await answer(host, options).catch((error) => ({ error: String(error) }));
  await fetch(`${host}/outcome`, { method: "POST", body: JSON.stringify(outcome) });
}
