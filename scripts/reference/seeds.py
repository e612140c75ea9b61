"""Writes a small picture in several forms of each format to tests/fixtures/seeds, for the fuzzers to start from."""

from pathlib import Path
from typing import Any

from PIL import Image

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
FORMS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "png": [("RGBA", {}), ("P", {}), ("1", {}), ("I;16", {})],
    "jpeg": [("RGB", {}), ("RGB", {"progressive": True}), ("L", {}), ("CMYK", {})],
    "webp": [("RGB", {}), ("RGBA", {"lossless": True}), ("RGBA", {})],
    "gif": [("P", {}), ("P", {"transparency": 0})],
    "bmp": [("RGB", {}), ("P", {}), ("1", {})],
    "tiff": [
        ("RGB", {}),
        ("RGBA", {"compression": "tiff_lzw"}),
        ("L", {"compression": "tiff_deflate"}),
        ("RGB", {"compression": "jpeg"}),
        ("1", {"compression": "group4"}),
    ],
}


def main() -> None:
    picture = Image.open(FIXTURES / "images/sign.png").convert("RGBA").resize((19, 13))
    picture.putpixel((0, 0), (0, 0, 0, 100))
    turned = Image.Exif()
    turned[0x112] = 6
    for suffix, forms in FORMS.items():
        for number, (mode, settings) in enumerate(forms):
            exif = {"exif": turned} if number == 0 else {}
            picture.convert(mode).save(FIXTURES / f"seeds/{number}.{suffix}", **settings, **exif)


if __name__ == "__main__":
    main()
