"""What embedders and rerankers share: queries with graded passages, their top hits, and nDCG."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import Error
from ..metrics import Metric, Objective, rank_correlation
from ..reading import Contents, Example
from .base import Case, Changes, Hit, has_labels
from .compound import Compound, split_by

TOP = 10
_SHOWN_HITS = 5
_NO_HIT = -1


class Judged(NamedTuple):
    """A query with the grade of each passage that stands beside it. Above 0 is relevant."""

    text: str
    grades: dict[str, float]
    where: str

    @property
    def best(self) -> str:
        return max(self.grades, key=self.grades.__getitem__)

    @property
    def relevant(self) -> list[str]:
        return [passage for passage, grade in self.grades.items() if grade > 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Query(Compound):
    """Its parts are what it ranks. `grades` has the relevant ones by their place, and is empty without answers."""

    grades: dict[int, float]


def has_pairs(contents: Contents) -> bool:
    kinds = {isinstance(row.input, str) for row in contents.rows}
    if len(kinds) > 1:
        raise Error(f"{contents.name} has both single texts and pairs. Give only one or the other.")
    return kinds == {False}


def has_scores(rows: Sequence[Example]) -> bool:
    """Labels that are all the same only say that each pair belongs together."""
    return has_labels(rows) and len({row.label for row in rows}) > 1


def passages_per_query(rows: Sequence[Example]) -> float:
    return len(rows) / len({row.input[0] for row in rows})


def judged(rows: Sequence[Example]) -> list[Judged]:
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    places, is_scored = dict[str, str](), has_scores(rows)
    for row in rows:
        query, passage = row.input
        if query.strip() and passage.strip():
            grades[query][passage] = max(0.0, float(row.label)) if is_scored else 1.0
            places.setdefault(query, row.where)
    return [Judged(query, own, places[query]) for query, own in grades.items()]


def split_queries(
    contents: Contents, test: Contents | None, seed: int, *, by_passage: bool = True
) -> tuple[list[Judged], list[Judged]]:
    """The queries of one passage stay together. Only a query that has a relevant passage can be measured."""
    rows = judged(contents.rows) if has_pairs(contents) else []
    # A test set may ask about the same passages.
    key = attrgetter("best" if by_passage and test is None else "text")
    rows, held_out = split_by(key, rows, judged(test.rows) if test else None, seed, in_runs=True)
    return rows, [each for each in held_out if each.relevant]


def ranked(scores: Tensor, grades: dict[int, float], count: int = TOP) -> Tensor:
    """A query's row: its nDCG, the places of its top hits, and their scores. A score that is not finite is no hit."""
    top = scores.double().nan_to_num(-torch.inf, -torch.inf, -torch.inf).sort(descending=True, stable=True)
    found = min(count, int(scores.isfinite().sum()))
    row = torch.full((1 + 2 * TOP,), _NO_HIT, dtype=torch.float64, device="cpu")
    row[1 : 1 + found], row[1 + TOP : 1 + TOP + found] = top.indices[:found], top.values[:found]
    gains = [grades.get(place, 0.0) for place in top.indices[:found].tolist()]
    row[0] = _discounted(gains) / _discounted(sorted(grades.values(), reverse=True)[:TOP]) if grades else 0
    return row


def _discounted(gains: list[float]) -> float:
    return float((torch.tensor(gains).double() / torch.arange(2, len(gains) + 2).double().log2()).sum())


def _places(rows: Tensor) -> Tensor:
    return rows[:, 1 : 1 + TOP].long()


def same_top_hit(rows: Tensor, dense: Tensor) -> Tensor:
    return _places(rows)[:, 0] == _places(dense)[:, 0]


def hits_that_stay(rows: Tensor, dense: Tensor) -> Tensor:
    wanted = _places(dense)
    stays = (wanted[:, :, None] == _places(rows)[:, None]).any(2) & (wanted != _NO_HIT)
    return stays.sum(1).double() / (wanted != _NO_HIT).sum(1).clamp(min=1)


def correlation_of_hits(rows: Tensor, dense: Tensor) -> Tensor:
    """For queries whose passages are all among their hits. One that lacks any counts as 0."""
    found = []
    for ours, theirs in zip(_places(rows), _places(dense), strict=True):
        ranks = [each[each != _NO_HIT].argsort() for each in (ours, theirs)]
        found.append(rank_correlation(torch.stack(ranks, 1)) if len(ranks[0]) == len(ranks[1]) > 0 else 0.0)
    return torch.tensor(found, dtype=torch.float64, device="cpu")


NDCG = Objective(
    Metric("nDCG@10", True, True, "How near the top each held-out query's relevant passages are: 100% is first."),
    lambda rows, dense: rows[:, 0],
    same=same_top_hit,
    unit="queries",
)


def changed_hits(queries: Sequence[Query], answers: Sequence[Tensor], limit: int, nouns: str = "queries") -> Changes:
    """The queries that lost most come first, and then those whose top hits moved most."""
    dense, last = answers[0], answers[-1]
    shown = torch.stack([_places(rows)[:, :_SHOWN_HITS] for rows in answers])
    moved = (shown != shown[0]).any(0).any(1).nonzero()[:, 0].tolist()
    losses, same, stay = (dense - last)[:, 0].tolist(), same_top_hit(last, dense), hits_that_stay(last, dense)
    moved.sort(key=lambda at: (-losses[at], bool(same[at]), float(stay[at])))
    cases = [_case(queries[at], torch.stack([rows[at] for rows in answers])) for at in moved[:limit]]
    summary = f"The top hit changed for {int((~same).sum()):,} of {len(queries):,} {nouns}."
    if queries[0].grades:
        worse, better = sum(each > 0 for each in losses), sum(each < 0 for each in losses)
        summary += f" Ranked worse: {worse:,}. Ranked better: {better:,}."
    return Changes(cases, summary + (f" The first {limit} are shown." if len(moved) > limit else ""))


def _case(query: Query, rows: Tensor) -> Case:
    def text(place: int) -> str:
        given = query.parts[place].example.input
        return str(given if isinstance(given, str) else given[-1])

    places = [[each for each in own[:_SHOWN_HITS] if each != _NO_HIT] for own in _places(rows).tolist()]
    wanted = query.grades or places[0]
    hits = [
        [Hit(text(place), score, place in wanted) for place, score in zip(own, row[1 + TOP :].tolist(), strict=False)]
        for own, row in zip(places, rows, strict=True)
    ]
    right = [bool(own) and own[0] in (query.grades or places[0][:1]) for own in places]
    label = text(max(query.grades, key=query.grades.__getitem__)) if query.grades else None
    return Case(query, [own[0].text if own else "not finite" for own in hits], right, label, hits=hits)
