"""Makes the LoRA adapters in tests/fixtures/adapters with PEFT, for two of the tiny checkpoints.

Afterwards, run expect.py on tests/fixtures/cases/adapters.jsonl.
"""

import json
from typing import Any

import peft
import torch
from expect import FIXTURES, load

SETTINGS: dict[str, dict[str, Any]] = {
    # Its embedding and its head are one tensor.
    "qwen2": {
        "target_modules": ["q_proj", "v_proj", "up_proj", "down_proj", "embed_tokens", "lm_head"],
        "use_rslora": True,
        "rank_pattern": {"v_proj": 3},
        "alpha_pattern": {r"layers\.1\.mlp\.(up|down)_proj": 9},
    },
    # Its projector is read by columns.
    "mllama": {
        "target_modules": ["k_proj", "fc1", "gate_proj", "multi_modal_projector", "patch_embedding"],
        "modules_to_save": ["layernorm_post"],
    },
}


def main() -> None:
    torch.manual_seed(1)
    for name, settings in SETTINGS.items():
        model = peft.get_peft_model(load(f"models/{name}")[0], peft.LoraConfig(r=2, lora_alpha=4, **settings))
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.04 * torch.randn_like(parameter)
        folder = FIXTURES / "adapters" / name
        model.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").unlink()
        file = folder / "adapter_config.json"
        config = json.loads(file.read_text(encoding="utf-8")) | {"base_model_name_or_path": f"../../models/{name}"}
        file.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
