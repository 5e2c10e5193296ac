"""What the browser is told of the examples."""

from ....checkpoints.transformers_adapter.tasks import purpose_of
from ....model.model import Model
from ....tasks.task import Task
from .. import protocol

_IN_A_CELL = "Pass data= or evaluate= to a new sw.Explorer in a cell."


def why_no_examples(model: Model, task: Task) -> str | None:
    """Why none can be chosen on screen. Examples from a cell may have brought the processor that the model lacks."""
    purpose = purpose_of(model)
    if reason := model.why_cannot_run():
        return f"Quality cannot be measured, because the model cannot be run. {reason}"
    if purpose.why_unsupported:
        return f"{purpose.why_unsupported.partition('. ')[0]}. {_IN_A_CELL}"
    if purpose.kind is None and task.examples is None:
        return f"Only a model from transformers says how its inputs are prepared. {_IN_A_CELL}"
    return None


def facts(model: Model, task: Task, name: str | None) -> protocol.ExampleFacts:
    purpose, examples = purpose_of(model), task.examples
    kind = examples.encoder.kind if examples else purpose.kind
    details = []
    if examples is not None:
        name, counts = name or examples.name, [examples.calibration_count, len(examples.held_out_examples)]
        if kind in ("causal-lm", "masked-lm"):
            parts = examples.calibration, examples.held_out
            counts = [sum(batch[1].numel() for batch in part) for part in parts]
        unit = " tokens" if kind in ("causal-lm", "masked-lm") else ""
        details = [f"{counts[0]:,}{unit} to calibrate", f"{counts[1]:,} held out", examples.note]
    return {
        "name": name,
        "details": " · ".join(filter(None, details)),
        "kind": kind,
        "pictures": bool(purpose.takes_pictures),
        "refusal": why_no_examples(model, task),
    }
