"""Prints the ranges in crates/chat/src/splitter/composing.rs. It needs the package `tokenizers`."""

import sys
import unicodedata

from tokenizers.normalizers import NFD

decompose = NFD().normalize_str


def taking_part() -> set[int]:
    """The characters that the reference decomposes, composes or reorders."""
    found: set[int] = set()
    for character in (chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000):
        # These two marks have the last class and the first, so any other mark changes places with one.
        if any(decompose(text) != text for text in [f"\u0345{character}", f"{character}\u0334"]):
            found.update(map(ord, character + decompose(character)))
    return found


def is_inert(code: int) -> bool:
    """Whether it is assigned and takes no part, which then holds in every later version."""
    character = chr(code)
    is_plain = not unicodedata.combining(character) and unicodedata.is_normalized("NFD", character)
    return is_plain and unicodedata.category(character) != "Cn"


def main() -> None:
    ranges: list[list[int]] = []
    for code in sorted(taking_part()):
        if ranges and all(map(is_inert, range(ranges[-1][1] + 1, code))):
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    print(", ".join(f"0x{first:X}, 0x{last + 1:X}" for first, last in ranges))


if __name__ == "__main__":
    main()
