/** Runs in the page: each runtime behind one interface, timed from outside by the arrival of its tokens. */

/**
 * @typedef {{ role: string, content: string }} Turn
 * @typedef {(turns: Turn[], picture: Blob | undefined, tokens: number, onToken: (text: string) => void) => Promise<number>} Ask
 *   Gives the number of prompt tokens that were computed.
 * @typedef {{ sees: boolean, threads: number }} Setting With 0 threads, it runs on WebGPU, and else on the CPU.
 * @typedef {{ promptTokens: number, firstTokenMs: number, decode: number, text: string }} Run
 */

const CONTEXT = 1024;
const TEXT_MODEL = "SmolLM2-135M-Instruct";
const VISION_MODEL = "SmolVLM-256M-Instruct";
/** With the chat template, 128 tokens. */
const STORY =
  "A ferry crosses the lake four times a day. It carries bread, letters, bicycles and now and then a sheep. The captain " +
  "has made the trip for thirty years, and knows each rock by name. One foggy morning in March the engine stopped " +
  "halfway, and the passengers had to row with planks from the deck. They reached the far shore at noon, cold, hungry " +
  "and singing. Tell this story again at length, and add what each passenger did afterwards, " +
  "and what the captain said to the mechanic when they met at the inn.";

/**
 * @param {string} address served by compare.js, so the type checker does not know it
 * @returns {Promise<any>}
 */
export const library = (address) => import(address);

/**
 * Transformers.js, set to read everything from this site.
 * @param {number} threads on the CPU, or 0
 * @returns {Promise<any>}
 */
export async function transformers(threads) {
  const peer = await library("/modules/@huggingface/transformers/dist/transformers.min.js");
  Object.assign(peer.env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: "/onnx/" });
  const runtime = "/modules/onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify";
  peer.env.backends.onnx.wasm.wasmPaths = { mjs: `${runtime}.mjs`, wasm: `${runtime}.wasm` };
  if (threads) peer.env.backends.onnx.wasm.numThreads = threads;
  return peer;
}

/** @type {Record<string, (setting: Setting) => Promise<Ask>>} */
const loaders = {
  async Ocellus({ sees, threads }) {
    const { createEngine } = await library("/ocellus/index.js");
    const device = threads ? { device: "cpu", threads } : { device: "gpu" };
    const options = { ...device, quant: "q4", context: CONTEXT, limits: { pictureCacheBytes: 0 } };
    const engine = await createEngine(`/hf/${sees ? VISION_MODEL : TEXT_MODEL}`, options);
    return async (turns, picture, tokens, onToken) => {
      const image = { type: "image_url", image_url: { url: picture, detail: "low" } };
      const messages = picture ? [{ role: "user", content: [{ type: "text", text: turns[0]?.content }, image] }] : turns;
      const request = { messages, max_tokens: tokens, temperature: 0, stream: true, stream_options: { include_usage: true } };
      let computed = 0;
      for await (const { choices, usage } of await engine.chat.completions.create(request)) {
        if (choices[0]?.delta.content) onToken(choices[0].delta.content);
        if (usage) computed = usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens;
      }
      return computed;
    };
  },

  async "Transformers.js"({ sees, threads }) {
    const peer = await transformers(threads);
    const options = { device: threads ? "wasm" : "webgpu", dtype: "q4" };
    const name = sees ? VISION_MODEL : TEXT_MODEL;
    const [reader, model] = await Promise.all([
      (sees ? peer.AutoProcessor : peer.AutoTokenizer).from_pretrained(name),
      (sees ? peer.AutoModelForVision2Seq : peer.AutoModelForCausalLM).from_pretrained(name, options),
    ]);
    return async (turns, picture, tokens, onToken) => {
      const messages = picture ? [{ role: "user", content: [{ type: "text", text: turns[0]?.content }, { type: "image" }] }] : turns;
      const prompt = reader.apply_chat_template(messages, { add_generation_prompt: true, return_dict: true });
      const inputs = picture ? await reader(prompt, [await peer.RawImage.fromBlob(picture)], { do_image_splitting: false }) : prompt;
      let calls = 0;
      // The first call hands over the prompt.
      const put = (/** @type {bigint[][]} */ ids) => calls++ > 0 && onToken(reader.batch_decode(ids)[0]);
      await model.generate({ ...inputs, do_sample: false, min_new_tokens: tokens, max_new_tokens: tokens, streamer: { put, end: () => undefined } });
      return inputs.input_ids.dims[1];
    };
  },

  async wllama({ sees, threads }) {
    const { Wllama } = await library("/modules/@wllama/wllama/esm/index.min.js");
    const peer = new Wllama({ default: "/modules/@wllama/wllama/esm/wasm/wllama.wasm" });
    peer.setCompat(null);
    const url = `${location.origin}/gguf/${sees ? "smolvlm" : "smollm2"}-q4_0.gguf`;
    const mmprojUrl = sees ? `${location.origin}/gguf/mmproj-q8_0.gguf` : undefined;
    await peer.loadModelFromUrl({ url, mmprojUrl }, { n_ctx: CONTEXT, ...(threads && { n_threads: threads, n_gpu_layers: 0 }) });
    return async (turns, picture, tokens, onToken) => {
      const image = { type: "image", data: await picture?.arrayBuffer() };
      const messages = picture ? [{ role: "user", content: [{ type: "text", text: turns[0]?.content }, image] }] : turns;
      let computed = 0;
      const onData = (/** @type {any} */ { choices, timings }) => {
        if (choices?.[0]?.delta?.content) onToken(choices[0].delta.content);
        computed = timings?.prompt_n ?? computed;
      };
      await peer.createChatCompletion({ messages, max_tokens: tokens, temperature: 0, ignore_eos: true, cache_prompt: false, stream: true, onData });
      return computed;
    };
  },
};

/**
 * Loads a runtime, its code included, and then asks it so many times.
 * @param {Setting & { name: string, runs: number }} what
 * @returns {Promise<{ loadMs: number, runs: Run[] }>}
 */
export async function measure({ name, sees, threads, runs }) {
  const picture = sees ? await (await fetch("/images/sign.png")).blob() : undefined;
  const start = performance.now();
  const ask = await loaders[name]?.({ sees, threads });
  const result = { loadMs: performance.now() - start, runs: /** @type {Run[]} */ ([]) };
  for (let run = 1; ask && run <= runs; run++) {
    // Each prompt starts differently, so that no runtime reuses the last one.
    const system = { role: "system", content: `${run}. ${sees ? "Describe this picture." : "You tell stories."}` };
    const [times, asked] = [/** @type {number[]} */ ([]), performance.now()];
    let text = "";
    const promptTokens = await ask([system, { role: "user", content: STORY }], picture, sees ? 4 : 25, (piece) => {
      times.push(performance.now());
      text += piece;
    });
    const [first = NaN, last = NaN] = [times[0], times.at(-1)];
    result.runs.push({ promptTokens, firstTokenMs: first - asked, decode: (1e3 * (times.length - 1)) / (last - first), text });
  }
  return result;
}
