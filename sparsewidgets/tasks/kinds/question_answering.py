"""Extractive question answering, which marks the answer to a question in its context."""

import re
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch, forward, tensors_in
from ..encoding import Encoded, Encoder
from ..metrics import Metric, Objective
from ..reading import Contents, Example, Layout
from .base import Budget, Case, Changes, MarkedText, Span, TaskKind, changed_cases, has_labels
from .compound import Compound, RunsParts, Split, encoded, split_by, with_offsets
from .imitating import with_dense_answers

# As in the pipeline of transformers 4, which is how these models are run.
_QUESTION_TOKENS, _OVERLAP_TOKENS, _ANSWER_TOKENS, _SPANS = 64, 128, 15, 12
_MAX_WINDOWS = 32
_ANSWER_WORDS = 2 * _ANSWER_TOKENS
_SHOWN_LETTERS = 80  # on either side of an answer
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)

# A row has the F1 against the true answers, the answer's start and end in the context, and numbers for its words.
_F1, _PLACE, _WORDS = 0, slice(1, 3), slice(3, None)
_NO_ANSWER, _NOT_FINITE = (0, 0), (-1, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Window(Example):
    """A stretch of the context, whose tokens begin at `first` among the inputs."""

    first: int
    words: list[tuple[int, int]]  # for each token, where its whole word begins and ends in the context


def _words(answer: str) -> list[int]:
    """SQuAD compares words without case, punctuation and articles."""
    plain = re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION))
    return [zlib.crc32(word.encode("utf-8", "replace")) + 1 for word in plain.split()]


def _overlap(found: Sequence[float], wanted: Sequence[float]) -> float:
    shared = (Counter(found) & Counter(wanted)).total()
    return 2 * shared / (len(found) + len(wanted)) if found or wanted else 1.0


def _overlap_with_dense(rows: Tensor, dense: Tensor) -> Tensor:
    pairs = zip(rows[:, _WORDS], dense[:, _WORDS], strict=True)
    found = rows.new_tensor([_overlap(ours[ours > 0].tolist(), theirs[theirs > 0].tolist()) for ours, theirs in pairs])
    return found * (rows[:, _PLACE] >= 0).all(1)


def _same_answer(rows: Tensor, dense: Tensor) -> Tensor:
    return (rows[:, _WORDS] == dense[:, _WORDS]).all(1)


_ANSWER_F1 = Objective(
    Metric("Answer F1", True, True, "How well the words of each answer match those of a true one."),
    lambda rows, dense: rows[:, _F1],
    same=_same_answer,
    unit="questions",
)
_AGREEMENT = Objective(
    Metric("Answer F1 against dense", True, True, "How well the words of each answer match the dense model's."),
    _overlap_with_dense,
    same=_same_answer,
    unit="questions",
)


