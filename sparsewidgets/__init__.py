"""Jupyter widgets, and the core behind them, for making neural networks sparse and low-precision."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    from .evaluation.compare import compare as compare
    from .evaluation.search import Found as Found
    from .evaluation.search import find_sparsity as find_sparsity
    from .evaluation.sensitivity import sensitivity as sensitivity
    from .model.layer import Layer as Layer
    from .model.model import Model as Model
    from .precision.diagnosis import Verdict as Verdict
    from .precision.diagnosis import diagnose as diagnose
    from .precision.formats import Cast as Cast
    from .precision.formats import cast as cast
    from .precision.mixed import MixedPrecision as MixedPrecision
    from .precision.scaler import LossScaler as LossScaler
    from .precision.scaler import ScaleCollapse as ScaleCollapse
    from .precision.scenarios import Scenario as Scenario
    from .precision.simulation import simulate as simulate
    from .precision.statistics import ScalerStatistics as ScalerStatistics
    from .precision.watch import Overflow as Overflow
    from .precision.watch import ScalerWatch as ScalerWatch
    from .pruning.masks import Masks as Masks
    from .pruning.masks import load_masks as load_masks
    from .pruning.plan import Plan as Plan
    from .pruning.plan import plan as plan
    from .pruning.recipe import Recipe as Recipe
    from .pruning.schedule import Schedule as Schedule
    from .running.examples.description import Examples as Examples
    from .running.metrics import Measurement as Measurement
    from .runs.reader import Runs as Runs
    from .runs.reader import read_runs as read_runs
    from .runs.training_logs import read_scaler_log as read_scaler_log
    from .runs.writer import RunWriter as RunWriter
    from .search.best import Best as Best
    from .search.best import BoundNotMet as BoundNotMet
    from .search.compress import compress as compress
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
    "compare": "evaluation.compare",
    "Examples": "running.examples.description",
    "Measurement": "running.metrics",
    "Found": "evaluation.search",
    "find_sparsity": "evaluation.search",
    "sensitivity": "evaluation.sensitivity",
    "Layer": "model.layer",
    "Model": "model.model",
    "Verdict": "precision.diagnosis",
    "diagnose": "precision.diagnosis",
    "Cast": "precision.formats",
    "cast": "precision.formats",
    "read_scaler_log": "runs.training_logs",
    "MixedPrecision": "precision.mixed",
    "LossScaler": "precision.scaler",
    "ScaleCollapse": "precision.scaler",
    "Scenario": "precision.scenarios",
    "ScalerStatistics": "precision.statistics",
    "simulate": "precision.simulation",
    "Overflow": "precision.watch",
    "ScalerWatch": "precision.watch",
    "Masks": "pruning.masks",
    "load_masks": "pruning.masks",
    "Plan": "pruning.plan",
    "plan": "pruning.plan",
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
