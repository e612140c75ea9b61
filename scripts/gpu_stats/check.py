"""Holds the default kernels to their goals: none spills or fails, and on RDNA2 their main loops match llama.cpp's."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from compiler import Compiled
from loops import Loop
from mesa import GPUS, Trouble
from programs import SHAPES, ours, theirs


@dataclass(frozen=True)
class Pair:
    """Kernels of ours, and the operation of llama.cpp's that does the same."""

    title: str
    shape: str
    quant: str
    # The start of our kernel's name, and a constant that it has.
    kernel: str
    constant: str
    operation: str


PAIRS = [
    Pair("Mat-vec, 4 bits", "llava-7b", "q4", "linear/matvec", "bits=4", "q4_0 4096 4096 1"),
    Pair("Mat-vec, 5 bits", "llava-7b", "q4", "linear/matvec", "bits=5", "q5_0 4096 4096 1"),
    Pair("Mat-vec, 6 bits", "llava-7b", "q4", "linear/matvec", "bits=6", "q6_K 4096 4096 1"),
    Pair("Mat-vec, 8 bits", "llava-7b", "q8", "linear/matvec", "bits=8", "q8_0 4096 4096 1"),
    Pair("Matmul, 4 bits", "llava-7b", "q4", "linear/matmul", "bits=4", "q4_0 4096 4096 512"),
    Pair("Matmul, 5 bits", "llava-7b", "q4", "linear/matmul", "bits=5", "q5_0 4096 4096 512"),
    Pair("Matmul, 6 bits", "minicpm-v-2.6", "q4", "linear/matmul", "bits=6", "q6_K 4096 4096 512"),
    Pair("Matmul, 8 bits", "llava-7b", "q8", "linear/matmul", "bits=8", "q8_0 4096 4096 512"),
    Pair("Matmul, 16 bits", "llava-7b", "none", "linear/matmul", "bits=16", "f16 4096 4096 512"),
    Pair(
        "Flash attention, size 64", "smolvlm-256m", "q4", "attention/flash", "head=64", "attention 64 12 12 1024 1024"
    ),
    Pair(
        "Flash attention, size 72", "minicpm-v-2.6", "q4", "attention/flash", "head=72", "attention 72 16 16 1024 1024"
    ),
    Pair("Flash attention, size 128", "llava-7b", "q4", "attention/flash", "head=128", "attention 128 32 32 512 2048"),
]
# A quant, and changes to what the GPU gets natively. The last two are as in Chrome, and in a browser that hides the
# vendor and offers no variant.
LOADS = [("q4", ""), ("q8", ""), ("none", ""), ("q4", "unchecked=0,matrices=0"), ("q4", "hardware")]
# How many times llama.cpp's instructions and bytes a matmul or flash attention may take.
MARGIN = 1.15


def find_faults() -> list[Compiled]:
    """The kernels that spill or fail."""
    compiled: list[Compiled] = []
    for gpu, shape, (quant, tuning) in itertools.product(GPUS, SHAPES.glob("*.json"), LOADS):
        compiled += ours(gpu, shape, quant, tuning)
    distinct = {(each.gpu, each.kernel.spirv): each for each in compiled}.values()
    faults = [each for each in distinct if each.is_faulty()]
    print(f"{len(faults)} of {len(distinct)} compilations spill or fail")
    return faults


def loops_of(kernels: list[Compiled]) -> list[Loop]:
    if loops := [kernel.loop for kernel in kernels if kernel.loop]:
        return loops
    raise Trouble(f"there is no loop to count in {[kernel.name() for kernel in kernels]}")


def compare_loops() -> bool:
    """Prints the table of docs/performance.md, with the worst of our kernels in each row. Says whether all are met."""
    print("| Kernel | Instructions | llama.cpp's | Bytes | llama.cpp's |\n|---|---|---|---|---|")
    all_met = True
    for pair in PAIRS:
        kernels = ours("rdna2", SHAPES / f"{pair.shape}.json", pair.quant, only=pair.kernel)
        own = loops_of([kernel for kernel in kernels if pair.constant in kernel.name().split()])
        alu, shared = max(loop.alu_each() for loop in own), max(loop.bytes_each() for loop in own)
        other = max(loops_of(theirs("rdna2", pair.operation)), key=lambda loop: loop.multiply_adds)
        if pair.kernel == "linear/matvec":
            # Their mat-vecs read the input from buffers and ours from workgroup memory, so bytes do not compare.
            met = alu <= other.alu_each()
        else:
            met = alu <= MARGIN * other.alu_each() and shared <= MARGIN * other.bytes_each()
        figures = " | ".join(f"{figure:.2f}" for figure in [alu, other.alu_each(), shared, other.bytes_each()])
        print(f"| {pair.title} | {figures} |{'' if met else ' NOT MET'}")
        all_met &= met
    return all_met