class QuestionAnswering(RunsParts):
    """A long context is read in windows that overlap. The likeliest spans with the same words count as one answer."""

    name = "question-answering"
    layout = Layout(records="answers")
    budget, length = Budget(64, 128, 512), 384
    min_to_halve = 128
    advice = "SQuAD's JSON, or a table of questions and contexts, with or without answers."
    sample_path = "questions.json"

    def __init__(self, *, has_answers: bool = False, may_decline: bool = False) -> None:
        self._has_answers, self._may_decline = has_answers, may_decline

    def recognises(self, purpose: Purpose) -> bool:
        return "ForQuestionAnswering" in purpose.class_name and "Tapas" not in purpose.class_name

    def fitted(self, model: Model, contents: Contents) -> TaskKind:
        """The model may give no answer only where some questions have none, as in SQuAD 2."""
        has_answers = has_labels(contents.rows)
        may_decline = has_answers and not all(_true_answers(row) for row in contents.rows)
        return QuestionAnswering(has_answers=has_answers, may_decline=may_decline)

    def split(self, encoder: Encoder, contents: Contents, test: Contents | None) -> Split:
        for each in filter(None, (contents, test)):
            if lone := next((row for row in each.rows if isinstance(row.input, str)), None):
                raise Error(f"The model takes a question and its context, and {lone.where} is a single text.")
        # A test set may ask about the same contexts.
        key = (lambda row: row.input[1]) if test is None else (lambda row: row.input)
        rows, held_out = split_by(key, contents.rows, test.rows if test else None, encoder.seed, in_runs=True)
        return self._with_answers(encoder, rows), self._questions(encoder, held_out)

    def _with_answers(self, encoder: Encoder, rows: list[Example]) -> Iterator[Encoded]:
        """To calibrate on, the window that has the answer, with its first and last token. Or else the first window."""
        for row in rows:
            windows, place = _windows(encoder, row), _place_of_answer(row)
            targets = [place and _tokens_at(cast(_Window, each.example), *place) for each in windows]
            found = [
                replace(each, target=torch.tensor(target))
                for each, target in zip(windows, targets, strict=True)
                if target
            ]
            yield from (found or windows)[:1]

    def _questions(self, encoder: Encoder, rows: list[Example]) -> Iterator[Encoded]:
        for row in rows:
            if windows := _windows(encoder, row):
                question = Compound(row.input, row.label, row.where, encoder=encoder, parts=windows)
                yield replace(windows[0], example=question)

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        """For each example, the scores of its tokens as the start, and as the end."""
        found = [each for each in tensors_in(forward(module, batch)) if each.is_floating_point()][:2]
        if [each.ndim for each in found] != [2, 2]:
            raise Error("To answer questions, the model must score each token as the start and as the end.")
        return torch.stack(found, 1).float()

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        questions = cast(Sequence[Compound], examples)
        rows = torch.zeros(len(questions), _WORDS.start + _ANSWER_WORDS, dtype=torch.float64, device="cpu")
        for row, question, scores in zip(rows, questions, self.outputs_by_example(module, questions), strict=True):
            start, end = place = self._answer(question, scores)
            words = _words(question.input[1][start:end])[:_ANSWER_WORDS]
            row[_PLACE], row[_WORDS][: len(words)] = row.new_tensor(place), row.new_tensor(words)
            if self._has_answers and place != _NOT_FINITE:
                row[_F1] = max(_overlap(words, _words(each)) for each in _true_answers(question) or [""])
        return rows

    def _answer(self, question: Compound, scores: list[Tensor]) -> tuple[int, int]:
        if not all(each.isfinite().all() for each in scores):
            return _NOT_FINITE
        context, chances, places = question.input[1], defaultdict[str, float](float), {"": _NO_ANSWER}
        no_answer = 1.0
        for part, own in zip(question.parts, scores, strict=True):
            window = cast(_Window, part.example)
            # The first token stands for no answer.
            starts, ends = own[:, [0, *range(window.first, window.first + len(window.words))]].double().softmax(1)
            no_answer = min(no_answer, float(starts[0] * ends[0]))
            spans = (starts[1:, None] * ends[1:]).triu().tril(_ANSWER_TOKENS - 1).flatten()
            best = spans.topk(min(_SPANS, max(1, int(spans.count_nonzero()))))
            for chance, at in zip(best.values.tolist(), best.indices.tolist(), strict=True):
                first, last = divmod(at, len(window.words))
                start, end = window.words[first][0], window.words[last][1]
                places.setdefault(text := context[start:end].lower(), (start, end))
                chances[text] += chance
        if self._may_decline:
            chances[""] = no_answer
        return places[max(chances, key=chances.__getitem__)]

    def objective(self, *, labelled: bool) -> Objective:
        return _ANSWER_F1 if self._has_answers else _AGREEMENT

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        return with_dense_answers(self, model, batches, lambda scores: scores.argmax(2))

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        scores = self.output(module, batch)
        targets = batch[1] if len(batch) > 1 else scores.argmax(2)
        return nn.functional.cross_entropy(scores.flatten(0, 1), targets.flatten())

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        scores = self.objective(labelled=self._has_answers).scores
        right = torch.stack([scores(rows, answers[0]) == 1 for rows in answers])
        changed = torch.stack([~_same_answer(rows, answers[0]) for rows in answers])

        def case(at: int) -> Case:
            example, places = examples[at], [tuple(rows[at, _PLACE].long().tolist()) for rows in answers]
            question, context = example.input
            lines = ["not finite" if start < 0 else context[start:end] or "no answer" for start, end in places]
            label = next(iter(_true_answers(example)), "no answer") if self._has_answers else None
            marked = _marked(context, places, right[:, at].tolist(), _place_of_answer(example))
            return Case(Example(question, where=example.where), lines, right[:, at].tolist(), label, marked=marked)

        return changed_cases(changed, right, case, limit, "answers changed", labelled=self._has_answers)


