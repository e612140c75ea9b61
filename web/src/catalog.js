// Written from the Rust source by `UPDATE_TYPES=1 cargo test typescript`.

/** The models on offer. Their sizes are listed, so that the page asks the hub nothing before its user acts. */
export const catalog = [
  { id: "HuggingFaceTB/SmolVLM-256M-Instruct", bytes: 512949504, memory: 571199056, checked: true, note: "The smallest that sees pictures." },
  { id: "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", bytes: 1025899008, memory: 571199056, checked: true, note: "The smallest that sees video." },
  { id: "HuggingFaceTB/SmolLM2-135M-Instruct", bytes: 269100288, memory: 339018240, checked: true, note: "Text only, and the quickest." },
  { id: "LiquidAI/LFM2.5-VL-450M", bytes: 897496064, memory: 747666976, checked: false, note: "Pictures, boxes and tools in little memory." },
  { id: "HuggingFaceTB/SmolVLM-500M-Instruct", bytes: 1014998784, memory: 988888656, checked: false, note: "Pictures." },
  { id: "Qwen/Qwen3.5-0.8B", bytes: 1706870016, memory: 1294515136, checked: false, note: "Pictures, video, boxes, tools and thinking." },
  { id: "OpenGVLab/InternVL3_5-1B-HF", bytes: 2121842688, memory: 1930541776, checked: false, note: "Pictures, video and boxes." },
  { id: "Qwen/Qwen3-VL-2B-Instruct", bytes: 4255068160, memory: 2965104464, checked: false, note: "Documents at their own size, video, boxes and tools." },
  { id: "Qwen/Qwen2.5-VL-3B-Instruct", bytes: 7509013504, memory: 3460884336, checked: false, note: "Documents at their own size, video and boxes." },
  { id: "Qwen/Qwen3-VL-4B-Instruct", bytes: 8875776000, memory: 4675311440, checked: false, note: "The larger Qwen3-VL." },
  { id: "google/gemma-4-E2B-it", bytes: 9595119616, memory: 2223256560, checked: false, note: "Pictures, tools and thinking." },
  { id: "google/gemma-3-4b-it", bytes: 8601646592, memory: 3696344752, checked: false, note: "Pictures, in many languages. Gated: it needs a token." },
  { id: "google/gemma-3-1b-it", bytes: 2000040448, memory: 764140256, checked: false, note: "Text only. Gated: it needs a token." },
  { id: "Qwen/Qwen3-0.6B", bytes: 1503395840, memory: 1764287760, checked: false, note: "Text only, with tools and thinking." },
  { id: "OpenGVLab/InternVL2-1B", bytes: 1876270592, memory: 1252672640, checked: false, note: "Pictures, video and boxes." },
  { id: "OpenGVLab/InternVL2-2B", bytes: 4411645952, memory: 2489766672, checked: false, note: "The larger InternVL2." },
  { id: "Qwen/Qwen2-VL-2B-Instruct", bytes: 4417634304, memory: 2493174640, checked: false, note: "Pictures at their own size, video and boxes." },
  { id: "llava-hf/llava-1.5-7b-hf", bytes: 14101995520, memory: 6415591744, checked: false, note: "The middle square of a picture." },
  { id: "openbmb/MiniCPM-V-2_6", bytes: 16199335936, memory: 6049624896, checked: false, note: "Large pictures in few tokens. Gated: it needs a token." },
  { id: "meta-llama/Llama-3.2-11B-Vision-Instruct", bytes: 21341390848, memory: 8817943136, checked: false, note: "Pictures. Gated: it needs a token." },
];
