"""Fills in what transformers answers to each case of a suite.

    pip install -r scripts/reference/requirements.txt
    python scripts/reference/expect.py tests/fixtures/cases/SUITE.jsonl

A case is a line with a `name`, a `model` (a hub id, or a folder relative to tests/fixtures) and an
OpenAI `request` whose picture URLs are paths relative to tests/fixtures. Its `expect` is replaced.
The numbers are float32 and greedy, with eager attention and Pillow's resizing.
"""

import argparse
import copy
import functools
import json
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from PIL import Image

Json = dict[str, Any]
Tensors = tuple[torch.Tensor, ...]
FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"


def skip_before_pictures(_: torch.nn.Module, inputs: Tensors, options: Json, outputs: Tensors) -> Tensors:
    """As in Meta's code, text before the first picture passes Llama-3.2-Vision's cross-attention layers unchanged."""
    return (torch.where(options["full_text_row_masked_out_mask"][:, 0] > 0, outputs[0], inputs[0]), *outputs[1:])


@functools.cache
def load(name: str) -> tuple[Any, Any]:
    """The model, and its processor or tokenizer."""
    if (adapter := FIXTURES / name / "adapter_config.json").exists():
        base = json.loads(adapter.read_text(encoding="utf-8"))["base_model_name_or_path"]
        model, processor = load(f"{name}/{base}")
        return peft.PeftModel.from_pretrained(model, str(adapter.parent)), processor
    source = str(FIXTURES / name) if (FIXTURES / name).is_dir() else name
    sees = hasattr(transformers.AutoConfig.from_pretrained(source), "vision_config")
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(source, torch_dtype=torch.float32, attn_implementation="eager")
    for layer in model.modules():
        if type(layer).__name__ == "MllamaCrossAttentionDecoderLayer":
            layer.register_forward_hook(skip_before_pictures, with_kwargs=True)
    return model, (transformers.AutoProcessor if sees else transformers.AutoTokenizer).from_pretrained(source)


def prepare(processor: Any, request: Json) -> tuple[str, Json]:  # noqa: ANN401 (transformers' classes share no type)
    """The prompt, and the model's inputs."""
    if not hasattr(processor, "image_processor"):
        prompt = processor.apply_chat_template(request["messages"], add_generation_prompt=True, tokenize=False)
        return prompt, dict(processor(prompt, add_special_tokens=False, return_tensors="pt"))

    messages, pictures = [], []
    for message in request["messages"]:
        content = message["content"]
        parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        pictures += [Image.open(FIXTURES / part["image_url"]["url"]) for part in parts if part["type"] == "image_url"]
        parts = [part if part["type"] == "text" else {"type": "image"} for part in parts]
        # Llama-3.2-Vision's template would print a system message's list as it is.
        is_plain = isinstance(content, str) and isinstance(processor, transformers.MllamaProcessor)
        messages.append({"role": message["role"], "content": content if is_plain else parts})
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    start = processor.tokenizer.bos_token
    # Set as attributes, because processors ignore some of these keys as arguments.
    processor = copy.deepcopy(processor)
    vars(processor.image_processor).update(request.get("mm_processor_kwargs", {}))
    inputs = processor(
        text=prompt,
        images=[picture.convert("RGB") for picture in pictures] or None,
        add_special_tokens=not (start and prompt.startswith(start)),
        return_tensors="pt",
    )
    return prompt, dict(inputs)


def expect(case: Json) -> Json:
    model, processor = load(case["model"])
    prompt, inputs = prepare(processor, case["request"])
    output = model.generate(
        **inputs,
        max_new_tokens=case["request"]["max_tokens"],
        do_sample=False,
        repetition_penalty=1.0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    prompt_ids = inputs["input_ids"][0].tolist()
    ids = output.sequences[0, len(prompt_ids) :].tolist()
    steps = []
    for token, logits in zip(ids, output.logits, strict=True):
        best = logits[0].log_softmax(-1).topk(5)
        top = [[index, round(value, 6)] for index, value in zip(best[1].tolist(), best[0].tolist(), strict=True)]
        steps.append({"id": token, "logprob": top[0][1], "top": top})
    stopped = ids[-1] in torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
    return {
        "prompt": prompt,
        "prompt_tokens": len(prompt_ids),
        "prompt_ids": prompt_ids,
        "text": processor.decode(ids[:-1] if stopped else ids, skip_special_tokens=True),
        "finish_reason": "stop" if stopped else "length",
        "steps": steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    suite: Path = parser.parse_args().suite
    cases = [json.loads(line) for line in suite.read_text(encoding="utf-8").splitlines()]
    lines = [json.dumps(case | {"expect": expect(case)}, separators=(",", ":")) + "\n" for case in cases]
    suite.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
