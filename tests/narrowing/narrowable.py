"""Tiny models for the width and depth patterns."""

import torch
import transformers as hf
from torch import nn

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
TRANSFORMERS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(n_embd=16, n_layer=3, n_head=2, vocab_size=40, eos_token_id=2, bos_token_id=2)
    ),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=1)),
    "phi3": lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**TEXT)),
    "qwen2": lambda: hf.Qwen2ForCausalLM(hf.Qwen2Config(**TEXT, num_key_value_heads=2)),
    "bert": lambda: hf.BertForSequenceClassification(hf.BertConfig(**TEXT)),
    "distilbert": lambda: hf.DistilBertForSequenceClassification(
        hf.DistilBertConfig(dim=16, hidden_dim=24, n_layers=3, n_heads=2, vocab_size=40)
    ),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**SIZES, image_size=16, patch_size=8)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(
            vocab_size=40, d_model=16, d_kv=8, d_ff=24, num_layers=3, num_heads=2, feed_forward_proj="gated-gelu"
        )
    ),
}


def transformer(name):
    return TRANSFORMERS[name]().eval()


def inputs_for(name):
    if name == "vit":
        return {"pixel_values": torch.randn(2, 3, 16, 16)}
    tokens = torch.randint(3, 40, (2, 7))
    return {"input_ids": tokens} | ({"decoder_input_ids": tokens[:, :5]} if name == "t5" else {})


class Net(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)
        self.eval()

    def forward(self, inputs):
        return self.run(self, inputs)
