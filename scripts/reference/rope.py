"""Prints tests/fixtures/rope.json: the frequencies that transformers gives each RoPE scaling."""

import json
from typing import Any

from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
# The type, its settings, and the length of the sequence.
CASES: list[tuple[str, dict[str, Any], int]] = [
    ("default", {}, 100),
    ("linear", {"factor": 4.0}, 100),
    ("dynamic", {"factor": 2.0}, 16384),
    ("dynamic", {"factor": 2.0}, 25000),
    ("llama3", LLAMA3, 100),
]


def case(kind: str, settings: dict[str, Any], length: int) -> str:
    config = {"rope_theta": 500000.0, "max_position_embeddings": 16384, "rope_scaling": {"rope_type": kind} | settings}
    frequencies, _ = ROPE_INIT_FUNCTIONS[kind](LlamaConfig(head_dim=64, **config), "cpu", seq_len=length)
    return json.dumps({"config": config, "length": length, "frequencies": frequencies.tolist()})


if __name__ == "__main__":
    print("[\n" + ",\n".join(case(*values) for values in CASES) + "\n]")
