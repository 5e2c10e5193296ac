"""The report: one HTML file, with no script and nothing that it has to fetch."""

import base64
import io
import os
import platform
from collections.abc import Sequence
from datetime import date
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import torch

from .. import progress
from ..errors import Error
from ..model.placing import work_device
from ..paths import PathLike, check_free, local_path, replacing
from ..plans.plan import Plan
from ..plans.results import Result
from ..plots.quality import trade_offs
from ..targets.model_card import NO_SPEED_ON_CPU
from ..targets.table import TARGETS
from ..targets.target import TORCH
from ..tasks.metrics import change_text
from ..version import __version__
from .predictions import Comparison, Predictions
from .wording import figure, file_size

_LIBRARIES = ("torch", "transformers", "compressed-tensors", "onnx", "onnxruntime", "numpy")


def free_target(path: PathLike, *, overwrite: bool) -> Path:
    """It is checked before anything is measured for the report."""
    target = local_path(path)
    if target.is_dir():
        raise Error(f"{target} is a folder. Name a file, such as report.html.")
    check_free(target, overwrite=overwrite)
    return target


def write_report(
    target: Path,
    plan: Plan,
    result: Result,
    table: pd.DataFrame,
    sentences: Sequence[str],
    samples: Predictions | None,
    *,
    overwrite: bool,
) -> None:
    """On the plan that gave `result`, beside all the results in `table`. Without `samples` it quotes no example."""
    progress.report("Writing the report")
    axes = ["size", "speed"] if table["speed"].count() > 1 else ["size"]
    if plan.recipe.precision in ("fp8", "int8", "int4") and TARGETS[result.format].runtime == TORCH:
        sentences = [*sentences, NO_SPEED_ON_CPU]
    rows = [_row(table, at, result) for at in range(len(table))]
    heads = ["File", "Speed", table.attrs["metric"], "Change", "Same answers", "Lost most", "Examples"]
    page = _template().render(
        model=plan.ranking.model,
        examples=plan.ranking.calibration.task.examples if samples else None,
        label=result.label,
        recipe=f"sw.{result.recipe!r}",
        sentences=sentences,
        metric=table.attrs["metric"],
        columns={at: head for at, head in enumerate(heads) if any(row["cells"][at] for row in rows)},
        charts={against: _picture(table, against) for against in axes},
        rows=sorted(rows, key=lambda row: (row["label"] != "dense", not row["is_chosen"])),
        samples=_samples(samples, plan, result.format) if samples else None,
        facts=_facts(plan),
    )
    with replacing(target, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _template() -> jinja2.Template:
    text = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).from_string(text)


def _picture(table: pd.DataFrame, against: str) -> str:
    trade_offs(table, against=against).savefig(
        buffer := io.BytesIO(), format="png", dpi=170, metadata={"Software": None}
    )
    return base64.b64encode(buffer.getvalue()).decode()


def _row(table: pd.DataFrame, at: int, chosen: Result) -> dict[str, Any]:
    row, is_share = table.iloc[at], table.attrs["is_share"]
    spread = "" if pd.isna(row["spread"]) else f" ± {row['spread']:.2f}"
    return {
        "label": row.name,
        "recipe": f"sw.{row['recipe']!r}",
        "is_chosen": row["recipe"] == chosen.recipe and str(row.name).partition(" (")[0] == chosen.label,
        "cells": [
            file_size(row["bytes"]),
            "not timed" if pd.isna(row["speed"]) else f"{row['speed']:.2f}×{spread}",
            figure(row["metric"], row["error"], is_share=is_share),
            change_text(row["change"], row["change_error"], is_share=is_share) if row["change_error"] > 0 else "",
            "" if pd.isna(row["same"]) else f"{row['same']:.1%}",
            "" if pd.isna(row["lost_most"]) else row["lost_most"],
            "" if pd.isna(row["examples"]) else f"{row['examples']:,.0f}",
        ],
    }


def _samples(samples: Predictions, plan: Plan, format: str) -> Comparison:
    if not samples.available:
        return {"kind": "failed", "summary": "Sample outputs need examples, such as a table of texts."}
    return samples.compare_or_explain([plan], "", lambda _: "The models could not be run on the examples.", format)


def _facts(plan: Plan) -> dict[str, str]:
    devices = {work_device(plan.ranking.model)}
    gpus = [
        torch.cuda.get_device_name(each) if each.type == "cuda" else str(each) for each in devices if each.type != "cpu"
    ]
    installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions() if each.name}
    cpu = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    return {
        "Date": date.today().isoformat(),
        "Processor": f"{cpu}, {os.cpu_count()} cores, {torch.get_num_threads()} threads used",
        "GPU": ", ".join(gpus) or "none used",
        "System": platform.platform(),
        "Python": platform.python_version(),
        "sparsewidgets": __version__,
        **{name: installed[name] for name in _LIBRARIES if name in installed},
    }
