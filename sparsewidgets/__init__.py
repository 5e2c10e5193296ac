"""Jupyter widgets, and the core behind them, for making neural networks sparse and low-precision."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import pickled_names as pickled_names
from .version import __version__ as __version__

if TYPE_CHECKING:
    from . import demo as demo
    from . import plots as plots
    from .analysis.activations import Activation as Activation
    from .analysis.activations import activations as activations
    from .analysis.headroom import headroom as headroom
    from .analysis.histogram import Histogram as Histogram
    from .analysis.histogram import histogram as histogram
    from .analysis.importance import importance as importance
    from .analysis.summary import Summary as Summary
    from .analysis.summary import summary as summary
    from .analysis.weights import Weight as Weight
    from .analysis.weights import weights as weights
    from .checkpoints.loading import load as load
    from .errors import Error as Error
    from .loss_scaling.diagnosis import Verdict as Verdict
    from .loss_scaling.diagnosis import diagnose as diagnose
    from .loss_scaling.formats import Cast as Cast
    from .loss_scaling.formats import cast as cast
    from .loss_scaling.mixed import MixedPrecision as MixedPrecision
    from .loss_scaling.scaler import LossScaler as LossScaler
    from .loss_scaling.scaler import ScaleCollapse as ScaleCollapse
    from .loss_scaling.scaler import ScalerStatistics as ScalerStatistics
    from .loss_scaling.scenarios import Scenario as Scenario
    from .loss_scaling.simulation import simulate as simulate
    from .loss_scaling.watch import Overflow as Overflow
    from .loss_scaling.watch import ScalerWatch as ScalerWatch
    from .model.layer import Layer as Layer
    from .model.model import Model as Model
    from .plans.plan import Plan as Plan
    from .plans.plan import plan as plan
    from .pruning.masks import Masks as Masks
    from .pruning.masks import load_masks as load_masks
    from .pruning.recipe import Recipe as Recipe
    from .pruning.schedule import Schedule as Schedule
    from .runs.reader import Runs as Runs
    from .runs.reader import read_runs as read_runs
    from .runs.training_logs import read_scaler_log as read_scaler_log
    from .runs.writer import RunWriter as RunWriter
    from .search.best import Best as Best
    from .search.best import BoundNotMet as BoundNotMet
    from .search.compare import compare as compare
    from .search.compress import compress as compress
    from .search.find_sparsity import Found as Found
    from .search.find_sparsity import find_sparsity as find_sparsity
    from .search.sensitivity import sensitivity as sensitivity
    from .tasks.description import Examples as Examples
    from .tasks.metrics import Measurement as Measurement
    from .training.history import PrunerStatistics as PrunerStatistics
    from .training.masks import masks_from_zeros as masks_from_zeros
    from .training.pruner import Pruner as Pruner
    from .training.rewiring import Rewire as Rewire
    from .widgets.explorer import Explorer as Explorer
    from .widgets.inspector import Inspector as Inspector
    from .widgets.run_viewer import RunViewer as RunViewer
    from .widgets.scaler_lab import ScalerLab as ScalerLab
    from .widgets.training_lab import TrainingLab as TrainingLab

# Names are imported at first use, because torch alone takes seconds to load.
_SUBMODULES = ("demo", "plots")
_HOMES = {
    "Activation": "analysis.activations",
    "activations": "analysis.activations",
    "headroom": "analysis.headroom",
    "Histogram": "analysis.histogram",
    "histogram": "analysis.histogram",
    "importance": "analysis.importance",
    "Summary": "analysis.summary",
    "summary": "analysis.summary",
    "Weight": "analysis.weights",
    "weights": "analysis.weights",
    "load": "checkpoints.loading",
    "Error": "errors",
    "compare": "search.compare",
    "Examples": "tasks.description",
    "Measurement": "tasks.metrics",
    "Found": "search.find_sparsity",
    "find_sparsity": "search.find_sparsity",
    "sensitivity": "search.sensitivity",
    "Layer": "model.layer",
    "Model": "model.model",
    "Verdict": "loss_scaling.diagnosis",
    "diagnose": "loss_scaling.diagnosis",
    "Cast": "loss_scaling.formats",
    "cast": "loss_scaling.formats",
    "read_scaler_log": "runs.training_logs",
    "MixedPrecision": "loss_scaling.mixed",
    "LossScaler": "loss_scaling.scaler",
    "ScaleCollapse": "loss_scaling.scaler",
    "Scenario": "loss_scaling.scenarios",
    "ScalerStatistics": "loss_scaling.scaler",
    "simulate": "loss_scaling.simulation",
    "Overflow": "loss_scaling.watch",
    "ScalerWatch": "loss_scaling.watch",
    "Masks": "pruning.masks",
    "load_masks": "pruning.masks",
    "Plan": "plans.plan",
    "plan": "plans.plan",
    "Recipe": "pruning.recipe",
    "Schedule": "pruning.schedule",
    "Runs": "runs.reader",
    "read_runs": "runs.reader",
    "RunWriter": "runs.writer",
    "Best": "search.best",
    "BoundNotMet": "search.best",
    "compress": "search.compress",
    "PrunerStatistics": "training.history",
    "masks_from_zeros": "training.masks",
    "Pruner": "training.pruner",
    "Rewire": "training.rewiring",
    "Explorer": "widgets.explorer",
    "Inspector": "widgets.inspector",
    "RunViewer": "widgets.run_viewer",
    "ScalerLab": "widgets.scaler_lab",
    "TrainingLab": "widgets.training_lab",
}
__all__ = [*_HOMES, *_SUBMODULES]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
