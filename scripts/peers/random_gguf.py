"""Writes GGUF files with random weights in the shapes of a config.json, so that llama.cpp can be timed with no download.

It uses only the standard library, since the machine with the GPU may have nothing else.
"""

from __future__ import annotations

import math
import random
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Value = bool | int | float | str | list[Any]

ALIGNMENT = 32
# GGML's numbers for the types.
TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 8, "q6_k": 14}


@dataclass(frozen=True)
class Tensor:
    name: str
    kind: str
    # The fastest dimension first.
    shape: tuple[int, ...]

    @property
    def role(self) -> str:
        """Its name without the number of its layer."""
        return re.sub(r"blk\.\d+", "blk", self.name)


def random_block(kind: str, size: float) -> tuple[int, bytes]:
    """The number of weights in a block of this type, and one whose weights are about `size`."""
    match kind:
        case "q4_0":
            return 32, struct.pack("<e", size / 4) + random.randbytes(16)
        case "q8_0":
            return 32, struct.pack("<e", size / 64) + random.randbytes(32)
        case "q6_k":
            return 256, random.randbytes(192) + bytes([1] * 16) + struct.pack("<e", size / 16)
        case _:
            return 1, struct.pack("<f" if kind == "f32" else "<e", random.uniform(-size, size))


def data_of(tensor: Tensor) -> bytes:
    size = 1.0 if len(tensor.shape) == 1 else tensor.shape[0] ** -0.5
    blocks = [random_block(tensor.kind, size) for _ in range(1009)]
    # A recurrent state fades only at a negative rate.
    if tensor.name.endswith(".ssm_a"):
        blocks = [(1, struct.pack("<f", -0.1))]
    weights, first = blocks[0]
    length = math.prod(tensor.shape) // weights * len(first)
    pattern = b"".join(block for _, block in blocks)
    return (pattern * (length // len(pattern) + 1))[:length]


def encode(value: Value) -> tuple[int, bytes]:
    """GGUF's number for the value's type, and its bytes."""
    match value:
        case bool():
            return 7, struct.pack("<?", value)
        case int():
            return 4, struct.pack("<I", value)
        case float():
            return 6, struct.pack("<f", value)
        case str():
            return 8, struct.pack("<Q", len(value.encode())) + value.encode()
        case _:
            items = [encode(item) for item in value]
            # llama.cpp wants lists of integers to be signed.
            kind = 5 if items[0][0] == 4 else items[0][0]
            return 9, struct.pack("<IQ", kind, len(items)) + b"".join(data for _, data in items)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def write(path: Path, metadata: dict[str, Value], tensors: list[Tensor]) -> None:
    # Tensors of one role have the same values, so only one layer is held in memory.
    distinct = {tensor.role: tensor for tensor in tensors}
    data = {key: padded(data_of(tensor)) for key, tensor in distinct.items()}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for key, value in metadata.items():
        kind, encoded = encode(value)
        header += encode(key)[1] + struct.pack("<I", kind) + encoded
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        header += encode(tensor.name)[1] + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, TYPES[tensor.kind], offset)
        offset += len(data[tensor.role])
    with path.open("wb") as file:
        file.write(padded(header))
        file.writelines(data[tensor.role] for tensor in tensors)


def vocabulary(size: int) -> dict[str, Value]:
    """The control tokens that llama.cpp puts round text and pictures, a token for each byte, and fillers."""
    controls = ["<s>", "</s>", "<fake_token_around_image>", "<global-img>", "<row_1_col_1>", "\n", "\n\n"]
    tokens = ["<unk>", *controls, *(f"<0x{value:02X}>" for value in range(256))]
    unknown, control, byte, normal = 2, 3, 6, 1
    kinds = [unknown] + [control] * len(controls) + [byte] * 256 + [normal] * (size - len(tokens))
    tokens += [f"filler{index}" for index in range(len(tokens), size)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [0.0] * size,
        "tokenizer.ggml.token_type": kinds,
    }


def write_decoder(path: Path, config: Json, kind: str = "q4_0") -> None:
    """A Llama with the types that `llama-quantize` gives it for Q4_0 or Q8_0."""
    width, inner, tokens = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    metadata: dict[str, Value] = {
        "general.architecture": "llama",
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": width,
        "llama.feed_forward_length": inner,
        "llama.block_count": config["num_hidden_layers"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    tensors = [
        Tensor("token_embd.weight", kind, (width, tokens)),
        Tensor("output_norm.weight", "f32", (width,)),
        Tensor("output.weight", "q6_k" if kind == "q4_0" and width % 256 == 0 else "q8_0", (width, tokens)),
    ]
    matrices = {"attn_q": (width, width), "attn_k": (width, kv_width), "attn_v": (width, kv_width)}
    matrices |= {"attn_output": (width, width), "ffn_gate": (width, inner), "ffn_up": (width, inner)}
    matrices |= {"ffn_down": (inner, width)}
    for layer in range(config["num_hidden_layers"]):
        tensors += [Tensor(f"blk.{layer}.{name}.weight", "f32", (width,)) for name in ["attn_norm", "ffn_norm"]]
        tensors += [Tensor(f"blk.{layer}.{name}.weight", kind, shape) for name, shape in matrices.items()]
    write(path, metadata | vocabulary(tokens), tensors)


def with_bias(name: str, kind: str, *shape: int) -> list[Tensor]:
    return [Tensor(f"{name}.weight", kind, shape), Tensor(f"{name}.bias", "f32", shape[-1:])]


def write_tower(path: Path, config: Json, kind: str) -> None:
    """The mmproj file of a SmolVLM or a LLaVA, with matrices of type `kind`."""
    tower, outputs = config["vision_config"], config["text_config"]["hidden_size"]
    width, inner, patch = tower["hidden_size"], tower["intermediate_size"], tower["patch_size"]
    patches = (tower["image_size"] // patch) ** 2
    metadata: dict[str, Value] = {
        "general.architecture": "clip",
        "clip.has_vision_encoder": True,
        "clip.vision.image_size": tower["image_size"],
        "clip.vision.patch_size": patch,
        "clip.vision.embedding_length": width,
        "clip.vision.feed_forward_length": inner,
        "clip.vision.projection_dim": outputs,
        "clip.vision.block_count": tower["num_hidden_layers"],
        "clip.vision.attention.head_count": tower["num_attention_heads"],
        "clip.vision.attention.layer_norm_epsilon": 1e-6,
        "clip.vision.image_mean": [0.5] * 3,
        "clip.vision.image_std": [0.5] * 3,
    }
    if config["model_type"] == "idefics3":
        scale = config["scale_factor"]
        metadata |= {"clip.projector_type": "idefics3", "clip.use_gelu": True}
        metadata |= {"clip.vision.projector.scale_factor": scale, "clip.vision.preproc_image_size": tower["image_size"]}
        tensors = with_bias("v.patch_embd", "f16", patch, patch, 3, width) + with_bias("v.post_ln", "f32", width)
        tensors.append(Tensor("mm.model.fc.weight", kind, (width * scale**2, outputs)))
    else:
        patches += 1
        metadata |= {"clip.projector_type": "mlp", "clip.has_llava_projector": True}
        tensors = [
            Tensor("v.patch_embd.weight", "f16", (patch, patch, 3, width)),
            Tensor("v.class_embd", "f32", (width,)),
        ]
        tensors += with_bias("v.pre_ln", "f32", width)
        tensors += with_bias("mm.0", kind, width, outputs) + with_bias("mm.2", kind, outputs, outputs)
    tensors.append(Tensor("v.position_embd.weight", "f32", (width, patches)))
    matrices = {f"attn_{name}": (width, width) for name in ["q", "k", "v", "out"]}
    matrices |= {"ffn_up": (width, inner), "ffn_down": (inner, width)}
    for layer in range(tower["num_hidden_layers"]):
        for name, shape in matrices.items():
            tensors += with_bias(f"v.blk.{layer}.{name}", kind, *shape)
        tensors += with_bias(f"v.blk.{layer}.ln1", "f32", width) + with_bias(f"v.blk.{layer}.ln2", "f32", width)
    write(path, metadata, tensors)
