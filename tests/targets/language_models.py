"""Tiny language models of each family that GGUF takes, with tokenizers of both kinds."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

TEXTS = [
    "Hello, world! It's 2024, and we've 1234567 reasons.",
    "  two spaces,   three,\ttab\n\nand lines \r\n ",
    "def f(x):\n    return x**2 + 0x1F  # done\n",
    "Ünïcödé, 日本語のテキスト, русский, 🦙 and नमस्ते",
]
CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
VOCABULARY = 384
_SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 3, "num_attention_heads": 4}
_SIZES |= {"num_key_value_heads": 2, "vocab_size": VOCABULARY, "max_position_embeddings": 128, "pad_token_id": 0}
_GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "gemma": {"head_dim": 32},
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA | {"num_hidden_layers": 6},
    "phi3": {},
}


def byte_level(pre_tokenizer=None, **options):
    rules = Tokenizer(models.BPE(**options))
    digits = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    rules.pre_tokenizer, rules.decoder = pre_tokenizer or pre_tokenizers.Sequence(digits), decoders.ByteLevel()
    special, alphabet = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    rules.train_from_iterator(TEXTS, trainer)
    return transformers.TokenizersBackend(tokenizer_object=rules, eos_token="<|im_end|>", chat_template=CHAT)


def sentencepiece(kind=transformers.LlamaTokenizer, **options):
    words = ["▁", *"abcdefghilnorstw,.H", "▁▁", "▁t", "▁a", "re", "ll", "nd", "an", "▁an", "and", "▁and", "he", "▁the"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    merges = [(w[:at], w[at:]) for w in words for at in range(1, len(w)) if w[:at] in words and w[at:] in words]
    return kind({text: place for place, text in enumerate(tokens)}, merges, add_bos_token=True, **options)


def saved(folder, family="llama", tokenizer=None, dtype=torch.float32, **options):
    """A folder with the model and its tokenizer. Norms and biases are random too, so that a mix-up shows."""
    torch.manual_seed(0)
    tokenizer = tokenizer or (sentencepiece() if family in ("mistral", "phi3") else byte_level())
    marks = {"bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **_SIZES | marks | FAMILIES.get(family, {}) | options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for each in model.parameters():
            each.add_(torch.randn_like(each) * (0.2 if each.ndim == 1 else 0.08))
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tokens(rows=8, length=40):
    return torch.randint(3, 300, (rows, length), generator=torch.Generator().manual_seed(1))
