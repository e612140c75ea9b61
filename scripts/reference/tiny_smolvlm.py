"""Writes tests/fixtures/models/smolvlm: SmolVLM's layout with random weights and awkward sizes."""

from pathlib import Path

import torch
import transformers

MODELS = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
TILE, PATCH, MERGE = 84, 14, 2
TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{% for part in turn.content %}{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def main() -> None:
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(MODELS / "qwen2/tokenizer.json"), model_input_names=["input_ids", "attention_mask"]
    )
    places = [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
    tokenizer.add_tokens(["<global-img>", *places], special_tokens=True)
    tokenizer.add_special_tokens({"eos_token": "<end_of_utterance>", "pad_token": "<|im_end|>"})
    pictures = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 3 * TILE},
        max_image_size={"longest_edge": TILE},
        image_mean=[0.4, 0.5, 0.6],
        image_std=[0.3, 0.4, 0.5],
    )
    tokens = (TILE // PATCH // MERGE) ** 2
    processor = transformers.Idefics3Processor(pictures, tokenizer, image_seq_len=tokens, chat_template=TEMPLATE)

    layers = {"num_hidden_layers": 2, "initializer_range": 0.12}
    text = {"model_type": "llama", "hidden_size": 96, "intermediate_size": 172, "vocab_size": len(tokenizer)}
    vision = {"hidden_size": 72, "intermediate_size": 148, "image_size": TILE, "patch_size": PATCH}
    config = transformers.Idefics3Config(
        text_config=layers | text | {"num_attention_heads": 4, "num_key_value_heads": 2},
        vision_config=layers | vision | {"num_attention_heads": 3},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=MERGE,
    )
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration(config)
    for name, values in model.named_parameters():
        # Biases and gains start at 0 and 1, where leaving them out would not show.
        values.data = torch.randn_like(values) * 0.12 + float("norm" in name and name.endswith("weight"))
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.to(torch.bfloat16).save_pretrained(MODELS / "smolvlm")
    processor.save_pretrained(MODELS / "smolvlm")


if __name__ == "__main__":
    main()
