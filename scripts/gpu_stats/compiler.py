"""Compiling recorded kernels for a GPU, and reading the driver's statistics."""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capture import Kernel, capture, without_shim_noise
from loops import Loop, main_loop
from mesa import BUILD, GPUS, STATISTICS, Gpu, Trouble, on_gpu

COMPILE_SECONDS = 300
# A kernel's name is followed by those of these WGSL constants that it has.
SHOWN = {"HEAD_SIZE": "head", "GROUP_HEADS": "heads", "BITS": "bits", "WIDTH": "in", "OUTPUTS": "out"}


@dataclass
class Compiled:
    """One kernel on one GPU."""

    kernel: Kernel
    gpu: str
    error: str
    # By the names in STATISTICS, as far as the driver has them.
    statistics: dict[str, int]
    listing: str
    # Only on AMD.
    loop: Loop | None

    def name(self) -> str:
        constants = self.kernel.constants()
        shape = [f"{short}={constants[constant]}" for constant, short in SHOWN.items() if constant in constants]
        return " ".join([self.kernel.name, *shape])

    def is_faulty(self) -> bool:
        return bool(self.error) or self.statistics["spills"] > 0


def run_compiler(gpu: Gpu, kernel: Kernel) -> dict[str, Any]:
    """The driver's statistics and last listing, or its error."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(kernel.spirv)
        line, env = on_gpu(gpu, BUILD / "compile", file.name, *kernel.arguments)
        try:
            done = subprocess.run(
                line, env=env, capture_output=True, check=False, errors="replace", timeout=COMPILE_SECONDS
            )
        except subprocess.TimeoutExpired:
            return {"error": f"not compiled in {COMPILE_SECONDS} s"}
    if done.returncode:
        return {"error": " ".join([f"status {done.returncode}:", *without_shim_noise(done.stderr)[-3:]])}
    table, *listings = done.stdout.split("\n==== ")
    statistics = {name: int(value) for name, value in (line.split("\t") for line in table.splitlines())}
    return {"statistics": statistics, "listing": listings[-1] if listings else ""}


def compile_once(gpu: Gpu, device: str, kernel: Kernel) -> dict[str, Any]:
    """The same, from the cache if it has been compiled before."""
    key = hashlib.sha256(repr((device, gpu.settings, kernel.arguments)).encode() + kernel.spirv).hexdigest()
    cached = BUILD / f"results/{key}.json.gz"
    if cached.exists():
        return dict(json.loads(gzip.decompress(cached.read_bytes())))
    result = run_compiler(gpu, kernel)
    if "error" not in result:
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as file:
            file.write(gzip.compress(json.dumps(result).encode()))
        os.replace(file.name, cached)
    return result


def compile_kernel(name: str, device: str, kernel: Kernel) -> Compiled:
    gpu = GPUS[name]
    result = compile_once(gpu, device, kernel)
    if "error" in result:
        return Compiled(kernel, name, result["error"], {}, "", None)
    reported = result["statistics"]
    if missing := [own for own in gpu.names if own and own not in reported]:
        raise Trouble(f"the driver for {name} no longer reports {missing}; it has {list(reported)}")
    statistics = {column: reported[own] for column, own in zip(STATISTICS, gpu.names, strict=True) if own}
    loop = main_loop(result["listing"], reported["Subgroup size"]) if gpu.driver == "radeon" else None
    return Compiled(kernel, name, "", statistics, result["listing"], loop)


def compile_command(name: str, command: list[str], only: str = "", direct: bool = False) -> list[Compiled]:
    """The kernels that a command creates on the GPU `name`, as far as their names match the pattern `only`."""
    captured = capture(GPUS[name], command, direct)
    kernels = [kernel for kernel in captured.kernels if re.search(only, kernel.name)]
    if not kernels:
        raise Trouble("\n".join([f"the command created no such kernel on {name}", *captured.messages[-10:]]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = pool.map(lambda kernel: compile_kernel(name, captured.device, kernel), kernels)
        return sorted(compiled, key=Compiled.name)
