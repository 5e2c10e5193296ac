"""`sw.Masks` and `sw.load_masks`: masks by layer name, and the file that holds them."""

import json
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.nn.utils import prune

from ..checkpoints import export_metadata
from ..errors import Error
from ..model.targets import find_targets
from ..numerics.masks import unpack
from ..paths import PathLike, typed_path

MASKS = "masks.safetensors"

MASKS_VERSION = 1


class Masks(dict[str, torch.Tensor]):
    """Masks by layer name. True is kept."""

    def attach(self, module: nn.Module) -> nn.Module:
        """Prune `module` through `torch.nn.utils.prune`, which keeps the pruned weights at zero in training."""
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
    """The masks that `plan.save` wrote."""
    path = typed_path(folder)
    path = path / MASKS if path.is_dir() else path
    if not path.is_file():
        raise Error(f"There is no {path}. Name a folder that plan.save wrote.")
    try:
        with safe_open(path, "np") as file:
            facts = json.loads(file.metadata()[export_metadata.KEY])
            if facts["version"] > MASKS_VERSION:
                raise Error(f"{path} has version {facts['version']}, newer than this release. Upgrade sparsewidgets.")
            return Masks({name: unpack(file.get_tensor(name), tuple(shape)) for name, shape in facts["masks"].items()})
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"{path} is damaged, or is not a file of masks that plan.save wrote ({error!r:.120}).") from error
