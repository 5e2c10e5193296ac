"""A tokenizer as the settings of a GGUF file.

llama.cpp has its own code for each way of splitting a text, and the file only names one. A wrong name would give wrong
tokens with no error, so the name is found from the tokenizer's own rules, and other rules are declined.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import Error, listed
from .settings import Value

_NORMAL, _UNKNOWN, _CONTROL, _ADDED, _UNUSED, _BYTE = range(1, 7)  # GGUF's types of token
_SPACE = "▁"
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = _ENDINGS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_CASED_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+ENDING|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*ENDING|"
    r"DIGITS| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
#: llama.cpp's names, by the patterns that split a text in turn, and by whether a known word is taken without merging.
_PRE_TOKENIZERS = {
    ((_GPT_2,), False): "gpt-2",
    ((_DIGIT, _GPT_2), False): "smollm",
    ((_WORDS.replace("DIGITS", _DIGIT),), False): "qwen2",
    ((_WORDS.replace("DIGITS", _THREE_DIGITS),), True): "llama-bpe",
    ((_WORDS.replace("DIGITS", _THREE_DIGITS),), False): "dbrx",
    ((_CASED_WORDS.replace("ENDING", "").replace("DIGITS", _DIGIT),), True): "tekken",
    ((_CASED_WORDS.replace("ENDING", f"{_ENDINGS}?").replace("DIGITS", _THREE_DIGITS),), False): "gpt-4o",
}
#: llama.cpp stops at these whatever the file says.
_KNOWN_STOPS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
)
_STOP_KEYS = ("eos", "eot", "eom")
_MAX_MISSING_MERGES = 0.02


@dataclass
class Vocabulary:
    #: By their whole keys.
    values: dict[str, Value] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, **values: Value) -> None:
        self.values |= {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def vocabulary_of(tokenizer: Any, rows: int, stops: list[int]) -> Vocabulary:
    """For a model with so many embeddings, which stops writing at these tokens."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"its {type(tokenizer).__name__} does not show its rules, as one with a tokenizer.json does")
    rules, found = json.loads(tokenizer.backend_tokenizer.to_str()), Vocabulary()
    merging = rules["model"]
    if merging["type"] != "BPE":
        raise Error(f"its tokenizer is of the {merging['type']} kind, and only BPE is written")
    for name in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if merging.get(name):
            raise Error(f"llama.cpp has no match for its tokenizer's {name}")
    tokens, types = _tokens(rules, rows, tokenizer.unk_token_id)
    if any(step["type"] == "ByteLevel" for step in _steps(rules["pre_tokenizer"])):
        _add_byte_level(found, rules)
    else:
        _add_sentencepiece(found, rules, tokens, types)
    found.add(tokens=tokens, token_type=types)
    _add_marks(found, tokenizer, tokens, stops)
    _add_stripping(found, rules["added_tokens"], tokens)
    templates = tokenizer.chat_template
    if template := templates.get("default") if isinstance(templates, Mapping) else templates:
        found.values["tokenizer.chat_template"] = template
    return found


