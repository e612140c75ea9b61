// Asks about a picture on the disk as task.json says, and prints what came of it.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { createEngine } from "ocellus";

const { model, device, quant, request, picture, ending } = JSON.parse(readFileSync("task.json", "utf8"));
const { image_url: image } = request.messages.flatMap(({ content }) => content).find((part) => part.image_url);

let cached;
const onProgress = (progress) => ({ cached } = progress);
const engine = await createEngine(model, { device, quant, onWarning() {}, onProgress });

image.url = pathToFileURL(picture);
let text = "";
for await (const chunk of await engine.chat.completions.create({ ...request, stream: true })) {
  text += chunk.choices[0]?.delta.content ?? "";
}
const json = await engine.chat.completions.create({ ...request, response_format: { type: "json_object" } });

// As JSON the URL is a string, such as a remote user could send.
const remote = await engine.fetch("/v1/chat/completions", { method: "POST", body: JSON.stringify(request) });
const refusal = (await remote.json()).error?.code;
console.log(JSON.stringify({ text, json: json.choices[0].message.content, refusal, cached }));

if (ending === "dispose") await engine.dispose();
// By then the engine is trying other kernels.
if (ending === "idle") await sleep(1500);
