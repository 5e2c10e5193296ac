"""Checkpoints in Llama's architecture, with random weights, that are written without being held in memory."""

import json
import zlib
from pathlib import Path

import torch

from sparsewidgets.checkpoints.safetensors_file import writing
from sparsewidgets.checkpoints.stored_tensor import Entry

# The hidden size, that of the feed-forward layers, and the number of blocks.
SIZES = {"tiny": (128, 256, 2), "100M": (768, 2048, 8), "1.2B": (2048, 5632, 21), "7B": (4096, 11008, 32)}
VOCABULARY = 32_000
_POOL, _SLAB = 2**24, 2**21


def shapes(size: str) -> dict[str, tuple[int, ...]]:
    hidden, wide, blocks = SIZES[size]
    block: dict[str, tuple[int, ...]] = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"}
    block |= {"mlp.gate_proj": (wide, hidden), "mlp.up_proj": (wide, hidden), "mlp.down_proj": (hidden, wide)}
    block |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    found = {f"model.layers.{number}.{name}": shape for number in range(blocks) for name, shape in block.items()}
    found = {
        "model.embed_tokens": (VOCABULARY, hidden),
        **found,
        "model.norm": (hidden,),
        "lm_head": (VOCABULARY, hidden),
    }
    return {f"{name}.weight": shape for name, shape in found.items()}


def llama(size: str, parent: Path) -> Path:
    """In bfloat16. As in trained models, each layer, row and column has a scale of its own."""
    folder = parent / f"llama-{size}"
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    # Drawing every weight anew would take minutes, so slabs are cut from one pool, at random places.
    pool = torch.randn(_POOL + _SLAB, generator=torch.Generator().manual_seed(0))
    entries = {name: Entry(torch.bfloat16, shape) for name, shape in shapes(size).items()}
    with writing(folder / "model.safetensors", entries, {"format": "pt"}) as append:
        for name, entry in entries.items():
            if len(entry.shape) == 1:
                append(name, torch.ones(entry.shape, dtype=entry.dtype))
                continue
            random = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            scale, rows, columns = ((torch.randn(count, generator=random) * 0.2).exp() for count in (1, *entry.shape))
            for own in (0.02 * scale * rows).split(_SLAB // len(columns)):
                start = int(torch.randint(_POOL, (), generator=random))
                slab = pool[start : start + len(own) * len(columns)].view(len(own), -1)
                append(name, (slab * own[:, None]).mul_(columns).bfloat16())
    hidden, wide, blocks = SIZES[size]
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "dtype": "bfloat16",
        "vocab_size": VOCABULARY,
    }
    sizes = {"hidden_size": hidden, "intermediate_size": wide, "num_hidden_layers": blocks}
    (folder / "config.json").write_text(json.dumps(config | sizes | {"num_attention_heads": hidden // 128}))
    return folder
