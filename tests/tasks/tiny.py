"""Tiny transformers models, saved with their tokenizer or image processor as real ones are."""

import random

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{number}" for number in range(40)] + ["good", "bad", "café", ",", ";", '"']
SPECIAL = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT_SIZES = SIZES | {"vocab_size": 51, "max_position_embeddings": 64, "initializer_range": 0.5}
CLASSES = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}


def tokenizer(*, wrapped, **options):
    words = Tokenizer(models.WordLevel({word: id for id, word in enumerate([*SPECIAL.values(), *WORDS])}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if wrapped:
        words.post_processor = processors.TemplateProcessing(
            single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
        )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **SPECIAL, **options)


def make(kind):
    if kind == "causal":
        config = transformers.LlamaConfig(**TEXT_SIZES, bos_token_id=2, eos_token_id=3)
        return transformers.LlamaForCausalLM(config), tokenizer(wrapped=False)
    if kind == "seq2seq":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(vocab_size=51, decoder_start_token_id=0, eos_token_id=3, **sizes)
        return transformers.T5ForConditionalGeneration(config), tokenizer(wrapped=True)
    if kind in ("vision", "vision encoder"):
        config = transformers.ViTConfig(**SIZES, **CLASSES, image_size=8, patch_size=4, initializer_range=0.5)
        module = (transformers.ViTForImageClassification if kind == "vision" else transformers.ViTModel)(config)
        return module, transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    head = {"masked": "ForMaskedLM", "classifier": "ForSequenceClassification", "encoder": "Model"}.get(kind, kind)
    module = getattr(transformers, f"Bert{head}")(transformers.BertConfig(**TEXT_SIZES, **CLASSES))
    return module, tokenizer(wrapped=True)


def saved(kind, folder):
    module, processor = make(kind)
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    return module.eval(), processor


def sentences(count, seed=0, lengths=(4, 9)):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS[:43], k=draw.randint(*lengths))) for _ in range(count)]