def _steps(rule: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    if rule and rule["type"] == "Sequence":
        return [step for each in rule.get("normalizers") or rule.get("pretokenizers") or () for step in _steps(each)]
    return [rule] if rule else []


def _unmatched(what: str, rule: object) -> Error:
    return Error(f"llama.cpp has no match for its tokenizer's {what}, {json.dumps(rule, ensure_ascii=False):.300}")


def _tokens(rules: Mapping[str, Any], rows: int, unknown: int | None) -> tuple[list[str], list[int]]:
    """One for each embedding. Models often have more of those than tokens."""
    tokens, types = [f"[PAD{place}]" for place in range(rows)], [_UNUSED] * rows
    for text, place in rules["model"]["vocab"].items():
        if place >= rows:
            raise Error(f"its tokenizer has more tokens than its {rows:,} embeddings, so it is another model's")
        tokens[place], types[place] = text, _NORMAL
    for each in rules["added_tokens"]:
        if (place := each["id"]) < rows:  # Gemma 3's token for a picture has no embedding
            tokens[place] = each["content"]
            types[place] = (
                _UNKNOWN if place == unknown and each["content"] == "<unk>" else _CONTROL if each["special"] else _ADDED
            )
    if len(set(tokens)) < rows:  # llama.cpp would abort
        raise Error("its tokenizer has two tokens with one text")
    return tokens, types


def _add_byte_level(found: Vocabulary, rules: Mapping[str, Any]) -> None:
    patterns = []
    for step in _steps(rules["pre_tokenizer"]):
        # Keeping only what matches is the same as splitting there, since these patterns match every character.
        splits = (step.get("behavior"), step.get("invert")) in (("Isolated", False), ("Removed", True))
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            patterns += [_GPT_2] if step.get("use_regex", True) else []
        elif step["type"] == "Digits" and step["individual_digits"]:
            patterns.append(_DIGIT)
        elif step["type"] == "Split" and splits and "Regex" in step["pattern"]:
            patterns.append(step["pattern"]["Regex"])
        else:
            raise _unmatched("pre-tokenizer", step)
    takes_words = bool(rules["model"].get("ignore_merges"))
    if not (name := _PRE_TOKENIZERS.get((tuple(patterns), takes_words))):
        raise _unmatched(f"pre-tokenizer{' with ignore_merges' if takes_words else ''}", patterns)
    for step in _steps(rules["normalizer"]):
        if step["type"] != "NFC":  # which llama.cpp leaves out. Nearly all text is in that form already
            raise _unmatched("normalizer", step)
    if not rules["model"]["merges"]:
        raise Error("its tokenizer has no merges, which llama.cpp needs")
    found.add(model="gpt2", pre=name, merges=[" ".join(pair) for pair in rules["model"]["merges"]])
    found.add(add_space_prefix=False, clean_spaces=False)


def _add_sentencepiece(found: Vocabulary, rules: Mapping[str, Any], tokens: list[str], types: list[int]) -> None:
    """llama.cpp joins any two neighbours that make a token, the best score first. The merges give those scores."""
    adds_space = marks_spaces = False
    for step in (*_steps(rules["normalizer"]), *_steps(rules["pre_tokenizer"])):
        at_spaces = step.get("pattern") == {"String": " "}
        if step["type"] == "Metaspace" and step["replacement"] == _SPACE and not step["split"]:
            marks_spaces, adds_space = True, adds_space or step["prepend_scheme"] != "never"
        elif step["type"] == "Prepend" and step["prepend"] == _SPACE:
            adds_space = True
        elif step["type"] == "Replace" and at_spaces and step["content"] == _SPACE:
            marks_spaces = True
        elif not (step["type"] == "Split" and at_spaces and marks_spaces):  # Gemma's, which finds no space left
            raise _unmatched("rule", step)
    if not marks_spaces:
        raise Error("its tokenizer is neither byte-level nor like SentencePiece's")
    for place, text in enumerate(tokens):
        if _BYTE_TOKEN.fullmatch(text):
            types[place] = _BYTE
        elif types[place] == _ADDED and text and not text.strip(_SPACE):  # Gemma's runs of spaces
            types[place] = _NORMAL
    spelt = {text for text in tokens if len(text) == 1 and text.isascii()}
    spelt_bytes = {f"<0x{ord(text):02X}>" for text in spelt} | {text for text in tokens if _BYTE_TOKEN.fullmatch(text)}
    if not rules["model"].get("byte_fallback") or len(spelt_bytes) < 256:  # llama.cpp would abort at a rare character
        raise Error("its tokenizer has no byte_fallback, which llama.cpp needs")
    merges = list(map(tuple, rules["model"]["merges"]))
    _check_merges(set(merges), {text for text, kind in zip(tokens, types, strict=True) if kind == _NORMAL})
    scores = {left + right: -float(rank) for rank, (left, right) in reversed(list(enumerate(merges)))}
    found.add(model="llama", pre="default", add_space_prefix=adds_space)
    found.add(scores=[scores.get(text, -float(len(merges))) for text in tokens])


def _check_merges(merges: set[tuple[str, ...]], words: set[str]) -> None:
    """Merges that come from SentencePiece list every way to make a token. Those of another trainer list only one."""
    pairs = [
        (word[:at], word[at:])
        for word in words
        for at in range(1, len(word))
        if word[:at] in words and word[at:] in words
    ]
    if sum(pair not in merges for pair in pairs) > _MAX_MISSING_MERGES * len(pairs):
        raise Error("its tokenizer's merges are not those of SentencePiece, so llama.cpp would split words otherwise")


def _add_marks(found: Vocabulary, tokenizer: Any, tokens: list[str], stops: list[int]) -> None:
    """The tokens that begin, end and pad a text."""
    plain, whole = (tokenizer("a", add_special_tokens=each)["input_ids"] for each in (False, True))
    start = next(at for at in range(len(whole) + 1) if whole[at : at + len(plain)] == plain)
    before, after = whole[:start], whole[start + len(plain) :]
    if len(before) > 1 or after not in ([], [tokenizer.eos_token_id]):
        raise _unmatched("tokens around a text", tokenizer.convert_ids_to_tokens(before + after))
    found.add(add_bos_token=bool(before), add_eos_token=bool(after))
    # The chat template writes the tokenizer's own, so that comes first.
    ends = [
        each for each in dict.fromkeys([tokenizer.eos_token_id, *stops]) if each is not None and 0 <= each < len(tokens)
    ]
    if not ends:  # llama.cpp would take a token of its own choice
        raise Error("neither its tokenizer nor its generation config has an eos token")
    ends[1:] = sorted(ends[1:], key=lambda each: tokens[each] in _KNOWN_STOPS)
    marks, padding = dict(zip(_STOP_KEYS, ends, strict=False)), tokenizer.pad_token_id
    marks["bos"] = before[0] if before else ends[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    marks |= {"unknown": tokenizer.unk_token_id, "padding": ends[0] if padding is None else padding}
    found.add(**{f"{name}_token_id": each for name, each in marks.items() if each is not None and each < len(tokens)})
    found.add(eos_token_ids=ends)  # which Ollama reads
    if lost := [tokens[each] for each in ends[len(_STOP_KEYS) :] if tokens[each] not in _KNOWN_STOPS]:
        found.warnings.append(f"A GGUF file names three stop tokens, so llama.cpp will not stop at {listed(lost)}.")


def _add_stripping(found: Vocabulary, added: list[Mapping[str, Any]], tokens: list[str]) -> None:
    """Some tokens swallow the spaces beside them. llama.cpp does so only in a file that is named Phi-3."""
    right, left = ([each["content"] for each in added if each[side]] for side in ("rstrip", "lstrip"))
    if "<|end|>" in right and {"</s>", "<unk>", "<s>", "<|endoftext|>"} <= set(tokens):
        found.values["general.name"], right = "Phi-3", []
    if stripping := list(dict.fromkeys(right + left)):
        found.warnings.append(f"llama.cpp keeps the spaces beside {listed(stripping)}, which transformers drops.")
