"""Writes SmolLM2, SmolVLM or SigLIP's picture tower for Transformers.js: export_onnx.py CHECKPOINT OUT.

Some mirrors of the hub lack the publisher's ONNX files. These graphs use ONNX Runtime's fused operators and compute
logits for the last token alone, so the peer runs at its best.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import load_file

Array = Any
FUSED = "com.microsoft"
# What Transformers.js calls a precision, with the ending of its files' names.
ENDINGS = {"fp32": "", "q8": "_quantized", "q4": "_q4"}
TOKENS: list[int | str] = ["batch_size", "sequence_length"]


def integers(*values: int) -> Array:
    return np.array(values, np.int64)


class Graph:
    def __init__(self, tensors: dict[str, Array], precision: str = "q4") -> None:
        self.tensors = tensors
        self.precision = precision
        self.proto = helper.make_graph([], "model", [], [])

    def input(self, name: str, kind: int, shape: list[int | str]) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, shape: list[int | str]) -> str:
        self.proto.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, value: Array) -> str:
        name = f"constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def fresh(self, label: str = "value") -> str:
        return f"{label}{len(self.proto.node)}"

    def node(self, kind: str, *inputs: Array, outputs: list[str] | None = None, **attributes: object) -> str:
        """Adds an operator, whose inputs are names or arrays, and gives its first output."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = outputs or [self.fresh()]
        self.proto.node.append(helper.make_node(kind, names, outputs, self.fresh(kind), **attributes))
        return outputs[0]

    def linear(self, source: str, *layers: str, outputs: list[str] | None = None) -> str:
        weights = np.concatenate([self.tensors[f"{layer}.weight"] for layer in layers])
        bias = [self.tensors[name]] if (name := f"{layers[0]}.bias") in self.tensors else []
        if self.precision == "fp32":
            return self.node("Add", self.node("MatMul", source, weights.T), *bias, outputs=outputs)
        if self.precision == "q8":
            scales = np.abs(weights).max(-1) / np.float32(127)
            levels = (weights / scales[:, None]).round().astype(np.int8).T
            return self.node("DynamicQuantizeMatMul", source, levels, scales, "", *bias, outputs=outputs, domain=FUSED)
        rows, width = weights.shape
        blocks = weights.reshape(rows, -1, 32)
        highest, lowest = blocks.max(-1), blocks.min(-1)
        scales = np.where(highest > -lowest, highest, lowest) / np.float32(-8)
        levels = np.nan_to_num(blocks / scales[..., None]).round().clip(-8, 7) + 8
        packed = (levels[..., 0::2] + 16 * levels[..., 1::2]).astype(np.uint8)
        bias = ["", "", *bias] if bias else []
        shape = {"K": width, "N": rows, "bits": 4, "block_size": 32}
        return self.node("MatMulNBits", source, packed, scales, *bias, outputs=outputs, domain=FUSED, **shape)

    def pair(self, name: str) -> list[Array]:
        return [self.tensors[f"{name}.{part}"] for part in ["weight", "bias"]]

    def layer_norm(self, source: str, name: str) -> str:
        return self.node("LayerNormalization", source, *self.pair(name), epsilon=1e-6)

    def save(self, folder: Path, name: str) -> None:
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(self.proto, opset_imports=versions, ir_version=10)
        onnx.save(model, folder / f"{name}{ENDINGS[self.precision]}.onnx")


