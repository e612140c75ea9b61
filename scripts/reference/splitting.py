"""Writes tests/fixtures/gguf/splitting.json: llama.cpp's ids for one text, by each rule for splitting that we know.

Its argument is llama.cpp's llama-tokenize. The vocabulary merges every two bytes that are neighbours in the text, and
has each word and each run of digits whole, so a split in another place gives other ids.
"""

import json
import re
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import gguf

ROOT = Path(__file__).resolve().parents[2]
TEXT = (
    "Hello, World! It's WE'LL they'Re camelCaseHTTPServer x2y 1 12 1234 1234567 3.14 -5 $9+<a>=^b~|c`d (e) [f]/\n"
    '  indented\tline  \r\n\r\n\n   three   spaces !!!\n\n/path/to?q=a&b_c ...#tag @you "Quote" ’tis\n'
    "Café ÉCOLE naïveÜber straße Привет мир Ωμέγα مرحبا، १२३ नमस्ते ½ ² ３４ 你好，世界。日本語のテキスト 한국어 🦉🎉 ok  "
)
# Each byte stands for a printable character, as in GPT-2.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
LETTERS = {byte: chr(byte) for byte in PRINTABLE} | {byte: chr(256 + index) for index, byte in enumerate(OTHERS)}


def spelt(text: str) -> str:
    return "".join(LETTERS[byte] for byte in text.encode())


def vocabulary() -> dict[str, Any]:
    pairs = list(dict.fromkeys(pairwise(spelt(TEXT))))
    words = [spelt(word) for word in re.findall(r" ?[A-Za-z]+|\d{3}", TEXT)]
    tokens = list(dict.fromkeys([*LETTERS.values(), *("".join(pair) for pair in pairs), *words]))
    keys = {"model": "gpt2", "tokens": tokens, "merges": [" ".join(pair) for pair in pairs], "add_bos_token": False}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def rules() -> list[str]:
    source = (ROOT / "crates/chat/src/tokenizer/splitting.rs").read_text()
    arms = source[source.index("match name") : source.index("_ => return None")]
    return re.findall(r'"([a-z0-9.-]*)"(?=\s*(?:\||=>))', arms)


def ids_of(metadata: dict[str, Any], rule: str, folder: Path) -> list[int]:
    writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "llama")
    for key, value in (metadata | {"tokenizer.ggml.pre": rule}).items():
        {str: writer.add_string, bool: writer.add_bool, list: writer.add_array}[type(value)](key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    (folder / "text").write_bytes(TEXT.encode())
    options = ["--model", "vocabulary.gguf", "--file", "text", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    ids: list[int] = json.loads(subprocess.check_output([sys.argv[1], *options], cwd=folder))
    return ids


def main() -> None:
    metadata = vocabulary()
    names: dict[tuple[int, ...], list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for rule in rules():
            try:
                names.setdefault(tuple(ids_of(metadata, rule, Path(folder))), []).append(rule)
            except subprocess.CalledProcessError:
                print(f"This llama.cpp does not know {rule}, so it is left out.")
    groups = [{"rules": rules, "ids": ids} for ids, rules in names.items()]
    text = json.dumps({"text": TEXT, "metadata": metadata, "groups": groups}, ensure_ascii=False, separators=(",", ":"))
    (ROOT / "tests/fixtures/gguf/splitting.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
