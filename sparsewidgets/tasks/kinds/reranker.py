"""Rerankers, which give a query and a passage one score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch
from ..encoding import Encoded, Encoder
from ..metrics import Metric, Objective
from ..reading import Contents, Example, Layout
from .base import Budget, Changes, TaskKind, has_labels, shuffled
from .compound import RunsParts, Split, encoded, split_by
from .imitating import ImitatesDense
from .ranking import (
    NDCG,
    TOP,
    Judged,
    Query,
    changed_hits,
    correlation_of_hits,
    has_pairs,
    has_scores,
    passages_per_query,
    ranked,
    same_top_hit,
    split_queries,
)
from .regression import SPEARMAN, Regression

_MAX_PASSAGES, _MAX_POOL = 100, 1000
_GRADED_PASSAGES, _FOUND_PASSAGES = 2, 3  # with as many for each query, pairs are lists: with scores, and without
_RANK_CORRELATION = Objective(
    Metric("Rank correlation", True, about="How nearly each query's passages keep the dense order: 1 is fully."),
    correlation_of_hits,
    same=same_top_hit,
    unit="queries",
    is_stepwise=True,
)


class _Rivals:
    """Finds the passages that share most words with a query, as the search before a reranker would."""

    def __init__(self, rows: Sequence[Judged]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._pool = list(dict.fromkeys(passage for each in rows for passage in each.grades))[:_MAX_POOL]
        self._words = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True)
        self._matrix = self._words.fit_transform(self._pool) if self._pool else None

    def of(self, query: Judged, count: int) -> list[str]:
        if self._matrix is None or count <= 0:
            return []
        scores = (self._matrix @ self._words.transform([query.text]).T).toarray()[:, 0]
        nearest = (self._pool[at] for at in np.argsort(-scores, kind="stable"))
        return [each for each in nearest if each not in query.grades][:count]


class Reranker(ImitatesDense, RunsParts):
    """Each held-out query ranks its own passages. Where all of those are relevant, those of others join them."""

    name = "reranker"
    layout = Layout(records="pairs")
    budget, length = Budget(64, 64, 256), 512
    min_to_halve = 64
    advice = "A table of queries and passages, with or without their relevance, or SQuAD's JSON."
    sample_path = "questions.csv"

    def __init__(self, *, has_answers: bool = True) -> None:
        self._has_answers = has_answers

    def recognises(self, purpose: Purpose) -> bool:
        return _has_one_score(purpose) and purpose.is_cross_encoder

    def fitted(self, model: Model, contents: Contents) -> TaskKind:
        rows = contents.rows
        if not has_pairs(contents):
            return Regression() if has_labels(rows) else Reranker(has_answers=False)
        if has_scores(rows):
            return Reranker() if passages_per_query(rows) >= _GRADED_PASSAGES else _ScoresPairs()
        return Reranker(has_answers=has_labels(rows) or passages_per_query(rows) < _FOUND_PASSAGES)

    def split(self, encoder: Encoder, contents: Contents, test: Contents | None) -> Split:
        if has_pairs(test or contents):
            rows, held_out = split_queries(contents, test, encoder.seed, by_passage=self._has_answers)
            rows = rows if has_pairs(contents) else shuffled(_each_its_own(contents), encoder.seed)
        else:
            parts = _each_its_own(contents), _each_its_own(test) if test else None
            rows, held_out = split_by(lambda each: each.text, *parts, encoder.seed)
        # Lists without answers may all hold the same passages, so only their queries are kept apart.
        banned = {passage for each in held_out for passage in each.relevant} if self._has_answers else set()
        kept = [each._replace(grades={p: g for p, g in each.grades.items() if p not in banned}) for each in rows]
        return self._pairs(encoder, kept), self._queries(encoder, held_out, (test or contents).name)

    def _pairs(self, encoder: Encoder, rows: list[Judged]) -> Iterator[Encoded]:
        """To calibrate on, each query's best passage and one that is not relevant, and only then its others."""
        rivals, later = _Rivals(rows), []
        for each in rows:
            own = sorted(set(each.grades) - {each.text}, key=lambda passage: (-each.grades[passage], passage))
            wrong = [passage for passage in own if not each.grades[passage]][:1] or rivals.of(each, 1)
            yield from (_pair(encoder, each.text, passage) for passage in own[:1] + wrong)
            later += [(each.text, passage) for passage in own[1:]]
        yield from (_pair(encoder, *pair) for pair in later)

    def _queries(self, encoder: Encoder, rows: list[Judged], name: str) -> Iterator[Encoded]:
        rivals = _Rivals(rows)
        for number, each in enumerate(rows):
            own = [passage for passage in each.grades if passage != each.text]
            if not self._has_answers:
                passages = own[:TOP] if len(own) > 1 else own + rivals.of(each, TOP - len(own))
            elif len(each.relevant) < len(each.grades):
                passages = sorted(own, key=lambda passage: not each.grades[passage])[:_MAX_PASSAGES]
            else:
                passages = own[: TOP // 2] + rivals.of(each, TOP - len(own[: TOP // 2]))
            if len(passages) < 2:
                raise Error(f"There are too few different passages in {name} to rank. Bring at least 15.")
            # Or a model that scores all alike would be right, since the relevant one often comes first.
            passages = shuffled(passages, encoder.seed + number)
            grades = {at: each.grades[own] for at, own in enumerate(passages) if each.grades.get(own)}
            parts = [_pair(encoder, each.text, passage) for passage in passages]
            query = Query(
                each.text, where=each.where, encoder=encoder, parts=parts, grades=grades if self._has_answers else {}
            )
            yield replace(parts[0], example=query)

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        scores = super().output(module, batch).float()
        if scores[0].numel() != 1:
            raise Error(f"A reranker gives each pair one score, and this gave the shape {tuple(scores.shape)}.")
        return scores.reshape(-1, 1)

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        queries = cast(Sequence[Query], examples)
        found = zip(self.outputs_by_example(module, queries), queries, strict=True)
        return torch.stack([ranked(torch.cat(scores), query.grades) for scores, query in found])

    def objective(self, *, labelled: bool) -> Objective:
        return NDCG if self._has_answers else _RANK_CORRELATION

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        return changed_hits(cast(Sequence[Query], examples), answers, limit)


class OneScore(Reranker):
    """A head with one output that does not say what it is for. It is a reranker if the examples are of queries."""

    advice = "A table of queries and passages, or of texts with a number for each, or SQuAD's JSON."

    def recognises(self, purpose: Purpose) -> bool:
        return _has_one_score(purpose) and not purpose.is_regression

    def fitted(self, model: Model, contents: Contents) -> TaskKind:
        found = super().fitted(model, contents)
        return found if isinstance(found, Reranker) and has_pairs(contents) else Regression()


class _ScoresPairs(Regression):
    """A reranker's scores are on a scale of their own, so only their order is compared with the labels."""

    name, layout, length = Reranker.name, Reranker.layout, Reranker.length

    def objective(self, *, labelled: bool) -> Objective:
        return SPEARMAN

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        """The labels would draw the scores to another scale."""
        return super().for_training(model, [batch[:1] for batch in batches])


def _has_one_score(purpose: Purpose) -> bool:
    return purpose.has_sequence_head and len(purpose.label_names) == 1 and not purpose.is_multi_label


def _each_its_own(contents: Contents) -> list[Judged]:
    """Plain texts serve as queries, and as the passages of the others."""
    texts = {row.input if isinstance(row.input, str) else row.input[-1]: row.where for row in contents.rows}
    return [Judged(text, {text: 1.0}, where) for text, where in texts.items()]


def _pair(encoder: Encoder, query: str, passage: str) -> Encoded:
    return encoded(Example((query, passage)), encoder.text((query, passage)))
