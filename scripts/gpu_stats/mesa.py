"""Mesa's Vulkan drivers for real GPUs, and running a program on a GPU that is not there.

Each driver runs over a shim that answers for the kernel. It compiles as it would for that GPU, and computes nothing.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

C_FOLDER = Path(__file__).resolve().parent / "c"
CACHE = Path(os.environ["OCELLUS_TOOLS"]) / "gpu-stats"
MESA = CACHE / "mesa"
LIBRARIES = MESA / "usr/lib/x86_64-linux-gnu"
SOURCES = b"".join(path.read_bytes() for path in sorted(C_FOLDER.glob("*.[ch]")))
BUILD = CACHE / f"build-{hashlib.sha256(SOURCES).hexdigest()[:12]}"


@dataclass(frozen=True)
class Gpu:
    driver: str
    shim: str
    settings: dict[str, str]
    # The driver's names for the columns of STATISTICS.
    names: tuple[str, str, str, str, str]


STATISTICS = ["registers", "spills", "scratch", "occupancy", "instructions"]
RADV = ("VGPRs", "Spilled VGPRs", "Scratch size", "Subgroups per SIMD", "Instructions")
HONEYKRISP = ("GPRs", "Spills", "Scratch", "Threads", "Instructions")
TURNIP = ("Registers used", "STP Count", "", "Max Waves Per Core", "Instruction Count")
NVK = ("Number of GPRs", "Spills to memory", "SLM size", "Max warps/SM", "Instruction count")
ANV = ("Max live registers", "Spills", "Scratch Memory Size", "", "Instructions")
GPUS = {
    "rdna2": Gpu("radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"}, RADV),
    "rdna3": Gpu("radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}, RADV),
    "m1": Gpu("asahi", "asahi", {}, HONEYKRISP),
    "adreno": Gpu("freedreno", "freedreno", {"FD_GPU_ID": "740"}, TURNIP),
    "ampere": Gpu("nouveau", "nouveau", {"NOUVEAU_CHIPSET": "172"}, NVK),
    "xe": Gpu("intel", "intel", {}, ANV),
}


class Trouble(Exception):
    """The tool could not do its work, which says nothing about the kernels."""


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, check=False, text=True)
    if done.returncode:
        raise Trouble(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def unpack_mesa(work: Path) -> None:
    """Debian 13's newest Mesa with all that it needs, by way of an apt whose state is in `work`."""
    release = f"Release: {platform.freedesktop_os_release().get('VERSION_CODENAME')}"
    mirrors = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", release).split()
    mirror = os.environ.get("DEBIAN_MIRROR") or next((uri for uri in mirrors if uri.endswith("/debian/")), None)
    if not mirror:
        raise Trouble("apt knows no Debian mirror: name one in DEBIAN_MIRROR")
    for folder in ["lists/partial", "archives/partial", "none"]:
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    source = f"deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror}"
    (work / "sources.list").write_text(f"{source} trixie main\n{source} trixie-backports main\n")
    places = {"State::lists": "lists", "State::status": "status", "Cache": "."}
    places |= {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "none"}
    apt = ["apt-get", "-qqy", *(f"-oDir::{name}={work / place}" for name, place in places.items())]
    run(*apt, "update", "--error-on=any")
    packages = ["mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan-dev", "libdrm-dev"]
    run(*apt, "install", "--download-only", "--no-install-recommends", "-t", "trixie-backports", *packages)
    for archive in work.glob("archives/*.deb"):
        if not archive.name.startswith(("libc6-dev", "linux-libc-dev")):
            run("dpkg-deb", "-x", archive, work / "mesa")
    (work / "mesa").rename(MESA)


def build_programs(work: Path) -> None:
    headers = MESA / "usr/include"
    compiler: list[str | Path] = ["cc", "-O1", "-idirafter", headers, "-idirafter", headers / "libdrm"]
    # These Vulkan headers go before any older ones of the system.
    for name in ["vulkan", "vk_video"]:
        (work / name).symlink_to(headers / name)
    compiler += ["-I", work]
    loader: list[str | Path] = [LIBRARIES / "libvulkan.so.1", "-Wl,--allow-shlib-undefined"]
    (work / "build/results").mkdir(parents=True)
    run(*compiler, C_FOLDER / "compile.c", *loader, "-o", work / "build/compile")
    for name in ["capture", "intel"]:
        run(*compiler, "-shared", "-fPIC", C_FOLDER / f"{name}.c", "-o", work / f"build/{name}.so")
    driver = {"library_path": "./capture.so", "api_version": "1.4.0"}
    (work / "build/capture.json").write_text(json.dumps({"file_format_version": "1.0.1", "ICD": driver}))
    (work / "build").rename(BUILD)


def install() -> None:
    """Unpacks Mesa and builds the C programs, unless that is done. Nothing is installed on the system."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for result, step in [(MESA, unpack_mesa), (BUILD, build_programs)]:
            if not result.exists():
                print(f"preparing {result}", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=CACHE) as work:
                    step(Path(work))


def using(manifest: Path) -> dict[str, str]:
    """The environment in which Vulkan has only this driver."""
    drivers = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(manifest))
    return {**os.environ, **drivers, "VK_LOADER_LAYERS_DISABLE": "~implicit~"}


def on_gpu(gpu: Gpu, *command: str | Path) -> tuple[list[str | Path], dict[str, str]]:
    """The command line and environment in which a program sees this GPU. Mesa needs its own C library."""
    shim = BUILD / "intel.so" if gpu.shim == "intel" else LIBRARIES / f"lib{gpu.shim}_noop_drm_shim.so"
    env = using(MESA / f"usr/share/vulkan/icd.d/{gpu.driver}_icd.json") | gpu.settings
    start: list[str | Path] = [LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", LIBRARIES, "--preload", shim]
    return [*start, *command], env | {"MESA_SHADER_CACHE_DISABLE": "true"}