def _true_answers(row: Example) -> list[str]:
    given = [row.label] if isinstance(row.label, str) else row.label or ()
    return [str(each) for each in given if str(each).strip()]


def _place_of_answer(row: Example) -> tuple[int, int] | None:
    """Where a true answer first stands in the context."""
    found = ((row.input[1].find(each), len(each)) for each in _true_answers(row))
    return next(((start, start + length) for start, length in found if start >= 0), None)


def _tokens_at(window: _Window, start: int, end: int) -> tuple[int, int] | None:
    inside = [at for at, (first, last) in enumerate(window.words, window.first) if first < end and last > start]
    is_whole = window.words[0][0] <= start and end <= window.words[-1][1]
    return (inside[0], inside[-1]) if inside and is_whole else None


def _windows(encoder: Encoder, row: Example) -> list[Encoded]:
    question, context = row.input
    room = min(_QUESTION_TOKENS, encoder.length // 3)
    offsets = with_offsets(encoder, question, add_special_tokens=False, truncation=True)[0]["offset_mapping"]
    question = question[: offsets[room - 1][1]] if len(offsets) > room else question
    overlap = min(_OVERLAP_TOKENS, encoder.length // 3)
    made, inputs = with_offsets(
        encoder, question, context, truncation="only_second", stride=overlap, return_overflowing_tokens=True
    )
    windows = []
    for number, own in enumerate(inputs[:_MAX_WINDOWS]):
        if places := [at for at, part in enumerate(made.sequence_ids(number)) if part == 1]:
            tokens = made.encodings[number]
            words = [tokens.word_to_chars(tokens.token_to_word(at), 1) for at in places]
            windows.append(encoded(_Window(row.input, first=places[0], words=words), own))
    return windows


def _marked(
    context: str, places: Sequence[tuple[int, ...]], right: Sequence[bool], true: tuple[int, int] | None
) -> MarkedText:
    """Only the words around the answers are shown."""
    around = sorted(
        (max(0, start - _SHOWN_LETTERS), min(len(context), end + _SHOWN_LETTERS))
        for start, end in [*places, true or _NO_ANSWER]
        if end > start
    )
    text, shown, shifts = "", 0, []
    for start, end in around or [(0, min(len(context), 2 * _SHOWN_LETTERS))]:
        text += " … " if start > shown else ""
        start = max(start, shown)
        shifts.append((start, len(text) - start))
        text, shown = text + context[start:end], max(shown, end)
    text += " …" if shown < len(context) else ""

    def spans(start: int, end: int, is_right: bool) -> list[Span]:
        shift = next((shift for first, shift in reversed(shifts) if first <= start), 0)
        return [Span(start + shift, end + shift, "", is_right)] if end > start else []

    own = [spans(start, end, is_right) for (start, end), is_right in zip(places, right, strict=True)]
    return MarkedText(text, own, spans(*true, True) if true else None)