def decoder(graph: Graph, stream: str, config: dict[str, Any], body: str, head: str) -> None:
    heads, kv_heads, layers = (config[f"num_{key}"] for key in ["attention_heads", "key_value_heads", "hidden_layers"])
    size, epsilon = config["hidden_size"] // heads, config["rms_norm_eps"]
    mask = graph.input("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"])
    last = graph.node("Sub", graph.node("ReduceSum", mask, integers(1), keepdims=0), integers(1))
    total = graph.node("Gather", graph.node("Shape", mask), np.int64(1))
    lengths = [graph.node("Cast", value, to=TensorProto.INT32) for value in [last, total]]
    angles = np.arange(config["max_position_embeddings"])[:, None] / config["rope_theta"] ** (
        np.arange(0, size, 2) / size
    )
    waves = [graph.constant(wave(angles).astype(np.float32)) for wave in [np.cos, np.sin]]

    def add_and_norm(stream: str, addend: str, norm: str) -> tuple[str, str]:
        outputs, gain = [graph.fresh("normed"), "", "", graph.fresh("stream")], graph.tensors[f"{body}{norm}.weight"]
        graph.node(
            "SkipSimplifiedLayerNormalization", stream, addend, gain, outputs=outputs, domain=FUSED, epsilon=epsilon
        )
        return outputs[3], outputs[0]

    gain = graph.tensors[f"{body}layers.0.input_layernorm.weight"]
    normed = graph.node("SimplifiedLayerNormalization", stream, gain, epsilon=epsilon, axis=-1, stash_type=1)
    for index in range(layers):
        layer, halves = f"{body}layers.{index}.", [f"{index}.key", f"{index}.value"]
        before: list[int | str] = ["batch_size", kv_heads, "past_sequence_length", size]
        past = [graph.input(f"past_key_values.{half}", TensorProto.FLOAT, before) for half in halves]
        present = [graph.output(f"present.{half}", [*before[:2], "total_sequence_length", size]) for half in halves]
        qkv = graph.linear(normed, *(f"{layer}self_attn.{part}_proj" for part in "qkv"))
        attended = graph.node(
            "GroupQueryAttention", qkv, "", "", *past, *lengths, *waves,
            outputs=[graph.fresh(), *present], domain=FUSED, num_heads=heads, kv_num_heads=kv_heads, do_rotary=1, scale=size**-0.5,
        )  # fmt: skip
        attended = graph.linear(attended, f"{layer}self_attn.o_proj")
        stream, normed = add_and_norm(stream, attended, f"layers.{index}.post_attention_layernorm")
        gate, up = (graph.linear(normed, f"{layer}mlp.{part}_proj") for part in ["gate", "up"])
        inner = graph.node("Mul", graph.node("Mul", gate, graph.node("Sigmoid", gate)), up)
        following = f"layers.{index + 1}.input_layernorm" if index + 1 < layers else "norm"
        stream, normed = add_and_norm(stream, graph.linear(inner, f"{layer}mlp.down_proj"), following)

    start = graph.node("Mul", graph.input("num_logits_to_keep", TensorProto.INT64, []), integers(-1))
    kept = graph.node("Slice", normed, start, integers(1 << 30), integers(1))
    graph.linear(kept, head, outputs=[graph.output("logits", ["batch_size", "kept", config["vocab_size"]])])


def add_mlp(graph: Graph, stream: str, norm: str, layer: str) -> str:
    inner = graph.node("FastGelu", graph.linear(graph.layer_norm(stream, norm), f"{layer}mlp.fc1"), domain=FUSED)
    return graph.node("Add", stream, graph.linear(inner, f"{layer}mlp.fc2"))


