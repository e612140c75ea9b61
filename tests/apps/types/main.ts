import { createEngine, type ChatRequest, type Inspection } from "ocellus";
import OpenAI from "openai";

declare const files: FileList;
declare const video: HTMLVideoElement;

const engine = await createEngine(files, { quant: "q4", limits: { pictures: 2 } });
const request: ChatRequest = {
  model: "any",
  messages: [{ role: "user", content: [{ type: "image_url", image_url: video }] }],
};

export const info: Inspection = engine.info;
export const client = new OpenAI({ fetch: engine.fetch });
export const stream: AsyncIterable<{ id: string }> = await engine.chat.completions.create({ ...request, stream: true });

// @ts-expect-error There is no such quantization.
await createEngine("owner/name", { quant: "q3" });
// @ts-expect-error A number is no picture.
request.messages.push({ role: "user", content: [{ type: "image_url", image_url: 3 }] });
