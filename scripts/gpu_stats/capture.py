"""Running a command, and recording the compute pipelines that it creates."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mesa import BUILD, Gpu, Trouble, on_gpu, run, using


@dataclass
class Kernel:
    name: str
    spirv: bytes
    # For compile.c, after the file's name.
    arguments: list[str]
    wgsl: str

    def id(self) -> str:
        return hashlib.sha256(self.wgsl.encode() or self.spirv + repr(self.arguments).encode()).hexdigest()[:6]

    def constants(self) -> dict[str, int]:
        found = re.findall(r"^const (\w+) = (\d+)u?;", self.wgsl, re.MULTILINE)
        constants = {name: int(value) for name, value in found}
        if "PACKETS" in constants:
            constants.setdefault("BITS", 4 * constants["PACKETS"] + constants.get("EXTRA_BITS", 0))
        return constants


def reflect(spirv: bytes) -> tuple[list[str], str]:
    """The buffers of a module as compile.c takes them, and the source text that it carries."""
    words, at, text = memoryview(spirv).cast("I"), 5, b""
    decorations: dict[tuple[int, int], int] = {}
    buffers: list[tuple[int, str]] = []
    while at < len(words):
        end = at + max(words[at] >> 16, 1)
        match words[at] & 0xFFFF, *words[at + 1 : min(end, at + 4)]:
            case 3, _, _, _:  # OpSource
                text += words[at + 4 : end].tobytes().rstrip(b"\0")
            case 2, *_:  # OpSourceContinued
                text += words[at + 1 : end].tobytes().rstrip(b"\0")
            case 71, target, decoration, value:  # OpDecorate
                decorations[target, decoration] = value
            case 59, _, variable, 2 | 12 as storage:  # OpVariable, of Uniform or StorageBuffer
                buffers.append((variable, "u" if storage == 2 else "s"))
        at = end
    # Decorations 34 and 33 are the set and the binding. Two variables may share them.
    places = {f"{decorations[variable, 34]}:{decorations[variable, 33]}": kind for variable, kind in buffers}
    return [f"{kind}:{place}" for place, kind in places.items()], text.decode(errors="replace")


def read_kernels(folder: Path) -> list[Kernel]:
    kernels: list[Kernel] = []
    for log in sorted(folder.glob("*.log")):
        by_handle: dict[str, Kernel] = {}
        for kind, handle, value, *arguments in (line.split("\t") for line in log.read_text().splitlines()):
            if kind == "pipeline":
                spirv = Path(value).read_bytes()
                buffers, wgsl = reflect(spirv)
                by_handle[handle] = Kernel("unnamed", spirv, arguments + buffers, wgsl)
                kernels.append(by_handle[handle])
            elif handle in by_handle:
                by_handle[handle].name = value
    own = [kernel for kernel in kernels if not kernel.name.startswith("(wgpu internal)")]
    return list({(kernel.id(), *kernel.arguments): kernel for kernel in own}.values())


@dataclass
class Capture:
    # The GPU's name and its driver's version.
    device: str
    kernels: list[Kernel]
    # What the command wrote to standard error.
    messages: list[str]


def lavapipe() -> str:
    manifest = Path(os.environ["OCELLUS_TOOLS"]) / "lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"
    if not manifest.is_file():
        raise Trouble("lavapipe is missing; scripts/setup vulkan installs it where there is no GPU")
    library: str = json.loads(manifest.read_text())["ICD"]["library_path"]
    return str(manifest.parent / library)


def without_shim_noise(stderr: str) -> list[str]:
    return [line for line in stderr.splitlines() if not line.startswith("Unknown DRM_IOCTL")]


def capture(gpu: Gpu, command: list[str], direct: bool) -> Capture:
    """The command runs on lavapipe, which claims to be `gpu`; or, if `direct`, on the driver that computes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        line, env = on_gpu(gpu, BUILD / "compile", f"{folder}/likeness")
        device = run(*line, env=env).strip()
        if direct:
            line, env = on_gpu(gpu, shutil.which(command[0]) or command[0], *command[1:])
            env |= using(BUILD / "capture.json") | {"CAPTURE_DRIVER": f"libvulkan_{gpu.driver}.so"}
        else:
            line, env = [*command], using(BUILD / "capture.json")
            env |= {"CAPTURE_DRIVER": lavapipe(), "CAPTURE_LIKENESS": f"{folder}/likeness"}
        # With these, wgpu and llama.cpp name their pipelines.
        env |= {"CAPTURE_FOLDER": folder, "WGPU_DEBUG": "1", "GGML_VK_DEBUG_MARKERS": "1"}
        done = subprocess.run(
            line, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False, errors="replace"
        )
        return Capture(device, read_kernels(Path(folder)), without_shim_noise(done.stderr))
