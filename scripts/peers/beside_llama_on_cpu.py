"""Times Ocellus's CPU back end and llama.cpp's in turn, with the same threads, and prints rows of a table."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from random_gguf import Json, write_decoder
from random_recurrent import write_recurrent

ROOT = Path(__file__).resolve().parents[2]
OCELLUS = ROOT / "target/release/ocellus"
# The configs of models with random weights, each with what writes it for llama.cpp.
SHAPES: dict[str, list[tuple[str, Callable[[Path, Json, str], None]]]] = {
    "2b": [("peers/decoder-2b", write_decoder)],
    "recurrent": [("peers/decoder-qwen3.5-0.8b", write_recurrent), ("shapes/lfm2.5-450m", write_recurrent)],
}
PICTURE = ROOT / "tests/fixtures/images/sign.png"
QUESTION = "What does the sign say?"
SHORT, LONG, STEPS = 128, 2048, 32
TILE_TOKENS = 64
SEQUENCES = 4
SECONDS, MEGABYTES = "s", "MB"

# By the name of the measure, which ends in its unit.
Figures = dict[str, float]


@dataclass(frozen=True)
class Finished:
    output: str
    log: str
    peak_megabytes: float


def run(*command: object) -> Finished:
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{' '.join(words)} failed:\n{log.read()[-2000:]}")
        return Finished(output.read(), log.read(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.peers: Path = options.peers
        self.threads: int = options.threads
        self.runs: int = options.runs

    def ocellus(self, command: str, model: Path, *words: object) -> Finished:
        return run(OCELLUS, command, model, "--device", "cpu", "--threads", self.threads, *words)

    def llama(self, program: str, model: Path, *words: object) -> Finished:
        return run(self.peers / "llama.cpp-cpu/bin" / program, "-m", model, "-t", self.threads, *words)

    def our_text(self, model: Path, quant: str) -> Figures:
        is_synthetic = model.is_file()
        sizes = ["--prompt-tokens", f"{SHORT},{LONG}", "--decode-tokens", STEPS, "--runs", 1, "--json"]
        done = self.ocellus("bench", model, "--quant", quant, *sizes, *["--synthetic"] * is_synthetic)
        report = json.loads(done.output)
        short, long = report["text"]
        shares = [short["decodeGbs"] / report["ceilings"]["copyGbs"]]
        shares += [text["prefillGflops"] / report["ceilings"]["gflops"] for text in report["text"]]
        print(f"{model.name} at {quant}: {report['ceilings']}, shares", *map("{:.0%}".format, shares), file=sys.stderr)
        if not is_synthetic:
            # A benchmark's own buffer for the ceiling is larger than a small model.
            done = self.ocellus("run", model, "--quant", quant, "--max-tokens", STEPS, "Go on. " * (LONG // 3))
        speeds = [short["decodeTokensPerSecond"], short["prefillTokensPerSecond"], long["prefillTokensPerSecond"]]
        return text_figures(speeds, done)

    def their_text(self, model: Path) -> Figures:
        """It gets the better of its speeds with and without flash attention. A long prompt is far faster with it."""
        common = ["-r", 1, "-o", "json"]
        runs = [
            self.llama("llama-bench", model, *common, "-fa", "0,1", "-p", 0, "-n", STEPS, "-d", SHORT),
            self.llama("llama-bench", model, *common, "-fa", "0,1", "-p", SHORT, "-n", 0),
            self.llama("llama-bench", model, *common, "-fa", 1, "-p", LONG, "-n", 0, "--no-warmup"),
        ]
        tests: list[list[Json]] = [json.loads(done.output) for done in runs]
        return text_figures([max(mode["avg_ts"] for mode in modes) for modes in tests], runs[-1])

    def our_batch(self, model: Path, quant: str) -> Figures:
        sizes = ["--prompt-tokens", SHORT, "--decode-tokens", STEPS, "--context", 1024, "--runs", 3, "--json"]
        words = ["--quant", quant, "--parallel", SEQUENCES, *sizes, *["--synthetic"] * model.is_file()]
        (text,) = json.loads(self.ocellus("bench", model, *words).output)["text"]
        return batch_figures(text["decodeTokensPerSecond"], text["batchTokensPerSecond"])

    def their_batch(self, model: Path) -> Figures:
        """It gets the better of its speeds with and without flash attention."""
        sizes = ["-c", 1024, "-npp", SHORT, "-ntg", STEPS, "-npl", f"1,{SEQUENCES}", "--output-format", "jsonl"]
        modes = [self.llama("llama-batched-bench", model, *sizes, "-fa", mode).output for mode in ["on", "off"]]
        speeds = [[json.loads(line)["speed_tg"] for line in mode.splitlines() if line.strip()] for mode in modes]
        return batch_figures(*map(max, zip(*speeds, strict=True)))

    def our_picture(self) -> Figures:
        words = ["--quant", "q8", "-i", PICTURE, "--detail", "low", "--max-tokens", 1, "--json", QUESTION]
        done = self.ocellus("run", self.peers / "hf/SmolVLM-256M-Instruct", *words)
        timings = json.loads(done.output)["timings"]
        return picture_figures(timings["picture_ms"] + timings["prefill_ms"], done)

    def their_picture(self) -> Figures:
        """It gets the faster of its towers of 8 and of 16 bits. It makes at least two tiles, which share its time."""
        figures = []
        for kind in ["q8_0", "f16"]:
            words = ["--mmproj", self.peers / f"gguf/mmproj-{kind}.gguf", "--image", PICTURE, "-p", QUESTION]
            done = self.llama("llama-mtmd-cli", self.peers / "gguf/smolvlm-q8_0.gguf", *words, "-n", 1, "-v")
            ((milliseconds, tokens),) = re.findall(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens", done.log)
            figures.append(picture_figures(float(milliseconds) / (int(tokens) // TILE_TOKENS), done))
        return min(figures, key=lambda figure: list(figure.values()))

    def compare(self, name: str, ours: Callable[[], Figures], theirs: Callable[[], Figures]) -> None:
        rounds = [(ours(), theirs()) for _ in range(self.runs)]
        for measure in rounds[0][0]:
            own, other = (statistics.median(figures[measure] for figures in side) for side in zip(*rounds, strict=True))
            ratio = other / own if measure.split()[-1] in [SECONDS, MEGABYTES] else own / other
            print(f"| {name}: {measure} | {own:.4g} | llama.cpp {other:.4g} | {ratio:.2f}x |", flush=True)

    def compare_text(self, name: str, quant: str, ours: Path, theirs: Path) -> None:
        self.compare(f"{name}, {quant}", partial(self.our_text, ours, quant), partial(self.their_text, theirs))

    def compare_batch(self, name: str, quant: str, ours: Path, theirs: Path) -> None:
        self.compare(f"{name}, {quant}", partial(self.our_batch, ours, quant), partial(self.their_batch, theirs))


def batch_figures(alone: float, together: float) -> Figures:
    return {
        "one sequence, tokens/s": alone,
        f"{SEQUENCES} sequences together, tokens/s": together,
        "gain from the batch": together / alone,
    }


def text_figures(speeds: list[float], long_run: Finished) -> Figures:
    names = ["decode, tokens/s", f"prefill of {SHORT}, tokens/s", f"prefill of {LONG:,}, tokens/s"]
    return dict(zip(names, speeds, strict=True)) | {f"peak memory, {MEGABYTES}": long_run.peak_megabytes}


def picture_figures(milliseconds: float, done: Finished) -> Figures:
    return {f"first token for a tile, {SECONDS}": milliseconds / 1e3, f"peak memory, {MEGABYTES}": done.peak_megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder that scripts/peers/install has filled")
    parser.add_argument("models", choices=["small", *SHAPES], help="SmolLM2 and SmolVLM, or random weights")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("--batch", action="store_true", help="time several sequences together, beside one alone")
    options = parser.parse_args()
    bench = Bench(options)
    compare = bench.compare_batch if options.batch else bench.compare_text

    with tempfile.TemporaryDirectory() as folder:
        for quant in ["q4", "q8"]:
            if options.models == "small":
                ours, theirs = bench.peers / "hf/SmolLM2-135M-Instruct", bench.peers / f"gguf/smollm2-{quant}_0.gguf"
                compare("SmolLM2", quant, ours, theirs)
            for name, write in SHAPES.get(options.models, []):
                ours, theirs = ROOT / f"scripts/{name}.json", Path(folder, "decoder.gguf")
                write(theirs, json.loads(ours.read_text()), f"{quant}_0")
                compare(f"Shapes of {ours.stem}", quant, ours, theirs)
    if options.models == "small" and not options.batch:
        bench.compare("SmolVLM, q8", bench.our_picture, bench.their_picture)


if __name__ == "__main__":
    main()
