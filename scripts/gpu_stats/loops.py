"""Counting the instructions in the loops of an AMD listing."""

from __future__ import annotations

import re
from dataclasses import dataclass

Edge = tuple[int, int]


@dataclass(frozen=True)
class Loop:
    """What one thread does in one turn. Both sides of a branch count."""

    multiply_adds: int
    # Vector instructions, the multiply-adds among them.
    alu: int
    # Bytes read from workgroup memory.
    shared_bytes: int

    def alu_each(self) -> float:
        return self.alu / self.multiply_adds

    def bytes_each(self) -> float:
        return self.shared_bytes / self.multiply_adds


def basic_blocks(assembly: str) -> tuple[list[list[str]], set[Edge]]:
    """The runs of instructions between labels and branches, and which can follow which."""
    blocks: list[list[str]] = [[]]
    labels: dict[str, int] = {}
    for line in (line.split(";")[0].strip() for line in assembly.splitlines()):
        if label := re.fullmatch(r"(BB\d+):", line):
            labels[label[1]] = len(blocks)
        else:
            blocks[-1].append(line)
        if label or line.startswith(("s_branch", "s_cbranch", "s_endpgm")):
            blocks.append([])
    edges: set[Edge] = set()
    for index, block in enumerate(blocks[:-1]):
        last = block[-1] if block else ""
        edges |= {(index, labels[name]) for name in re.findall(r"BB\d+", last)}
        if not last.startswith(("s_branch", "s_endpgm")):
            edges.add((index, index + 1))
    return blocks, edges


def loop_bodies(edges: set[Edge]) -> list[set[int]]:
    """The blocks of each loop, innermost first. A depth-first walk finds a loop by an edge back into its own path."""
    bodies: dict[int, set[int]] = {}
    seen, path = {0}, [0]
    while path:
        onward = [end for start, end in edges if start == path[-1]]
        if fresh := [block for block in onward if block not in seen]:
            seen.add(fresh[0])
            path.append(fresh[0])
            continue
        for header in set(onward) & set(path):
            body, more = bodies.setdefault(header, {header}), {path[-1]}
            while more := more - body:
                body |= more
                more = {start for start, end in edges if end in more}
        path.pop()
    return sorted(bodies.values(), key=len)


def count_loop(lines: list[str], lanes: int) -> Loop:
    def count(pattern: str) -> int:
        return sum(len(re.findall(pattern, line)) for line in lines)

    floats = count(r"\bv_(dual_)?(fma|fmac|fmaak|fmamk|mad|mac)_(f32|f16|mix)")
    floats += 2 * count(r"\bv_(pk_fmac?_f16|(dual_)?dot2)")
    # Beside packed dot products or matrix instructions, the other multiply-adds only apply scales.
    multiply_adds = 4 * count(r"^v_dot4") + 16**3 // lanes * count("^v_wmma") or floats
    reads = [re.match(r"ds_(?:read|load)_?(2?)\w*?_?[biu](\d+)", line) for line in lines]
    return Loop(multiply_adds, count("^v_"), sum(int(read[1] or 1) * int(read[2]) // 8 for read in reads if read))


def main_loop(assembly: str, lanes: int) -> Loop | None:
    """The loop with most multiply-adds. A loop inside it that has none is counted in, once."""
    blocks, edges = basic_blocks(assembly)
    loops: list[Loop] = []
    counted: set[int] = set()
    for body in loop_bodies(edges):
        loop = count_loop([line for index in sorted(body - counted) for line in blocks[index]], lanes)
        if loop.multiply_adds >= 4:
            counted |= body
            loops.append(loop)
    return max(loops, key=lambda loop: loop.multiply_adds, default=None)
