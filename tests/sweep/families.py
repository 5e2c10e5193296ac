"""Tiny models of many transformers families, with the settings that make their blocks differ."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as hf

# Widths are 32 and 96, so that all layers have groups of one size in int4, as those of real models do.
SIZES = {"hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 4, "num_attention_heads": 2}
TOKENS = {"vocab_size": 48, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = SIZES | TOKENS | {"max_position_embeddings": 64}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": 16}
GPT = TOKENS | {"n_embd": 32, "n_layer": 4, "n_head": 2, "n_positions": 64}
# The texts are longer than the window, and so is what `generate` keeps.
WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
EXPERTS = {"num_experts_per_tok": 2}
T5 = TOKENS | {"d_model": 32, "d_kv": 16, "d_ff": 96, "num_layers": 4, "num_heads": 2, "decoder_start_token_id": 0}
BART = TOKENS | {"d_model": 32, "decoder_start_token_id": 1, "forced_eos_token_id": None}
BART |= {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in (("layers", 3), ("ffn_dim", 96))}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
VIT = SIZES | {"image_size": 32, "patch_size": 8}
GEMMA4 = DECODER | {"sliding_window": 4, "global_head_dim": 32, "vocab_size_per_layer_input": 48}
GEMMA4 |= {"num_hidden_layers": 6, "layer_types": (["sliding_attention"] * 2 + ["full_attention"]) * 2}


def text():
    return {"input_ids": torch.randint(3, 47, (6, 12)), "attention_mask": torch.ones(6, 12, dtype=torch.long)}


def pictures():
    return {"pixel_values": torch.randn(6, 3, 32, 32)}


def answers():
    return {"decoder_input_ids": torch.randint(3, 47, (6, 7))}


def pairs():
    return text() | answers()


@dataclass(frozen=True)
class Family:
    auto: str  # the name of its Auto class
    model_type: str
    settings: dict
    inputs: Callable = text

    def build(self):
        config = hf.AutoConfig.for_model(self.model_type, **self.settings)
        module = getattr(hf, self.auto).from_config(config).eval()
        # As it is initialised, a block may do next to nothing, and then no fault in it would show.
        with torch.no_grad():
            for parameter in (each for each in module.parameters() if each.requires_grad):
                parameter += torch.randn_like(parameter) * (parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.2)
        return module


def classifier(model_type, settings=TEXT, **more):
    return Family("AutoModelForSequenceClassification", model_type, settings | more)


def causal(model_type, settings=DECODER, **more):
    return Family("AutoModelForCausalLM", model_type, settings | more)


def translator(model_type, settings, **more):
    return Family("AutoModelForSeq2SeqLM", model_type, settings | more, pairs)


def vision(model_type, **settings):
    return Family("AutoModelForImageClassification", model_type, settings, pictures)


FAMILIES = {
    "bert": classifier("bert"),
    "distilbert": classifier("distilbert", TOKENS, dim=32, hidden_dim=64, n_layers=4, n_heads=2),
    "roberta": Family("AutoModelForMaskedLM", "roberta", TEXT),
    "mpnet": Family("AutoModel", "mpnet", TEXT),
    "deberta": classifier("deberta-v2", pooler_hidden_size=32, relative_attention=True, pos_att_type=["c2p", "p2c"]),
    "modernbert": classifier("modernbert", local_attention=4, cls_token_id=1, sep_token_id=2),
    "albert": classifier("albert", embedding_size=32),
    "gpt2": causal("gpt2", GPT),
    "gpt2-scaled": causal("gpt2", GPT, scale_attn_by_inverse_layer_idx=True),
    "gpt-neo": causal(
        "gpt_neo",
        TOKENS | {"hidden_size": 32, "num_layers": 4, "num_heads": 2, "max_position_embeddings": 64},
        attention_types=[[["global", "local"], 2]],
        window_size=4,
    ),
    "gpt-neox": causal("gpt_neox", TEXT),
    "opt": causal("opt", TEXT, ffn_dim=64, word_embed_proj_dim=32),
    "bloom": causal("bloom", TOKENS, hidden_size=32, n_layer=4, n_head=2),
    "llama": causal("llama"),
    "mistral": causal("mistral", sliding_window=4),
    "phi3": causal("phi3"),
    "qwen2": causal("qwen2", **WINDOWS, use_sliding_window=True),
    "gemma3": causal("gemma3_text", **WINDOWS),
    "gemma4": causal("gemma4_text", GEMMA4, hidden_size_per_layer_input=32),
    "gemma4-shared": causal("gemma4_text", GEMMA4, hidden_size_per_layer_input=0, num_kv_shared_layers=2),
    "diffllama": causal("diffllama", num_key_value_heads=2),
    "mixtral": causal("mixtral", **EXPERTS, num_local_experts=4),
    "qwen3-moe": causal("qwen3_moe", **EXPERTS, num_experts=4, moe_intermediate_size=32, mlp_only_layers=[1]),
    "llama4": causal(
        "llama4_text", num_local_experts=2, intermediate_size_mlp=64, moe_layers=[0, 2, 3], attention_chunk_size=4
    ),
    "rwkv": causal("rwkv", TOKENS, hidden_size=32, num_hidden_layers=4, intermediate_size=96),
    "mamba": causal("mamba", TOKENS, hidden_size=32, num_hidden_layers=4, state_size=4, expand=3),
    "t5": translator("t5", T5, num_decoder_layers=3),
    "bart": translator("bart", BART, max_position_embeddings=64),
    "marian": translator("marian", BART, max_position_embeddings=64),
    "m2m100": translator("m2m_100", BART, encoder_ffn_dim=64, max_position_embeddings=64),
    "whisper": Family(
        "AutoModelForSpeechSeq2Seq",
        "whisper",
        BART | {"num_mel_bins": 32, "max_source_positions": 10, "begin_suppress_tokens": []},
        lambda: {"input_features": torch.randn(6, 32, 20)} | answers(),
    ),
    "wav2vec2": Family(
        "AutoModelForCTC",
        "wav2vec2",
        SIZES
        | TOKENS
        | {"conv_dim": [32, 32], "conv_stride": [4, 2], "conv_kernel": [8, 4]}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(6, 200)},
    ),
    "resnet": vision("resnet", embedding_size=16, hidden_sizes=[32, 64], depths=[3, 4]),
    "mobilenet": vision("mobilenet_v2", image_size=32, depth_multiplier=0.25, finegrained_output=False),
    "convnext": vision("convnext", num_stages=2, hidden_sizes=[32, 64], depths=[2, 3]),
    "vit": vision("vit", **VIT),
    "dinov2": vision("dinov2", **VIT, mlp_ratio=3),
    "swin": vision("swin", image_size=32, patch_size=2, embed_dim=32, depths=[2, 4], num_heads=[2, 2], window_size=4),
    "clip": Family("AutoModel", "clip", {"text_config": TEXT, "vision_config": VIT}, lambda: text() | pictures()),
}
