"""Lets pickles of earlier releases open. A pickle names the module that each of its classes was in."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: By its old name, the module that has those classes and functions now.
MOVED = {
    "models.activations": "analysis.activations",
    "models.histogram": "analysis.histogram",
    "models.summary": "analysis.summary",
    "model.origin": "model.model",
    "checkpoints.bitmask": "checkpoints.coded_layers",
    "checkpoints.reparametrised": "checkpoints.key_names",
    "checkpoints.transformers_adapter.conversions": "checkpoints.transformers_adapter.internals",
    "pruning.export": "pruning.masks",
    "running.examples.description": "tasks.description",
    "running.metrics": "tasks.metrics",
    "running.task": "tasks.task",
    "training.history": "training.mask_history",
    "precision.masters": "loss_scaling.mixed",
    "precision.statistics": "loss_scaling.scaler",
    **{f"precision.{name}": f"loss_scaling.{name}" for name in ("diagnosis", "formats", "gradients", "mixed", "rules")},
    **{f"precision.{name}": f"loss_scaling.{name}" for name in ("recording", "scaler", "scenarios", "training")},
    "precision.watch": "loss_scaling.watch",
}
#: For some of those modules, the old names of their classes with today's.
RENAMED = {
    "precision.statistics": {"Statistics": "ScalerStatistics"},
    "training.history": {"Statistics": "PrunerStatistics"},
}
_OLD_PACKAGES = ("models", "precision", "running.examples")


class _OldModules(MetaPathFinder, Loader):
    """Each is made when a pickle asks for it, since the modules of today import torch."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        is_old = package == __package__ and (name in MOVED or name in _OLD_PACKAGES)
        return ModuleSpec(fullname, self, is_package=name in _OLD_PACKAGES) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        if home := MOVED.get(old_module := module.__name__.partition(".")[2]):
            names = vars(import_module(f".{home}", __package__))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})
            vars(module).update({old: names[new] for old, new in RENAMED.get(old_module, {}).items()})


sys.meta_path.append(_OldModules())
