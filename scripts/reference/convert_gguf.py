"""Converts the tiny checkpoints to tests/fixtures/gguf with llama.cpp's converters, and writes each type's test values.

python scripts/reference/convert_gguf.py LLAMA_CPP_FOLDER

llama.cpp's steps that split a LLaVA or MiniCPM-V checkpoint into its parts need the makers' code, so they are done here.
"""

import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).parent.parent.parent / "tests/fixtures"
OUTPUT = FIXTURES / "gguf"
LLAMA_CPP = Path(sys.argv[1]).resolve()
LEGACY = "tools/mtmd/legacy-models"
sys.path[:0] = [str(LLAMA_CPP), str(LLAMA_CPP / "gguf-py")]


def run(script: str, *arguments: object) -> None:
    sys.argv = [script, *map(str, arguments)]
    runpy.run_path(str(LLAMA_CPP / script), run_name="__main__")


def convert(folder: Path, name: str, *arguments: object) -> None:
    run("convert_hf_to_gguf.py", folder, "--outfile", OUTPUT / f"{name}.gguf", *arguments)


def read(model: str) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    folder = FIXTURES / "models" / model
    tensors = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    return json.loads((folder / "config.json").read_text()), tensors


def part(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def checkpoint(config: dict[str, Any], tensors: dict[str, torch.Tensor], tokenizer_of: str = "") -> Path:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    for pattern in ["tokenizer*", "vocab.json", "merges.txt", "*tokens*", "chat_template.*"] if tokenizer_of else []:
        for file in (FIXTURES / "models" / tokenizer_of).glob(pattern):
            shutil.copy(file, folder)
    # The makers' tokenizer classes only add methods to Qwen2's.
    for file in folder.glob("tokenizer_config.json"):
        settings = json.loads(file.read_text().replace("MiniCPMVTokenizerFast", "Qwen2Tokenizer"))
        file.write_text(json.dumps({key: value for key, value in settings.items() if key != "auto_map"}))
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if key != "auto_map"}))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def internvl3() -> None:
    """The converter finds this tower only under the names that transformers gives it in memory."""
    config, tensors = read("internvl3")
    convert(FIXTURES / "models/internvl3", "internvl3")
    folder = checkpoint(config, {f"model.{name}": tensor for name, tensor in tensors.items()})
    shutil.copy(FIXTURES / "models/internvl3/preprocessor_config.json", folder)
    convert(folder, "mmproj-internvl3", "--mmproj")


