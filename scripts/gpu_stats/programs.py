"""The commands whose kernels are compiled: Ocellus on a model's shapes, and llama.cpp on one operation."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from compiler import Compiled, compile_command
from mesa import BUILD, C_FOLDER, run

ROOT = Path(__file__).resolve().parents[2]
SHAPES = ROOT / "scripts/shapes"


def with_few_layers(config: dict[str, Any]) -> dict[str, Any]:
    """Each kind of layer stays, so that every kernel does."""
    if "num_kv_shared_layers" in config:
        return config | {"num_hidden_layers": 4, "sliding_window_pattern": 2, "num_kv_shared_layers": 2}
    few = {"num_hidden_layers": 2, "full_attention_interval": 2, "full_attn_idxs": [1]}
    return config | few if "num_hidden_layers" in config else config


def ours(gpu: str, shape: Path, quant: str, tuning: str = "", only: str = "") -> list[Compiled]:
    """With no run, `ocellus bench` creates every kernel of the model and then stops."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(json.loads(shape.read_text(), object_hook=with_few_layers)))
        command = [str(ROOT / "target/release/ocellus"), "bench", str(config), "--synthetic", "--runs", "0"]
        return compile_command(gpu, [*command, "--quant", quant, "--tuning", f"measure=0,{tuning}"], only)


def theirs(gpu: str, operation: str) -> list[Compiled]:
    """`operation` has the arguments of c/llama-op.c."""
    program, llama = BUILD / "llama-op", Path(os.environ["OCELLUS_TOOLS"]) / "llama.cpp"
    if not program.exists():
        linking = [f"-L{llama}/lib", f"-Wl,-rpath,{llama}/lib,--allow-shlib-undefined", "-lggml-base", "-lggml-vulkan"]
        run("cc", C_FOLDER / "llama-op.c", "-o", program, f"-I{llama}/include", *linking)
    return compile_command(gpu, [str(program), *operation.split()], direct=True)
