"""Writes GGUF files with random weights in the shapes of Qwen3.5's and LFM2's decoders, whose heads are tied."""

from __future__ import annotations

from pathlib import Path

from random_gguf import Json, Tensor, Value, vocabulary, write

Shapes = dict[str, tuple[int, ...]]


def attention(config: Json, query_parts: int) -> Shapes:
    width, size = config["hidden_size"], config["head_dim"]
    queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    shapes: Shapes = {"attn_q": (width, query_parts * queries), "attn_k": (width, keys), "attn_v": (width, keys)}
    return shapes | {"attn_output": (queries, width), "attn_q_norm": (size,), "attn_k_norm": (size,)}


def qwen35(config: Json) -> tuple[dict[str, Value], list[Shapes]]:
    width, heads, size = config["hidden_size"], config["linear_num_value_heads"], config["linear_key_head_dim"]
    inner = heads * size
    settings: dict[str, Value] = {
        "attention.head_count_kv": config["num_key_value_heads"],
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.dimension_count": 64,
        "ssm.conv_kernel": 4,
        "ssm.state_size": size,
        "ssm.group_count": heads,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": inner,
        "full_attention_interval": 4,
    }
    delta: Shapes = {"attn_qkv_gate": (width, 4 * inner), "ssm_beta_alpha": (width, 2 * heads)}
    delta |= {"ssm_a": (heads,), "ssm_dt.bias": (heads,), "ssm_conv1d": (4, 3 * inner)}
    delta |= {"ssm_norm": (size,), "ssm_out": (inner, width)}
    layers = [attention(config, 2) if layer % 4 == 3 else delta for layer in range(config["num_hidden_layers"])]
    return settings, [layer | {"post_attention_norm": (width,)} for layer in layers]


def lfm2(config: Json) -> tuple[dict[str, Value], list[Shapes]]:
    width = config["hidden_size"]
    attends = [layer in config["full_attn_idxs"] for layer in range(config["num_hidden_layers"])]
    kv_heads = [config["num_key_value_heads"] * flag for flag in attends]
    convolution: Shapes = {"shortconv.conv": (3, width), "shortconv.in_proj": (width, 3 * width)}
    convolution["shortconv.out_proj"] = (width, width)
    layers = [(attention(config, 1) if flag else convolution) | {"ffn_norm": (width,)} for flag in attends]
    return {"attention.head_count_kv": kv_heads, "shortconv.l_cache": 3}, layers


def write_recurrent(path: Path, config: Json, kind: str) -> None:
    """With the types that `llama-quantize` gives it for Q4_0 or Q8_0."""
    width, inner, tokens = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    is_lfm2 = config["model_type"] == "lfm2"
    architecture, last_norm = ("lfm2", "token_embd_norm") if is_lfm2 else ("qwen35", "output_norm")
    settings, layers = lfm2(config) if is_lfm2 else qwen35(config)
    settings |= {
        "context_length": config["max_position_embeddings"],
        "embedding_length": width,
        "feed_forward_length": inner,
        "block_count": len(layers),
        "attention.head_count": config["num_attention_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    tensors = [
        Tensor("token_embd.weight", "q6_k" if kind == "q4_0" else kind, (width, tokens)),
        Tensor(f"{last_norm}.weight", "f32", (width,)),
    ]
    usual: Shapes = {"attn_norm": (width,), "ffn_gate": (width, inner), "ffn_up": (width, inner)}
    usual["ffn_down"] = (inner, width)
    for number, layer in enumerate(layers):
        for name, shape in (usual | layer).items():
            ending = "" if name in ["ssm_a", "ssm_dt.bias"] else ".weight"
            is_matrix = len(shape) == 2 and shape[0] >= width
            tensors.append(Tensor(f"blk.{number}.{name}{ending}", kind if is_matrix else "f32", shape))
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    write(path, {"general.architecture": architecture, **metadata, **vocabulary(tokens)}, tensors)
