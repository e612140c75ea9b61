"""Prints tests/fixtures/tiles.txt: the tiles that transformers makes of pictures of odd sizes."""

from pathlib import Path

import numpy as np
from PIL import Image
from transformers import (
    BaseImageProcessor,
    CLIPImageProcessor,
    Idefics3ImageProcessor,
    MllamaImageProcessor,
    Qwen2VLImageProcessor,
)

MODELS = Path(__file__).parent.parent.parent / "tests/fixtures/models"
SIZES = [(1, 1), (10_000, 1), (1, 10_000), (560, 3), (169, 169), (28, 29), (2000, 30), (31, 1500), (113, 57)]
PROCESSORS = {
    "llava15": CLIPImageProcessor,
    "mllama": MllamaImageProcessor,
    "qwen2vl": Qwen2VLImageProcessor,
    "smolvlm": Idefics3ImageProcessor,
}


def tiles(processor: BaseImageProcessor, picture: Image.Image) -> tuple[int, int, int]:
    """The number of tiles, and the width and height of each."""
    # Left to guess, transformers takes a height of 1 or 3 for the channels.
    if isinstance(processor, MllamaImageProcessor):
        pixels, order = np.asarray(picture).transpose(2, 0, 1), "channels_first"
    else:
        pixels, order = np.asarray(picture), "channels_last"
    output = processor(images=[pixels], input_data_format=order, return_tensors="np")
    if "image_grid_thw" in output:
        _, rows, columns = output["image_grid_thw"][0] * processor.patch_size
        return 1, columns, rows
    *outer, _, height, width = output["pixel_values"].shape
    return output["num_tiles"][0][0] if "num_tiles" in output else outer[-1], width, height


def main() -> None:
    print("# model, a picture's width and height; then its number of tiles, and their width and height")
    for model, kind in PROCESSORS.items():
        processor = kind.from_pretrained(MODELS / model)
        for size in SIZES:
            try:
                print(model, *size, *tiles(processor, Image.new("RGB", size)))
            except ValueError:
                print("#", model, *size, "is refused by the reference")


main()
