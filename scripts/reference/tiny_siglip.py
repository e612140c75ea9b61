"""Writes tests/fixtures/models/siglip, SigLIP's layout with random weights and awkward sizes, and its cases.

With hub ids as arguments, it writes the cases of those checkpoints in its place.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
TEXTS = [
    "A photo of a Cat.",
    "  and/or <b>tags</b>,\tspaces…  ",
    "",
    "Ünïcödé ﬁ ΟΔΟΣ 猫 🐈",
    "the rocket on its pad, " * 30,
]
PICTURES = ["images/cat.png", "images/receipt.png", "images/banner.png", "images/camera_gray.png"]


def write_model(folder: Path) -> None:
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(FIXTURES / "models/qwen2/tokenizer.json"), eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    layers = {"num_hidden_layers": 2, "intermediate_size": 100}
    text = {"hidden_size": 48, "num_attention_heads": 2, "vocab_size": len(tokenizer), "max_position_embeddings": 24}
    # The patches leave a margin, as those of the so400m models do.
    vision = {"hidden_size": 72, "num_attention_heads": 3, "image_size": 75, "patch_size": 14}
    config = transformers.SiglipConfig(
        text_config=layers | text | {"projection_size": 72}, vision_config=layers | vision
    )
    torch.manual_seed(0)
    model = transformers.SiglipModel(config)
    for name, values in model.named_parameters():
        # Biases and gains start at 0 and 1, where leaving them out would not show.
        values.data = torch.randn_like(values) * 0.12 + float("norm" in name and name.endswith("weight"))
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    settings = {
        "size": {"height": 75, "width": 75},
        "resample": 2,
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.3] * 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(settings) + "\n")


def pixels_of(picture: str, settings: dict[str, Any]) -> torch.Tensor:
    side = settings["size"]["height"]
    resized = Image.open(FIXTURES / picture).convert("RGB").resize((side, side), settings["resample"])
    levels = torch.tensor(list(resized.tobytes())).reshape(side, side, 3) / 255
    return ((levels - torch.tensor(settings["image_mean"])) / torch.tensor(settings["image_std"])).permute(2, 0, 1)


def cases_of(name: str, place: str) -> list[dict[str, Any]]:
    model = transformers.SiglipModel.from_pretrained(place).float()
    tokenizer = transformers.AutoTokenizer.from_pretrained(place)
    settings = transformers.ImageProcessingMixin.get_image_processor_dict(place)[0]
    length = model.config.text_config.max_position_embeddings

    def ids_of(text: str) -> list[int]:
        ids = tokenizer(text.lower(), add_special_tokens=False)["input_ids"][: length - 1] + [tokenizer.eos_token_id]
        return list(ids + [tokenizer.pad_token_id] * (length - len(ids)))

    pixels = torch.stack([pixels_of(picture, settings) for picture in PICTURES])
    with torch.no_grad():
        output = model(input_ids=torch.tensor([ids_of(text) for text in TEXTS]), pixel_values=pixels)
    inputs = [*TEXTS, *({"image": picture} for picture in PICTURES)]
    vectors = torch.cat([output.text_embeds, output.image_embeds]).tolist()
    return [
        {"model": name, "input": item, "expect": [round(value, 5) for value in vector]}
        for item, vector in zip(inputs, vectors, strict=True)
    ]


def write_cases(suite: str, cases: list[dict[str, Any]]) -> None:
    lines = [json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n" for case in cases]
    (FIXTURES / f"embeddings/{suite}.jsonl").write_text("".join(lines), encoding="utf-8")


def main() -> None:
    for hub_id in sys.argv[1:]:
        write_cases(hub_id.split("/")[-1], cases_of(hub_id, hub_id))
    if len(sys.argv) == 1:
        write_model(FIXTURES / "models/siglip")
        write_cases("tiny", cases_of("models/siglip", str(FIXTURES / "models/siglip")))


if __name__ == "__main__":
    main()
