"""`sw.Masks` and `sw.load_masks`: masks by layer name."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils import prune

from ..checkpoints.mask_file import read_masks
from ..model.masking import find_targets
from ..paths import PathLike, typed_path


class Masks(dict[str, torch.Tensor]):
    """Masks by layer name, each in its parameter's shape. True is kept.

    Example:
        >>> sw.Masks({"weight": torch.eye(2).bool()}).attach(torch.nn.Linear(2, 2)).weight_mask.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """

    def attach(self, module: nn.Module) -> nn.Module:
        """Prune `module` through `torch.nn.utils.prune`, which keeps the pruned weights at zero in training.

        Args:
            module: It is changed in place.

        Returns:
            The same module.
        """
        targets = find_targets(module, {name: ((name,), tuple(mask.shape)) for name, mask in self.items()})
        for name, parameters in targets.items():
            for parameter in parameters:
                prune.custom_from_mask(parameter.owner, parameter.attribute, self[name].to(parameter.tensor.device))
        for part in module.modules():
            unhooked = _mask_output_projection not in part._forward_pre_hooks.values()
            if isinstance(part, nn.MultiheadAttention) and prune.is_pruned(part.out_proj) and unhooked:
                part.register_forward_pre_hook(_mask_output_projection)
        return module


def _mask_output_projection(attention: nn.MultiheadAttention, inputs: Any) -> None:
    """Attention reads that layer's weight without calling it, so torch's own hook would never run."""
    for hook in attention.out_proj._forward_pre_hooks.values():
        if isinstance(hook, prune.BasePruningMethod):
            hook(attention.out_proj, inputs)


def load_masks(folder: PathLike) -> Masks:
    """Read the masks that `plan.save` wrote.

    Args:
        folder: The export's folder, or its file of masks.

    Returns:
        The masks by layer name.

    Example:
        >>> folder = sw.plan(torch.nn.Linear(4, 2), sw.Recipe(0.25)).save("pruned")
        >>> int(sw.load_masks(folder)["weight"].sum())
        6
    """
    return Masks(read_masks(typed_path(folder)))