def llava() -> None:
    config, tensors = read("llava15")
    convert(checkpoint(config["text_config"], part(tensors, "language_model."), "llava15"), "llava15")
    tower = checkpoint(
        {**config["vision_config"], "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}, part(tensors, "vision_tower.")
    )
    projector = part(tensors, "multi_modal_projector.linear_")
    torch.save(
        {f"model.mm_projector.{2 * int(name[0]) - 2}{name[1:]}": t for name, t in projector.items()}, tower / "mlp"
    )
    run(
        f"{LEGACY}/convert_image_encoder_to_gguf.py",
        "-m",
        tower,
        "--clip-model-is-vision",
        "--llava-projector",
        tower / "mlp",
    )
    shutil.move(tower / "mmproj-model-f16.gguf", OUTPUT / "mmproj-llava15.gguf")


def minicpmv() -> None:
    config, tensors = read("minicpmv26")
    text = {**config, "model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
    folder = checkpoint(text, part(tensors, "llm."), "minicpmv26")
    convert(folder, "minicpmv26")
    floats = {name: tensor.float() for name, tensor in tensors.items()}
    torch.save({name: t for name, t in floats.items() if name.startswith("resampler")}, folder / "minicpmv.projector")
    torch.save(part(floats, "vpm."), folder / "minicpmv.clip")
    half = [0.5] * 3
    run(
        f"{LEGACY}/minicpmv-convert-image-encoder-to-gguf.py",
        "-m",
        folder,
        "--minicpmv_version",
        3,
        "--image-mean",
        *half,
        "--image-std",
        *half,
    )
    # The file has a table of 70x70 waves that Ocellus computes itself. Zeros let git compress it.
    from gguf import GGUFReader

    for tensor in GGUFReader(folder / "mmproj-model-f16.gguf", "r+").tensors:
        if tensor.name == "resampler.pos_embed_k":
            tensor.data.fill(0)
    shutil.move(folder / "mmproj-model-f16.gguf", OUTPUT / "mmproj-minicpmv26.gguf")


def internlm2() -> None:
    """The converter wants a piece for each added token too, so placeholders are appended."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    name = "internvl2-internlm2"
    folder = Path(shutil.copytree(FIXTURES / "models" / name, Path(SCRATCH.name) / name))
    model = ModelProto.FromString((folder / "tokenizer.model").read_bytes())
    for token in range(len(model.pieces), read(name)[0]["llm_config"]["vocab_size"]):
        model.pieces.add(piece=f"[UNUSED_ADDED_{token}]")
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    (folder / "config.json").write_text(json.dumps({**read(name)[0], "bos_token_id": 1, "eos_token_id": 2}))
    convert(folder, name)
    convert(folder, f"mmproj-{name}", "--mmproj")


def llama3() -> None:
    """One layer of Mllama's decoder as a Llama 3, with RoPE scaled enough to show in a short prompt, and its answer."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    config, tensors = read("mllama")
    kept = ("model.embed_tokens", "model.layers.0.", "model.norm")
    tensors = {name: t for name, t in part(tensors, "language_model.").items() if name.startswith(kept)}
    text = {**config["text_config"], "model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    text |= {"num_hidden_layers": 1, "tie_word_embeddings": True}
    text["vocab_size"] = len(tensors["model.embed_tokens.weight"])
    text["rope_scaling"]["original_max_position_embeddings"] = 32
    folder = checkpoint(text, tensors, "mllama")
    (folder / "chat_template.json").unlink()
    # The template would print today's date.
    settings = folder / "tokenizer_config.json"
    settings.write_text(settings.read_text().replace("strftime_now is defined", "false"))
    convert(folder, "llama3", "--outtype", "bf16")

    messages = [{"role": "user", "content": "I'LL pay 1234567 for the café's sign.\n\n  Why not?"}]
    ids = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, add_generation_prompt=True)
    logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([ids])).logits
    best = logits[0, -1].log_softmax(0).topk(5).values.tolist()
    (OUTPUT / "llama3.json").write_text(json.dumps({"messages": messages, "ids": ids, "logprobs": best}) + "\n")


def types() -> None:
    """Random blocks of each type, 5 rows of 512, and the values that the gguf package gives them."""
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter, quants

    random, writer = np.random.default_rng(1), GGUFWriter(OUTPUT / "types.gguf", "none")
    for name in ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q2_K"]:
        kind = GGMLQuantizationType[name]
        count, size = GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (5, 512 // count, size), dtype=np.uint8)
        # The high bytes of floats lose a bit of their exponents, so that all are finite.
        high = {"F32": [3], "Q6_K": [209], "Q2_K": [81, 83]}.get(name, [1, 3] if name[-1] in "1K" else [1])
        blocks[..., high] &= 0xBF
        writer.add_tensor(name, blocks.reshape(5, -1), raw_dtype=kind)
        writer.add_tensor(f"{name} values", quants.dequantize(blocks.reshape(5, -1), kind).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def main() -> None:
    import gguf
    from conversion.base import TextModel

    # llama.cpp tells a pre-tokenizer by the ids of a sample text, which a tiny vocabulary cannot give.
    TextModel.get_vocab_base_pre = lambda self, tokenizer: "qwen2"
    # It numbers a projector's layers as it does the tower's, of which a tiny one has too few.
    gguf.get_tensor_name_map = lambda arch, blocks: gguf.TensorNameMap(arch, max(blocks, 8))
    OUTPUT.mkdir(exist_ok=True)
    types()
    convert(FIXTURES / "models/llama2", "llama2", "--split-max-tensors", 20)
    for model in ["qwen2vl", "qwen25vl", "qwen3vl", "internvl2", "gemma3", "gemma4"]:
        convert(FIXTURES / "models" / model, model)
        convert(FIXTURES / "models" / model, f"mmproj-{model}", "--mmproj")
    convert(FIXTURES / "models/qwen3", "qwen3")
    internvl3()
    internlm2()
    llava()
    minicpmv()
    TextModel.get_vocab_base_pre = lambda self, tokenizer: "llama-bpe"
    llama3()
    for model, rule in [("qwen35", "qwen35"), ("qwen35-grouped", "qwen35"), ("lfm2vl", "lfm2")]:
        TextModel.get_vocab_base_pre = lambda self, tokenizer, rule=rule: rule
        convert(FIXTURES / "models" / model, model)
        convert(FIXTURES / "models" / model, f"mmproj-{model}", "--mmproj")


with (SCRATCH := tempfile.TemporaryDirectory()):
    main()
