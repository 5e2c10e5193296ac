"""Token classifiers, which mark entities such as names and places in a text."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose, purpose_of
from ...errors import Error, listed
from ...model.model import Model
from ...running.batches import Batch
from ..encoding import Encoded, Encoder
from ..metrics import Metric, Objective, f1
from ..reading import Contents, Example, Layout
from .base import Case, Changes, MarkedText, Span, TaskKind, changed_cases, each_result, has_labels
from .compound import Split, encoded, split_by, with_offsets
from .imitating import dense_outputs
from .language import IGNORED

_UNKNOWN = -1  # the target of a word that has no label. Only a word's first token has a target
_OUTSIDE = "O"
_PREFIX = re.compile(r"([BIESLU])[-_](.+)|([BIESLU])")
_MAX_WORDS = 2**20


class _Tag(NamedTuple):
    prefix: str  # B begins an entity, I goes on with it, E ends it, and S is one alone
    type: str


def _parsed(tag: object) -> _Tag:
    if (text := str(tag).strip()) in (_OUTSIDE, ""):
        return _Tag(_OUTSIDE, "")
    found = _PREFIX.fullmatch(text)
    prefix, type = (found[1] or found[3], found[2] or "entity") if found else ("I", text)
    return _Tag({"L": "E", "U": "S"}.get(prefix, prefix), type)


def _entities(tags: Sequence[_Tag]) -> Iterator[tuple[int, int, str]]:
    """The first word, the end and the type of each, by the rules of the CoNLL evaluation."""
    start, before = 0, _Tag(_OUTSIDE, "")
    for place, tag in enumerate([*tags, before]):
        if tag.prefix not in "IE" or before.prefix not in "BI" or tag.type != before.type:
            if before.prefix != _OUTSIDE:
                yield start, place, before.type
            start = place
        before = tag


class _Scheme:
    """A model's tags. Without one for the words outside, as for parts of speech, each word is an entity."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names, parsed = names, {number: _parsed(name) for number, name in names.items()}
        self.tags_every_word = _OUTSIDE not in names.values()
        self.tags = {number: _Tag("S", name) for number, name in names.items()} if self.tags_every_word else parsed
        self.types = list(dict.fromkeys(tag.type for tag in self.tags.values() if tag.type))
        self._ids = {(tag.prefix, tag.type.casefold()): number for number, tag in self.tags.items()}

    def ids(self, row: Example) -> list[int]:
        """The label in the model's own scheme, which need not be the file's."""
        if len(row.label) != len(row.input):
            raise Error(f"There are {len(row.label):,} tags for the {len(row.input):,} words of {row.where}.")
        tags = [self._tag(each, row) for each in row.label]
        ids = [self._ids.get((_OUTSIDE, ""), 0)] * len(tags)
        for start, end, type in _entities(tags):
            for place in range(start, end):
                wanted = ("S" if end == start + 1 else "") + ("B" if place == start else "E" * (place == end - 1))
                fits = (self._ids.get((prefix, type.casefold())) for prefix in wanted + "IBSE")
                ids[place] = next(number for number in fits if number is not None)
        return ids

    def _tag(self, label: object, row: Example) -> _Tag:
        text = str(label).strip()
        if text.isdecimal() and text not in self.names.values() and int(text) in self.tags:
            return self.tags[int(text)]
        tag = _Tag("S", text) if self.tags_every_word else _parsed(text)
        if tag.type and not any((prefix, tag.type.casefold()) in self._ids for prefix in "BIES"):
            raise Error(
                f"The model does not know the tag {label!r:.60} of {row.where}. Its tags are "
                f"{listed(list(self.names.values()), 9)}. Say which one is meant with sw.Examples(..., classes=)."
            )
        return tag

    def codes(self, ids: Sequence[int], width: int) -> Tensor:
        """At the first word of each entity, a number for its type and its length. Elsewhere 0."""
        found = torch.zeros(width, dtype=torch.int64, device="cpu")
        for start, end, type in _entities([self.tags.get(each, _Tag(_OUTSIDE, "")) for each in ids]):
            found[start] = self.types.index(type) * _MAX_WORDS + end - start
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class _Sentence(Example):
    words: list[tuple[int, int]]  # where each that the model sees begins and ends in the text
    width: int


# A row has the codes of the predicted entities, and then those of the true ones.


def _counts(predicted: Tensor, wanted: Tensor) -> Tensor:
    return torch.stack([(predicted == wanted) & (wanted > 0), predicted > 0, wanted > 0], 2).sum(1)


