/** The models on offer. Their sizes are listed, so that the page asks the hub nothing before its user acts. */

/**
 * @typedef {object} Offer
 * @property {string} id
 * @property {number} bytes of its weights, roughly
 * @property {string} note
 * @property {boolean} [checked] whether its answers were compared with the reference's on these very weights
 */

const GATED = "Gated: accept its terms on the hub, and give a token under Options.";
const BOXES = "Can mark things with boxes.";

/** @type {Offer[]} The first is the default. */
export const catalog = [
  { id: "HuggingFaceTB/SmolVLM-256M-Instruct", bytes: 513e6, note: "The smallest that sees pictures.", checked: true },
  { id: "HuggingFaceTB/SmolLM2-135M-Instruct", bytes: 269e6, note: "Text only.", checked: true },
  { id: "HuggingFaceTB/SmolVLM-500M-Instruct", bytes: 1e9, note: "Sees pictures." },
  { id: "OpenGVLab/InternVL2-1B", bytes: 1.9e9, note: BOXES },
  { id: "OpenGVLab/InternVL2-2B", bytes: 4.4e9, note: BOXES },
  { id: "Qwen/Qwen2-VL-2B-Instruct", bytes: 4.4e9, note: BOXES },
  { id: "OpenGVLab/InternVL3_5-1B-HF", bytes: 2.1e9, note: BOXES },
  { id: "Qwen/Qwen3-VL-2B-Instruct", bytes: 4.3e9, note: "Sees a picture at about its own size." },
  { id: "Qwen/Qwen2.5-VL-3B-Instruct", bytes: 7.5e9, note: "Sees a picture at about its own size." },
  { id: "llava-hf/llava-1.5-7b-hf", bytes: 14e9, note: "Sees the middle square of a picture." },
  { id: "openbmb/MiniCPM-V-2_6", bytes: 16e9, note: GATED },
  { id: "meta-llama/Llama-3.2-11B-Vision-Instruct", bytes: 21e9, note: GATED },
  { id: "Qwen/Qwen3-0.6B", bytes: 1.5e9, note: "Text only. It thinks before it answers." },
  { id: "Qwen/Qwen2-0.5B-Instruct", bytes: 1e9, note: "Text only." },
];
