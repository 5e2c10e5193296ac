"""The ScalerLab as a page."""

from ...errors import Error
from ..common.page import Page
from . import payloads
from .replay import Replay, Stepless


def lab_page(shown: Replay | Stepless, step: int, scale: float | None) -> Page:
    outputs, controls = payloads.drawn(shown), payloads.controls(shown.setup, ())
    run = outputs.get("_run")
    if not run and not outputs.get("_layers"):
        raise Error("There is no history to share yet.")
    replayable = controls["replayable"]
    parts = [controls["scenario"], controls["series"] if controls["allSeries"][1:] else ""]
    parts += [f"{replayable['rules']} rules" if replayable else "", controls["format"] or ""]
    traits = {**outputs, "_run": run and {**run, "live": False}, "_controls": controls, "step": step, "scale": scale}
    advice = "Press Step or Play, or drag the slider." if run else "Drag the scale, and choose a layer."
    return Page("scaler-lab", f"Loss scaler: {', '.join(filter(None, parts))}", advice, traits)
