"""Compiles the kernels with Mesa's drivers for six real GPUs, with no GPU. What it prints is compiler output, not timing."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from check import compare_loops, find_faults
from compiler import Compiled
from mesa import GPUS, STATISTICS, Trouble, install
from programs import ours


def print_table(kernels: list[Compiled]) -> None:
    table = [["kernel", "gpu", *STATISTICS, "alu/madd", "bytes/madd", ""]]
    for each in kernels:
        statistics = [str(each.statistics.get(column, "-")) for column in STATISTICS]
        loop = [f"{each.loop.alu_each():.2f}", f"{each.loop.bytes_each():.2f}"] if each.loop else ["", ""]
        table.append([each.name(), each.gpu, *statistics, *loop, each.error])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())


def keep(folder: Path, each: Compiled) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{each.kernel.name.replace('/', '-')}-{each.kernel.id()}"
    (folder / f"{stem}.wgsl").write_text(each.kernel.wgsl)
    (folder / f"{stem}.{each.gpu}.txt").write_text(each.listing)


def show(options: argparse.Namespace) -> bool:
    kernels = [
        each for gpu in options.gpus for each in ours(gpu, options.config, options.quant, options.tuning, options.only)
    ]
    print_table(kernels)
    for each in kernels if options.keep else []:
        keep(options.keep, each)
    return not any(each.is_faulty() for each in kernels)


def check(_: argparse.Namespace) -> bool:
    if faults := find_faults():
        print_table(faults)
    return compare_loops() and not faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-stats", description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("check", help="fail if a default kernel spills, or is behind llama.cpp's").set_defaults(
        run=check
    )
    showing = commands.add_parser("show", help="list the kernels of one model")
    showing.set_defaults(run=show)
    showing.add_argument("config", type=Path, help="its config.json, such as one in scripts/shapes")
    showing.add_argument("--gpus", nargs="+", choices=GPUS, default=GPUS)
    showing.add_argument("--quant", default="q4")
    showing.add_argument("--tuning", default="", help="changes to what each GPU gets by default")
    showing.add_argument("--only", default="", metavar="REGEX", help="compile only the kernels whose names match")
    showing.add_argument("--keep", type=Path, metavar="DIR", help="write the WGSL and the assembly there")
    options = parser.parse_args()
    try:
        install()
        return 0 if options.run(options) else 1
    except (Trouble, OSError) as trouble:
        print(f"error: {trouble}", file=sys.stderr)
        return 2


sys.exit(main())
