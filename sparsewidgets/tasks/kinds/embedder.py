"""Embedders, which are judged by what their embeddings find: passages, the order of pairs, or nearest neighbours."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.embedders import EMBEDDING, Embedder, embedder_of
from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch, forward, inputs_of, main_output
from ..encoding import TOKENS, Encoded, Encoder
from ..metrics import Metric, Objective
from ..reading import Contents, Example, Layout
from .base import Changes, TaskKind, each_result, shuffled
from .compound import Compound, RunsParts, Split, encoded, split_by
from .imitating import dense_outputs, imitation_loss
from .ranking import (
    NDCG,
    TOP,
    Judged,
    Query,
    changed_hits,
    has_pairs,
    has_scores,
    hits_that_stay,
    passages_per_query,
    ranked,
    same_top_hit,
    split_queries,
)
from .regression import SPEARMAN, changed_numbers

_MAX_LENGTH = 512
_MIN_CORPUS, _FIRST_CORPUS = 3, 32
_GRADED_PASSAGES = 3  # scored pairs with as many for each first text are a query's graded passages
_NEIGHBOURS = Objective(
    Metric("Neighbours kept", True, True, "The share of each held-out text's nearest neighbours that stay."),
    hits_that_stay,
    same=same_top_hit,
    unit="texts",
)


class Embeds(TaskKind):
    """A batch's target has a row for each text: the length of its prompt, and in training its dense embedding.

    Without an embedder's own pooling, the embedding is the mean over the tokens, the patches or a feature map.
    """

    def __init__(self, embedder: Embedder | None = None) -> None:
        self.embedder = embedder or Embedder()
        self.length = min(self.embedder.length or self.length, _MAX_LENGTH)

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        """The finished embedding."""
        output = forward(getattr(module, "base_model", module) if self.embedder.parts else module, batch)
        if isinstance(output, Mapping) and EMBEDDING in output:  # from a file that does its own pooling
            return cast(Tensor, output[EMBEDDING]).float()
        states, inputs = main_output(output), inputs_of(batch)
        if states.ndim != 3:
            return states.float().flatten(2).mean(2) if states.ndim > 3 else states.float()
        mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
        if len(batch) == 1 or not self.embedder.leaves_prompts_out:
            return cast(Tensor, self.embedder(states, mask))
        lengths = batch[1][:, 0].long().tolist()
        return torch.cat([self.embedder(own[None], None, n) for own, n in zip(states, lengths, strict=True)])

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        return [
            (batch[0], torch.cat([batch[1] if len(batch) > 1 else dense.new_zeros(len(dense), 1), dense], 1))
            for batch, dense in zip(batches, dense_outputs(self, model, batches), strict=True)
        ]

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        has_dense = len(batch) > 1 and batch[1].shape[1] > 1
        return imitation_loss(self.output(module, batch), batch[1][:, 1:] if has_dense else None, batch)

    def prompted(self, encoder: Encoder, example: Example, text: str, prompt: str) -> Encoded:
        def spelt(words: str) -> str:
            return words.lower() if self.embedder.lowers_case else words

        length = 0
        if prompt and self.embedder.leaves_prompts_out:
            tokens = encoder.text(spelt(prompt))[TOKENS].tolist()
            length = len(tokens) - (tokens[-1] in getattr(encoder.processor.own, "all_special_ids", ()))
        return encoded(example, encoder.text(spelt(prompt + text)), torch.tensor([float(length)]))


class _Corpus:
    """The texts that are searched. It grows with the examples that are taken, so a huge file is never all encoded."""

    def __init__(self, kind: Embeds, encoder: Encoder, prompt: str) -> None:
        self._kind, self._encoder, self._prompt = kind, encoder, prompt
        self._places: dict[bytes, int] = {}
        self.parts: list[Encoded] = []

    def place(self, text: str) -> int:
        """Texts that the model cannot tell apart are one."""
        part = self._kind.prompted(self._encoder, Example(text), text, self._prompt)
        if part.identity not in self._places:
            self._places[part.identity] = len(self.parts)
            self.parts.append(part)
        return self._places[part.identity]

    def begin_with(self, texts: Iterable[str], name: str) -> None:
        """So that even a few queries have something to choose among."""
        for text in texts:
            if self.place(text) + 1 >= _FIRST_CORPUS:
                break
        if len(self.parts) < _MIN_CORPUS:
            raise Error(
                f"There are too few different texts in {name} to search among: {len(self.parts)} would be held out. "
                "Bring at least 15, and some hundreds for a reliable figure."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Placed(Compound):
    place: int  # in the corpus: of the text itself, or of the second of its pair


class _Searches(Embeds, RunsParts):
    name = "embedder"
    layout = Layout(records="pairs")
    advice = "A table of queries and their passages, SQuAD's JSON, scored pairs, or texts, one on each line."
    sample_path = "questions.csv"

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.is_embedder

    def fitted(self, model: Model, contents: Contents) -> TaskKind:
        embedder, rows = embedder_of(model), contents.rows
        if not has_pairs(contents):
            return Neighbours(embedder)
        is_retrieval = not has_scores(rows) or (
            passages_per_query(rows) >= _GRADED_PASSAGES and all(row.label % 1 == 0 for row in rows)
        )
        return Retrieval(embedder) if is_retrieval else Similarity(embedder)

    def _texts(self, encoder: Encoder, texts: Iterable[tuple[str, str]], banned: Collection[str]) -> Iterator[Encoded]:
        """To calibrate on, each text once, with its prompt."""
        for text, prompt in dict.fromkeys(texts):
            if text.strip() and text not in banned:
                yield self.prompted(encoder, Example(text), text, prompt)

    def _corpus(self, module: nn.Module, example: Example) -> Tensor:
        assert isinstance(example, Compound)
        return torch.stack(self.outputs(module, example.encoder, example.parts))

    def _similarities(self, query: Tensor, corpus: Tensor) -> Tensor:
        if self.embedder.similarity in ("euclidean", "manhattan"):
            return -torch.cdist(query[None], corpus, 2 if self.embedder.similarity == "euclidean" else 1)[0]
        products = corpus @ query
        return products / (corpus.norm(dim=1) * query.norm()) if self.embedder.similarity == "cosine" else products


class Retrieval(_Searches):
    """Each held-out query searches the passages of all of them."""

    def split(self, encoder: Encoder, contents: Contents, test: Contents | None) -> Split:
        rows, held_out = split_queries(contents, test, encoder.seed)
        query, passage = self.embedder.query_prompt, self.embedder.passage_prompt
        texts = [text for each in rows for text in [(each.text, query), *((own, passage) for own in each.grades)]]
        if not has_pairs(contents):
            texts = [(row.input, passage) for row in shuffled(contents.rows, encoder.seed)]
        banned = {text for each in held_out for text in (each.text, *each.grades)}
        return self._texts(encoder, texts, banned), self._queries(encoder, held_out, (test or contents).name)

    def _queries(self, encoder: Encoder, rows: list[Judged], name: str) -> Iterator[Encoded]:
        corpus = _Corpus(self, encoder, self.embedder.passage_prompt)
        corpus.begin_with((passage for each in rows for passage in each.grades), name)
        for each in rows:
            places = [(corpus.place(passage), grade) for passage, grade in each.grades.items()]
            grades = {place: grade for place, grade in places if grade > 0}
            query = Query(each.text, where=each.where, encoder=encoder, parts=corpus.parts, grades=grades)
            yield self.prompted(encoder, query, each.text, self.embedder.query_prompt)

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        vectors, corpus = torch.cat(list(each_result(self.output, module, batches))), self._corpus(module, examples[0])
        queries = zip(vectors, cast(Sequence[Query], examples), strict=True)
        return torch.stack([ranked(self._similarities(vector, corpus), query.grades) for vector, query in queries])

    def objective(self, *, labelled: bool) -> Objective:
        return NDCG

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        return changed_hits(cast(Sequence[Query], examples), answers, limit)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Neighbour(_Placed, Query):
    pass


class Neighbours(_Searches):
    """Each held-out text searches the others."""

    def split(self, encoder: Encoder, contents: Contents, test: Contents | None) -> Split:
        rows, held_out = split_by(str, _all_texts(contents.rows), _all_texts(test.rows) if test else None, encoder.seed)
        calibration = self._texts(encoder, ((text, self.embedder.prompt) for text in rows), ())
        return calibration, self._queries(encoder, held_out, (test or contents).name)

    def _queries(self, encoder: Encoder, texts: list[str], name: str) -> Iterator[Encoded]:
        corpus = _Corpus(self, encoder, self.embedder.prompt)
        corpus.begin_with(texts, name)
        for text in texts:
            place = corpus.place(text)
            example = _Neighbour(text, encoder=encoder, parts=corpus.parts, grades={}, place=place)
            yield replace(corpus.parts[place], example=example)

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        corpus, rows = self._corpus(module, examples[0]), []
        count = min(TOP, max(1, len(corpus) // 4))  # of a few texts, most would be neighbours whatever the model does
        for each in cast(Sequence[_Neighbour], examples):
            scores = self._similarities(corpus[each.place], corpus)
            scores[each.place] = -torch.inf
            rows.append(ranked(scores, {}, count))
        return torch.stack(rows)

    def objective(self, *, labelled: bool) -> Objective:
        return _NEIGHBOURS

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        return changed_hits(cast(Sequence[Query], examples), answers, limit, "texts")


class Similarity(_Searches):
    """The similarities of the held-out pairs are compared with their scores."""

    def split(self, encoder: Encoder, contents: Contents, test: Contents | None) -> Split:
        rows, held_out = split_by(lambda row: row.input, contents.rows, test.rows if test else None, encoder.seed)
        texts = ((text, self.embedder.prompt) for text in _all_texts(rows))
        return self._texts(encoder, texts, set(_all_texts(held_out))), self._pairs(encoder, held_out)

    def _pairs(self, encoder: Encoder, rows: list[Example]) -> Iterator[Encoded]:
        corpus = _Corpus(self, encoder, self.embedder.prompt)
        for row in rows:
            place = corpus.place(row.input[1])
            pair = _Placed(row.input, row.label, row.where, encoder=encoder, parts=corpus.parts, place=place)
            first = self.prompted(encoder, pair, row.input[0], self.embedder.prompt)
            yield replace(first, identity=first.identity + corpus.parts[place].identity)

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        vectors, corpus = torch.cat(list(each_result(self.output, module, batches))), self._corpus(module, examples[0])
        pairs = zip(vectors, cast(Sequence[_Placed], examples), strict=True)
        rows = [[float(self._similarities(vector, corpus[None, pair.place])), pair.label] for vector, pair in pairs]
        return torch.tensor(rows, dtype=torch.float64, device="cpu")

    def objective(self, *, labelled: bool) -> Objective:
        return SPEARMAN

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        return changed_numbers(examples, answers, limit, labelled=True)


def _all_texts(rows: Iterable[Example]) -> list[str]:
    texts = (text for row in rows for text in ([row.input] if isinstance(row.input, str) else row.input))
    return [text for text in dict.fromkeys(texts) if text.strip()]
