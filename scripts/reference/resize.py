"""Prints tests/fixtures/resize.txt: checksums of what Pillow makes of pictures of noise.

With Pillow 12, which orders its passes otherwise, it prints resize-pillow-12.txt.
"""

import random
import zlib

import PIL
from PIL import Image

# Too large to upload whole: in strips of rows, and of columns.
LARGE = [(4500, 3900, 90, 80), (2000, 8500, 100, 70)]
FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
# Source width and height, then target width and height.
EDGES = [
    (1, 1, 37, 41),
    (37, 41, 1, 1),
    (40, 30, 40, 30),
    (40, 30, 40, 77),
    (40, 30, 13, 30),
    (10000, 1, 64, 64),
    (3, 5000, 64, 64),
    # Either side of the rule that decides which pass comes first.
    (60, 90, 50, 70),
    (60, 90, 50, 69),
    (451, 300, 2048, 1362),
    (1000, 750, 512, 512),
]


def noise(width: int, height: int) -> Image.Image:
    levels = ((index * index * 2654435761 % 2**32 >> 23) - 128 for index in range(3 * width * height))
    return Image.frombytes("RGB", (width, height), bytes(min(max(level, 0), 255) for level in levels))


def main() -> None:
    draw = random.Random(1).randint
    print(f"# Pillow {PIL.__version__}: filter, source size, target size, CRC-32 of the RGB bytes")
    for name, resample in FILTERS.items():
        ragged = [(draw(1, 200), draw(1, 200), draw(1, 200), draw(1, 200)) for _ in range(30)]
        more = [] if PIL.__version__.startswith("12.") else ragged + (LARGE if name == "bilinear" else [])
        for sizes in EDGES + more:
            resized = noise(*sizes[:2]).resize(sizes[2:], resample)
            print(name, *sizes, zlib.crc32(resized.tobytes()))


if __name__ == "__main__":
    main()
