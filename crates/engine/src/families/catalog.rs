//! The models that the demo and the docs offer. Their sizes are worked out from the published dimensions.

use ocellus_gpu::Tuning;

use super::published::{blueprint, configs};
use crate::Quant;

pub(crate) struct Offer {
    pub id: &'static str,
    /// What it is good for.
    pub note: &'static str,
    /// Whether its answers were compared with the reference's on these very weights.
    pub is_checked: bool,
    pub download_bytes: u64,
    /// On a GPU, at the default quantization and context.
    pub memory_bytes: u64,
}

/// Each one's id, its name among the published configs, and its note. The first is the demo's default.
const MODELS: &[(&str, &str, &str)] = &[
    ("HuggingFaceTB/SmolVLM-256M-Instruct", "SmolVLM-256M", "The smallest that sees pictures."),
    ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "SmolVLM-256M", "The smallest that sees video."),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "SmolLM2-135M", "Text only, and the quickest."),
    ("LiquidAI/LFM2.5-VL-450M", "LFM2.5-VL-450M", "Pictures, boxes and tools in little memory."),
    ("HuggingFaceTB/SmolVLM-500M-Instruct", "SmolVLM-500M", "Pictures."),
    ("Qwen/Qwen3.5-0.8B", "Qwen3.5-0.8B", "Pictures, video, boxes, tools and thinking."),
    ("OpenGVLab/InternVL3_5-1B-HF", "InternVL3.5-1B", "Pictures, video and boxes."),
    ("Qwen/Qwen3-VL-2B-Instruct", "Qwen3-VL-2B", "Documents at their own size, video, boxes and tools."),
    ("Qwen/Qwen2.5-VL-3B-Instruct", "Qwen2.5-VL-3B", "Documents at their own size, video and boxes."),
    ("Qwen/Qwen3-VL-4B-Instruct", "Qwen3-VL-4B", "The larger Qwen3-VL."),
    ("google/gemma-4-E2B-it", "Gemma-4-E2B", "Pictures, tools and thinking."),
    ("google/gemma-3-4b-it", "Gemma-3-4B", "Pictures, in many languages. Gated: it needs a token."),
    ("google/gemma-3-1b-it", "Gemma-3-1B", "Text only. Gated: it needs a token."),
    ("Qwen/Qwen3-0.6B", "Qwen3-0.6B", "Text only, with tools and thinking."),
    ("OpenGVLab/InternVL2-1B", "InternVL2-1B", "Pictures, video and boxes."),
    ("OpenGVLab/InternVL2-2B", "InternVL2-2B", "The larger InternVL2."),
    ("Qwen/Qwen2-VL-2B-Instruct", "Qwen2-VL-2B", "Pictures at their own size, video and boxes."),
    ("llava-hf/llava-1.5-7b-hf", "LLaVA-1.5-7B", "The middle square of a picture."),
    ("openbmb/MiniCPM-V-2_6", "MiniCPM-V 2.6", "Large pictures in few tokens. Gated: it needs a token."),
    ("meta-llama/Llama-3.2-11B-Vision-Instruct", "Llama-3.2-11B-Vision", "Pictures. Gated: it needs a token."),
];
/// So many of the first are checked.
const CHECKED: usize = 3;

pub(crate) fn offers() -> Vec<Offer> {
    let configs = configs();
    let offer = |(index, &(id, name, note)): (usize, &(&'static str, &str, &'static str))| {
        let (_, _, config) = configs.iter().find(|(own, ..)| *own == name).unwrap();
        let plan = blueprint(config, Quant::Auto, Tuning::HARDWARE);
        // SmolVLM2 is stored as float32.
        let value_bytes = if id.contains("SmolVLM2") { 4 } else { 2 };
        let (download_bytes, memory_bytes) = (value_bytes * plan.parameters, plan.needs.memory.total);
        Offer { id, note, is_checked: index < CHECKED, download_bytes, memory_bytes }
    };
    MODELS.iter().enumerate().map(offer).collect()
}