class Tagger(TaskKind):
    """A word has the tag of its first token."""

    name = "token-classifier"
    layout = Layout(records="words")
    length, output_holds = 512, "classes"
    advice, sample_path = "Sentences, one on each line, or words with their tags, as in CoNLL.", "sentences.conll"

    def __init__(self, names: Mapping[int, str] | None = None, *, has_answers: bool = False) -> None:
        self._scheme, self._has_answers = _Scheme(names or {}), has_answers

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.class_name.endswith("ForTokenClassification")

    def fitted(self, model: Model, contents: Contents) -> TaskKind:
        if not (names := purpose_of(model).label_names):
            raise Error(f"{model.name} does not say which tags it has, as a model from transformers does.")
        return Tagger(names, has_answers=has_labels(contents.rows))

    def split(self, encoder: Encoder, contents: Contents, test: Contents | None) -> Split:
        parts = split_by(
            lambda row: row.input, self._parsed(contents), self._parsed(test) if test else None, encoder.seed
        )
        rows, held_out = (filter(None, (self._sentence(encoder, row) for row in part)) for part in parts)
        return rows, held_out

    def _parsed(self, contents: Contents) -> list[Example]:
        if not has_labels(contents.rows):
            return contents.rows
        return [replace(row, label=self._scheme.ids(row)) for row in contents.rows]

    def _sentence(self, encoder: Encoder, row: Example) -> Encoded | None:
        text = row.input if isinstance(row.input, str) else " ".join(row.input)
        made, (inputs,) = with_offsets(encoder, text, truncation=True)
        if isinstance(row.input, str):
            numbers = dict.fromkeys(each for each in made.word_ids() if each is not None)
            words = [tuple(made.word_to_chars(each)) for each in numbers]
        else:
            ends = itertools.accumulate(len(word) + 1 for word in row.input)
            words = [(end - len(word) - 1, end - 1) for word, end in zip(row.input, ends, strict=True)]
        target, seen = torch.full_like(inputs["input_ids"], IGNORED), []
        for (start, end), tag in zip(words, row.label or itertools.repeat(_UNKNOWN), strict=False):
            # A word may have been cut off, or consist of what the tokenizer drops.
            letters = [at for at in range(start, end) if not text[at].isspace()]
            first = next((token for token in map(made.char_to_token, letters) if token is not None), None)
            if first is not None and target[first] == IGNORED:
                target[first] = tag
                seen.append((letters[0], end))
        sentence = _Sentence(text, row.label, row.where, words=seen, width=encoder.length)
        return encoded(sentence, inputs, target) if seen else None

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        logits = super().output(module, batch)
        if logits.ndim != 3:
            raise Error(f"A token classifier scores each token's tags, and this gave the shape {tuple(logits.shape)}.")
        return logits.float()

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        """The predicted tag of each token, and its target."""
        best, tags = self.output(module, batch).max(2)
        return torch.stack([tags.masked_fill(best.isnan(), _UNKNOWN), batch[1]], 1)

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        width = cast(_Sentence, examples[0]).width
        rows = [
            torch.cat([self._scheme.codes(ids, width) for ids in row[:, row[1] != IGNORED].tolist()])
            for found in each_result(self.observe, module, batches)
            for row in found
        ]
        return torch.stack(rows)

    answer_all = observe_all

    def objective(self, *, labelled: bool) -> Objective:
        if self._has_answers:
            metric = Metric("Entity F1", True, True, "How well whole entities match the true ones, in type and extent.")
        else:
            metric = Metric("Entity F1 against dense", True, True, "How well whole entities match the dense model's.")
        return Objective(
            metric,
            lambda rows, dense: _counts(_predicted(rows), self._wanted(dense)),
            combine=f1,
            same=lambda rows, dense: (_predicted(rows) == _predicted(dense)).all(1),
            by_class=self._by_type,
            class_names=lambda purpose: dict(enumerate(self._scheme.types)),
            unit="texts",
        )

    def _wanted(self, dense: Tensor) -> Tensor:
        return dense.chunk(2, 1)[self._has_answers]

    def _by_type(self, rows: Tensor, dense: Tensor) -> Mapping[int, Tensor]:
        """For each type, the texts that have it."""
        found, wanted = {}, self._wanted(dense)
        for number in (wanted[wanted > 0] // _MAX_WORDS).unique().tolist():
            counts = _counts(*(each * (each // _MAX_WORDS == number) for each in (_predicted(rows), wanted)))
            found[number] = counts[counts[:, 2] > 0]
        return found

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        if not any((batch[1] == _UNKNOWN).any() for batch in batches):
            return batches
        found = zip(batches, dense_outputs(self, model, batches), strict=True)
        return [(batch[0], _filled(batch[1], logits)) for batch, logits in found]

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        logits = self.output(module, batch)
        return nn.functional.cross_entropy(logits.flatten(0, 1), _filled(batch[1], logits).flatten())

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        predicted, wanted = torch.stack([_predicted(rows) for rows in answers]), self._wanted(answers[0])
        right = (predicted == wanted).all(2)

        def case(at: int) -> Case:
            sentence = cast(_Sentence, examples[at])
            label, *spans = (self._spans(sentence, codes, wanted[at]) for codes in (wanted[at], *predicted[:, at]))
            true, *lines = (
                ", ".join(f"{sentence.input[each.start : each.end]} ({each.tag})" for each in own) or "none"
                for own in (label, *spans)
            )
            marked = MarkedText(sentence.input, spans, label if self._has_answers else None)
            return Case(sentence, lines, right[:, at].tolist(), true if self._has_answers else None, marked=marked)

        changed = (predicted != predicted[0]).any(2)
        return changed_cases(changed, right, case, limit, "texts have other entities", labelled=self._has_answers)

    def _spans(self, sentence: _Sentence, codes: Tensor, wanted: Tensor) -> list[Span]:
        spans = []
        for first in codes.nonzero()[:, 0].tolist():
            type, count = divmod(int(codes[first]), _MAX_WORDS)
            start, end = sentence.words[first][0], sentence.words[first + count - 1][1]
            spans.append(Span(start, end, self._scheme.types[type], bool(codes[first] == wanted[first])))
        return spans


def _filled(targets: Tensor, logits: Tensor) -> Tensor:
    return torch.where(targets == _UNKNOWN, logits.argmax(2), targets)


def _predicted(rows: Tensor) -> Tensor:
    return rows.chunk(2, 1)[0]
