"""The families of models that llama.cpp has code for, and the tensors that this code reads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...checkpoints.transformers_adapter.narrowed import is_stock, stock_class
from ...checkpoints.transformers_adapter.saving import is_hugging_face
from ...model.model import Model

EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_IN_BLOCK = re.compile(r"model\.layers\.(\d+)\.(.+)\.(weight|bias)")
_OUTSIDE_BLOCKS = {EMBEDDINGS: "token_embd.weight", "model.norm.weight": "output_norm.weight", HEAD: "output.weight"}

_COMMON = {
    "input_layernorm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.down_proj": "ffn_down",
}
_LLAMA = _COMMON | {f"self_attn.{each}_proj": f"attn_{each}" for each in "qkv"}
_LLAMA |= {"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up"}
_HEAD_NORMS = {"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}
_GEMMA_2 = _LLAMA | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_PHI_3 = _COMMON | {"self_attn.qkv_proj": "attn_qkv", "mlp.gate_up_proj": "ffn_up"}
_QKV = ("attn_q", "attn_k", "attn_v")


@dataclass(frozen=True, eq=False)
class Family:
    #: llama.cpp's name for it.
    architecture: str
    #: The file's name for each module of a block.
    parts: dict[str, str]
    biases: tuple[str, ...] = ()  # the parts that may have one
    rope_types: tuple[str, ...] = ()  # besides those that every family takes
    #: Every so many blocks, one sees the whole text. None where llama.cpp has no sliding window for the family.
    window_period: int | None = None
    may_have_own_head: bool = True
    #: Whether its heads must together be as wide as the model.
    heads_fill_width: bool = False
    #: Whether its blocks compute what Llama's do, so that they may differ in size in a file of the `UNEVEN` kind.
    is_like_llama: bool = False

    @property
    def is_gemma(self) -> bool:
        return self.architecture.startswith("gemma")

    def keeps_heads(self, layers: Iterable[str]) -> bool:
        """Whether removed heads are put back as zeros. Ollama takes a query bias only if it is as wide as the model."""
        return self.heads_fill_width or any(name.endswith("q_proj.bias") for name in layers)

    def name_in_file(self, name: str, block: int | None = None) -> str | None:
        """Of a parameter, whose block has this place in the file. None if llama.cpp would not read it."""
        if not (match := _IN_BLOCK.fullmatch(name)):
            return _OUTSIDE_BLOCKS.get(name) if name != HEAD or self.may_have_own_head else None
        part = self.parts.get(match[2])
        return f"blk.{block}.{part}.{match[3]}" if part and (match[3] == "weight" or part in self.biases) else None


#: llama.cpp's code for Llama gives all blocks the first one's sizes. Its code for this architecture is otherwise equal.
UNEVEN = "deci"

_LLAMAS = Family(
    "llama", _LLAMA, (*_QKV, "attn_output", "ffn_gate", "ffn_up", "ffn_down"), ("llama3",), is_like_llama=True
)
FAMILIES = {
    "LlamaForCausalLM": _LLAMAS,
    "MistralForCausalLM": _LLAMAS,
    "Qwen2ForCausalLM": Family("qwen2", _LLAMA, _QKV, heads_fill_width=True, is_like_llama=True),
    "Qwen3ForCausalLM": Family("qwen3", _LLAMA | _HEAD_NORMS),
    "GemmaForCausalLM": Family("gemma", _LLAMA, may_have_own_head=False),
    "Gemma2ForCausalLM": Family("gemma2", _GEMMA_2, window_period=2, may_have_own_head=False),
    "Gemma3ForCausalLM": Family("gemma3", _GEMMA_2 | _HEAD_NORMS, window_period=6),
    "Phi3ForCausalLM": Family("phi3", _PHI_3, rope_types=("longrope",), heads_fill_width=True),
}


def family_of(model: Model) -> Family | None:
    """A class with code of its own may compute anything, whatever its name is."""
    is_known = is_hugging_face(model) and is_stock(model.module)
    return FAMILIES.get(stock_class(model.module).__name__) if is_known else None


def config_of(model: Model) -> Any:
    module: Any = model.module
    return module.config


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def block_of(name: str) -> int | None:
    return int(match[1]) if (match := _IN_BLOCK.fullmatch(name)) else None


def blocks_among(names: Iterable[str]) -> list[int]:
    """The places of the blocks that have parameters. A removed one may have left a gap."""
    return sorted({block for block in map(block_of, names) if block is not None})
