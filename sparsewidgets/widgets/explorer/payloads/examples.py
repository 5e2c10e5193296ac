"""What the browser is told of the examples."""

from ....checkpoints.transformers_adapter.tasks import purpose_of
from ....errors import counted
from ....model.model import Model
from ....tasks import kinds
from ....tasks.labelled_batches import LabelledBatches
from ....tasks.task import Task
from .. import protocol

_IN_A_CELL = "Pass data= or evaluate= to a new sw.Explorer in a cell."


def why_no_examples(model: Model, task: Task) -> str | None:
    """Why none can be chosen on screen. Examples from a cell may have brought the processor that the model lacks."""
    if reason := model.why_cannot_run():
        return f"Quality cannot be measured, because the model cannot be run. {reason}"
    if reason := kinds.why_unsupported(purpose_of(model)):
        return f"{reason} {_IN_A_CELL}"
    # Labelled batches give a module of the user's a kind of task, but no way to prepare a file for it.
    has_batches = task.examples is not None and isinstance(task.examples.examples.inputs, LabelledBatches)
    if task.kind(model) is None or (has_batches and not purpose_of(model).class_name):
        return f"Only a model from transformers says how its inputs are prepared. {_IN_A_CELL}"
    return None


def facts(model: Model, task: Task, name: str | None) -> protocol.ExampleFacts:
    details = []
    if examples := task.examples:
        name, count = name or examples.name, examples.kind.count
        size = f"{count(examples.calibration):,} {examples.kind.unit}".strip()
        rows = counted(examples.total, "row") if examples.total else ""
        # Without a limit, the default budget is all that the scores take. Fitting weights reads on from there.
        has_more = examples.examples.limit is None and count(examples.calibration) >= examples.kind.budget.calibration
        used = (
            f"{size} to calibrate{', more to repair or distill' if has_more else ''}",
            f"{count(examples.held_out):,} held out",
        )
        details = [rows, *used, examples.columns, examples.note]
    kind, refusal = task.kind(model), why_no_examples(model, task)
    return {
        "name": name,
        "details": " · ".join(filter(None, details)),
        "form": _form(kind) if kind and not refusal else None,
        "refusal": refusal,
    }


def _form(kind: kinds.TaskKind) -> protocol.ExampleForm:
    takes_text = kind.modality == "texts"
    return {
        "advice": kind.advice,
        "samplePath": kind.sample_path,
        "takesText": takes_text,
        "hasLabels": not kind.layout.running_text,
        "writesOwn": kind.writes_own_examples,
    }
