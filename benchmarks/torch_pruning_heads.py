"""Torch-Pruning's way to take heads and feed-forward channels out of a DistilBERT classifier, at its best."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn
from torch_pruning import importance

Labelled = tuple[Mapping[str, Tensor], Tensor]

_ROUND_TO = 8


def pruned(model: nn.Module, batches: Sequence[Labelled], share: float) -> nn.Module:
    """A copy without about `share` of the multiplications in its blocks' linear layers.

    Three importances are each tried block by block and across blocks, and the model that classifies most of `batches`
    rightly is returned. Torch-Pruning does not refit the weights that stay, and none are fine-tuned.
    """
    sums, squares = _gradients(model, batches)
    scores = [
        (importance.GroupMagnitudeImportance(p=2), {}),
        (importance.GroupTaylorImportance(), sums),
        # Its own accumulate_grad keeps only the last gradient. Without that, it takes each `grad` as the curvature.
        (importance.GroupHessianImportance(), squares),
    ]
    tried = (
        _pruned_by(model, batches[0][0], share, score, gradients, across_blocks=across_blocks)
        for (score, gradients), across_blocks in itertools.product(scores, (False, True))
    )
    return max(tried, key=lambda each: _right_answers(each, batches))


def _gradients(model: nn.Module, batches: Sequence[Labelled]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """For the blocks' weights, the sums of the batches' gradients and of their squares."""
    module = copy.deepcopy(model).eval().requires_grad_(False)
    weights = {name: each.requires_grad_() for name, each in module.named_parameters() if ".layer." in name}
    sums, squares = ({name: torch.zeros_like(each) for name, each in weights.items()} for _ in range(2))
    for inputs, labels in batches:
        loss = nn.functional.cross_entropy(module(**inputs).logits, labels, reduction="sum")
        for name, gradient in zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True):
            sums[name] += gradient
            squares[name].addcmul_(gradient, gradient)
    return sums, squares


def _pruned_by(
    model: nn.Module,
    inputs: Mapping[str, Tensor],
    share: float,
    score: Any,
    gradients: Mapping[str, Tensor],
    *,
    across_blocks: bool,
) -> nn.Module:
    """Heads go first. Channels then make up the rest of the share, which whole heads cannot meet."""
    module: Any = copy.deepcopy(model).eval().requires_grad_()
    blocks = module.distilbert.transformer.layer
    for name, parameter in module.named_parameters():
        parameter.grad = gradients[name].clone() if name in gradients else None
    wanted, heads = (1 - share) * _multiplications(blocks), module.config.n_heads
    projections = [each for block in blocks for each in _projections(block.attention)]
    expansions = [block.ffn.lin1 for block in blocks]

    def prune(layers: list[nn.Module], **options: Any) -> None:
        torch_pruning.pruner.BasePruner(
            module,
            dict(inputs),
            _SparingTheBest(score, module.config.dim // heads if layers is projections else _ROUND_TO),
            global_pruning=across_blocks,
            ignored_layers=[each for each in module.modules() if isinstance(each, nn.Linear) and each not in layers],
            output_transform=lambda output: output.logits,
            out_channel_groups={},  # its default is one dict for all pruners
            **options,
        ).step()

    # Block by block it rounds the number of heads that go upwards.
    of_heads = share if across_blocks else (min(round(share * heads), heads - 1) - 0.5) / heads
    counts = dict.fromkeys(projections, heads)
    prune(projections, num_heads=counts, prune_num_heads=True, prune_head_dims=False, head_pruning_ratio=of_heads)
    for block in blocks:
        block.attention.n_heads = counts[block.attention.q_lin]
    of_channels = (_multiplications(blocks) - wanted) / sum(_multiplications(block.ffn) for block in blocks)
    prune(expansions, pruning_ratio=max(0, of_channels), round_to=_ROUND_TO)
    module.zero_grad()
    result: nn.Module = module
    return result


class _SparingTheBest:
    """Torch-Pruning leaves a group whole if all of it should go. So each group's best head or channels never do."""

    def __init__(self, score: Any, spared: int) -> None:
        self._score, self._spared = score, spared

    def __call__(self, group: Any) -> Tensor:
        scores: Tensor = self._score(group)
        if self._spared == _ROUND_TO:
            scores[scores.topk(self._spared).indices] = torch.inf
        else:
            by_head = scores.view(-1, self._spared)
            by_head[by_head.mean(1).argmax()] = torch.inf
        return scores


def _projections(attention: Any) -> list[nn.Module]:
    return [attention.q_lin, attention.k_lin, attention.v_lin]


def _multiplications(module: nn.Module) -> int:
    return sum(each.weight.numel() for each in module.modules() if isinstance(each, nn.Linear))


@torch.no_grad()
def _right_answers(module: nn.Module, batches: Sequence[Labelled]) -> int:
    return sum(int((module(**inputs).logits.argmax(-1) == labels).sum()) for inputs, labels in batches)
