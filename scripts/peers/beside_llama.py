"""Times Ocellus and llama.cpp's Vulkan back end in turn, on random 4-bit weights of the same shapes."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from random_gguf import Json, write_decoder, write_tower

PICTURE = Path(__file__).resolve().parents[2] / "web/src/samples/cat.jpg"
# Without this, llama.cpp leaves out a software adapter, and shares a model among several GPUs.
FIRST_DEVICE = {"GGML_VK_VISIBLE_DEVICES": "0"}


@dataclass(frozen=True)
class Speeds:
    """Each is a number a second."""

    adapter: str
    decode: float
    prefill: float
    tiles: float


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=FIRST_DEVICE | os.environ, capture_output=True, check=False, text=True, errors="replace"
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done


def time_ocellus(shape: Path, options: argparse.Namespace) -> Speeds:
    sizes = ["--prompt-tokens", options.prompt_tokens, "--decode-tokens", options.decode_tokens]
    sizes += ["--tiles", options.tiles, "--runs", options.runs]
    how = ["--device", "gpu", "--synthetic", "--quant", "q4", "--json"]
    report = json.loads(run(options.ocellus, "bench", shape, *how, *sizes).stdout)
    (text,) = report["text"]
    adapter = f"{report['model']['adapter']['name']} ({report['model']['tuning']})"
    tiles = 1e3 / report["picture"]["tileMs"]
    return Speeds(adapter, text["decodeTokensPerSecond"], text["prefillTokensPerSecond"], tiles)


def time_tiles(decoder: Path, tower: Path, options: argparse.Namespace) -> float:
    pictures = [word for _ in range(options.runs + 1) for word in ["--image", PICTURE]]
    words = ["-m", decoder, "--mmproj", tower, "-ngl", 99, "--chat-template", "vicuna", "-n", 1, "-p", "Hi", "-v"]
    done = run(options.llama / "llama-mtmd-cli", *words, *pictures)
    times = [float(time) for time in re.findall(r"slice encoded in (\d+) ms", done.stdout + done.stderr)]
    # The first compiles the kernels.
    return 1e3 / statistics.median(times[1:])


def time_llama(config: Json, options: argparse.Namespace) -> Speeds:
    """It gets the better of its speeds with and without flash attention, and with a tower of 8 and of 16 bits."""
    with tempfile.TemporaryDirectory() as folder:
        decoder, tower = Path(folder, "decoder.gguf"), Path(folder, "tower.gguf")
        write_decoder(decoder, config["text_config"])
        bench = [
            options.llama / "llama-bench",
            "-m",
            decoder,
            "-ngl",
            99,
            "-fa",
            "0,1",
            "-r",
            options.runs,
            "-o",
            "json",
        ]
        prefills = json.loads(run(*bench, "-p", options.prompt_tokens, "-n", 0).stdout)
        decodes = json.loads(run(*bench, "-p", 0, "-n", options.decode_tokens, "-d", options.prompt_tokens).stdout)
        tiles = []
        for kind in ["q8_0", "f16"]:
            write_tower(tower, config, kind)
            tiles.append(time_tiles(decoder, tower, options))
    decode, prefill = (max(statistics.median(test["samples_ts"]) for test in tests) for tests in [decodes, prefills])
    return Speeds(prefills[0]["gpu_info"] or sys.exit("llama.cpp found no Vulkan device"), decode, prefill, max(tiles))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ocellus", type=Path, help="the program")
    parser.add_argument("llama", type=Path, help="the folder of llama-bench and llama-mtmd-cli")
    parser.add_argument("shapes", type=Path, nargs="+", help="config.json files of SmolVLM or LLaVA models")
    for name, default in {"prompt-tokens": 512, "decode-tokens": 32, "tiles": 1, "runs": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    print("| Shapes | Measure | Ocellus | llama.cpp | Ratio |\n|---|---|---|---|---|")
    for shape in options.shapes:
        config = json.loads(shape.read_text())
        if config["model_type"] not in ["idefics3", "llava"]:
            print(f"{shape} is left out: only SmolVLM and LLaVA are written as GGUF", file=sys.stderr)
            continue
        ours, theirs = time_ocellus(shape, options), time_llama(config, options)
        print(f"Ocellus on {ours.adapter}; llama.cpp on {theirs.adapter}", file=sys.stderr)
        for measure, unit in {"decode": "Decode, tokens/s", "prefill": "Prefill, tokens/s", "tiles": "Tiles/s"}.items():
            own, other = getattr(ours, measure), getattr(theirs, measure)
            print(f"| {shape.stem} | {unit} | {own:.4g} | {other:.4g} | {own / other:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
