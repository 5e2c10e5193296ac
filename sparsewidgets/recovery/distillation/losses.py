"""What the student is to imitate of one pass of the teacher, and how far it is from that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..imitation import Output

_TOP_SCORES = 128  # of a vocabulary. All other tokens count as one
_TEMPERATURE = 2  # for classes, so that more than the winner counts
_TINY = 1e-6


@dataclass(frozen=True)
class Pass:
    """A model's outputs for one batch, and its hidden states by the name of the teacher's block."""

    outputs: list[Output]
    states: Mapping[str, Tensor]


@dataclass(frozen=True)
class Goal:
    """One output of the teacher. For classes and tokens, `values` are log probabilities, at `places` if given."""

    holds: str
    shape: torch.Size  # of the output's rows
    values: Tensor
    places: Tensor | None = None

    @staticmethod
    def of(output: Output) -> "Goal":
        rows = output.rows.detach().float()
        if output.holds == "values":
            return Goal("values", rows.shape, rows.clone())
        if output.holds == "classes" or rows.shape[1] <= 2 * _TOP_SCORES:
            return Goal(output.holds, rows.shape, (rows / _temperature(output.holds)).log_softmax(1))
        top = rows.topk(_TOP_SCORES)
        return Goal("tokens", rows.shape, top.values - rows.logsumexp(1, keepdim=True), top.indices)

    def divergence(self, output: Output) -> Tensor:
        """For each row: the KL divergence for classes and tokens, and else the mean squared error."""
        rows, wanted = output.rows.float(), self.values
        if self.holds == "values":
            return (rows - wanted).masked_fill(wanted.isinf(), 0).square().mean(1)
        temperature = _temperature(self.holds)
        found = (rows / temperature if temperature != 1 else rows).log_softmax(1)
        if self.places is not None:
            wanted, found = _with_rest(wanted), _with_rest(found.gather(1, self.places))
        return temperature**2 * (wanted.exp() * (wanted - found).where(wanted.isfinite(), 0)).sum(1)

    def agreement(self, output: Output) -> Tensor:
        """For each row: whether the top class or token is the teacher's, or else the cosine similarity."""
        if self.holds == "values":
            return nn.functional.cosine_similarity(output.rows.float(), self.values).nan_to_num()
        top = self.values.argmax(1) if self.places is None else self.places[:, 0]
        return (output.rows.argmax(1) == top).float()


@dataclass(frozen=True)
class Lesson:
    """All that is kept of one pass of the teacher."""

    goals: list[Goal]
    states: Mapping[str, Tensor]

    @staticmethod
    def of(teacher: Pass) -> "Lesson":
        states = {name: each.detach().to(torch.bfloat16, copy=True) for name, each in teacher.states.items()}
        return Lesson([Goal.of(each) for each in teacher.outputs], states)

    def each_tensor(self, change: Callable[[Tensor], Tensor]) -> "Lesson":
        goals = [
            replace(each, values=change(each.values), places=None if each.places is None else change(each.places))
            for each in self.goals
        ]
        return Lesson(goals, {name: change(each) for name, each in self.states.items()})

    def state_errors(self, student: Pass) -> dict[str, Tensor]:
        """Of the blocks whose shape the student has kept."""
        return {
            name: (_map_error if found.ndim > 3 else _relative_error)(found.float(), self.states[name].float())
            for name, found in student.states.items()
            if name in self.states and found.shape == self.states[name].shape
        }


def spreads(lessons: Sequence[Lesson]) -> list[float]:
    """For each output, what its divergence is divided by, so that the size of its values does not matter."""
    found = []
    for goals in zip(*(each.goals for each in lessons), strict=False):
        is_even = len({each.values.shape[1] for each in goals}) == 1
        values = torch.cat([each.values if is_even else each.values.flatten() for each in goals]).nan_to_num(0, 0, 0)
        spread = float(values.var(0, correction=0).mean()) or float(values.square().mean()) or 1
        found.append(spread if goals[0].holds == "values" else 1)
    return found


def _temperature(holds: str) -> int:
    return _TEMPERATURE if holds == "classes" else 1


def _with_rest(logs: Tensor) -> Tensor:
    return torch.cat([logs, (1 - logs.exp().sum(1, keepdim=True)).clamp_min(_TINY).log()], 1)


def _relative_error(found: Tensor, wanted: Tensor) -> Tensor:
    """Each token counts alike, since a few tokens of a transformer are far larger than all others."""
    return ((found - wanted).square().mean(-1) / _mean_squares(wanted)).mean()


def _map_error(found: Tensor, wanted: Tensor) -> Tensor:
    """Of the direction and the length of each picture's feature maps, and of their means, which a head reads.

    A squared error would shorten the maps that cannot be matched, and the student would be unsure of every class.
    """
    means = _relative_error(found.flatten(2).mean(2), wanted.flatten(2).mean(2))
    found, wanted = found.flatten(1), wanted.flatten(1)
    own, size = _mean_squares(found).sqrt(), _mean_squares(wanted).sqrt()
    turned = (found / own[:, None] - wanted / size[:, None]).square().mean(1)
    return (turned + (1 - own / size).square()).mean() + means


def _mean_squares(rows: Tensor) -> Tensor:
    sizes = rows.square().mean(-1)
    return sizes + _TINY * sizes.mean() + 1e-30