def siglip_base(graph: Graph, tiles: str, body: str, side: int) -> str:
    """The normalized rows of square tiles with `side` pixels."""
    filters = graph.pair(f"{body}embeddings.patch_embedding")
    patches = graph.node("Conv", tiles, *filters, strides=[16, 16], kernel_shape=[16, 16])
    patches = graph.node("Reshape", patches, integers(-1, 768, (side // 16) ** 2))
    stream = graph.node("Transpose", patches, perm=[0, 2, 1])
    stream = graph.node("Add", stream, graph.tensors[f"{body}embeddings.position_embedding.weight"])
    for layer in (f"{body}encoder.layers.{index}." for index in range(12)):
        normed = graph.layer_norm(stream, f"{layer}layer_norm1")
        qkv = [graph.linear(normed, f"{layer}self_attn.{part}_proj") for part in "qkv"]
        attended = graph.node("MultiHeadAttention", *qkv, domain=FUSED, num_heads=12)
        stream = graph.node("Add", stream, graph.linear(attended, f"{layer}self_attn.out_proj"))
        stream = add_mlp(graph, stream, f"{layer}layer_norm2", layer)
    return graph.layer_norm(stream, f"{body}post_layernorm")


def tower(graph: Graph) -> None:
    """SmolVLM-256M's: 12 layers, 768 wide, over 32x32 patches, which are then joined 4x4."""
    tiles = graph.input("pixel_values", TensorProto.FLOAT, ["batch_size", "num_images", 3, 512, 512])
    rows = siglip_base(graph, graph.node("Reshape", tiles, integers(-1, 3, 512, 512)), "model.vision_model.", 512)
    groups = graph.node("Reshape", rows, integers(-1, 4, 8, 4 * 768))
    joined = graph.node("Reshape", graph.node("Transpose", groups, perm=[0, 2, 1, 3]), integers(-1, 64, 16 * 768))
    features = graph.output("image_features", ["tiles", 64, 576])
    graph.linear(joined, "model.connector.modality_projection.proj", outputs=[features])


def picture_embedder(graph: Graph) -> None:
    pictures = graph.input("pixel_values", TensorProto.FLOAT, ["batch_size", 3, 224, 224])
    rows, head = siglip_base(graph, pictures, "vision_model.", 224), "vision_model.head."
    for kind in ["weight", "bias"]:
        thirds = np.split(graph.tensors[f"{head}attention.in_proj_{kind}"], 3)
        graph.tensors |= {f"{head}{part}.{kind}": third for part, third in zip("qkv", thirds, strict=True)}
    weights, bias = graph.pair(f"{head}q")
    shape = graph.node("Concat", graph.node("Shape", rows, end=1), integers(1, 768), axis=0)
    queries = graph.node("Expand", graph.tensors[f"{head}probe"] @ weights.T + bias, shape)
    keys, values = (graph.linear(rows, f"{head}{part}") for part in "kv")
    attended = graph.node("MultiHeadAttention", queries, keys, values, domain=FUSED, num_heads=12)
    pooled = add_mlp(graph, graph.linear(attended, f"{head}attention.out_proj"), f"{head}layernorm", head)
    graph.node("Reshape", pooled, integers(-1, 768), outputs=[graph.output("pooler_output", ["batch_size", 768])])


def embed(graph: Graph, body: str, outputs: list[str] | None = None) -> str:
    ids = graph.input("input_ids", TensorProto.INT64, TOKENS)
    return graph.node("Gather", graph.tensors[f"{body}embed_tokens.weight"], ids, outputs=outputs)


def export(source: Path, target: Path) -> None:
    folder = target / "onnx"
    folder.mkdir(parents=True, exist_ok=True)
    for file in source.glob("*.json"):
        shutil.copy(file, target)
    config = json.loads((source / "config.json").read_text())
    tensors = {name: tensor.float().numpy() for name, tensor in load_file(source / "model.safetensors").items()}
    if config["model_type"] == "siglip":
        for precision in ENDINGS:
            picture_embedder(graph := Graph(tensors, precision))
            graph.save(folder, "vision_model")
        return None
    text, table, vision = Graph(tensors), Graph(tensors), Graph(tensors)
    if "text_config" not in config:
        decoder(text, embed(text, "model."), config, "model.", "model.embed_tokens")
        return text.save(folder, "model")
    shape = [*TOKENS, config["text_config"]["hidden_size"]]
    stream = text.input("inputs_embeds", TensorProto.FLOAT, shape)
    decoder(text, stream, config["text_config"], "model.text_model.", "lm_head")
    embed(table, "model.text_model.", [table.output("inputs_embeds", shape)])
    tower(vision)
    for graph, name in [(text, "decoder_model_merged"), (table, "embed_tokens"), (vision, "vision_encoder")]:
        graph.save(folder, name)


export(Path(sys.argv[1]), Path(sys.argv[2]))
