"""What a history can show, in words. The first that fits is the verdict."""

from typing import NamedTuple


class Finding(NamedTuple):
    kind: str
    text: str
    advice: str


_FIND_THE_CAUSE = (
    "No scaler setting will help. Resume from an earlier checkpoint with a lower learning rate or with clipping, "
    "look for a NaN in the data or the forward pass, or train in bf16."
)

USE_A_WATCH = " sw.ScalerWatch finds the layer."
_FIND_THE_NAN = "Look for a NaN in the data, or an overflow in the forward pass." + USE_A_WATCH
_CALM_IT = "Go back to the last good checkpoint, and lower the learning rate or clip the gradients."
PASTE = "To tell, paste about 200 steps more of the log, with the lines that give the step, the loss and its scale."
_FINE = "Nothing to change."

FINDINGS = {
    "stopped": Finding(
        "collapse",
        "The run is over: its loss or gradients were not finite, and no skip could save it.",
        _FIND_THE_CAUSE,
    ),
    "nan": Finding(
        "collapse",
        "The loss or the gradients are not finite before any scaling, so no scale can mend them.",
        _FIND_THE_NAN,
    ),
    "zeroed": Finding(
        "collapse",
        "The loss is exactly 0 and the gradient norm is not finite, which is how the Hugging Face Trainer shows a "
        "NaN loss.",
        _FIND_THE_NAN,
    ),
    "dropped": Finding(
        "collapse",
        "The loss dropped to exactly 0 and stayed there, which is how the Hugging Face Trainer shows a NaN loss.",
        _FIND_THE_NAN,
    ),
    "infinite": Finding(
        "collapse",
        "The scale has grown to infinity, and every step overflows from here on.",
        "Start again with a longer growth interval or a static scale. In bf16, turn loss scaling off.",
    ),
    "sunk": Finding(
        "collapse",
        "The scale has sunk to 1 or less, so the gradients themselves are too large or NaN.",
        _FIND_THE_CAUSE,
    ),
    "stuck": Finding(
        "collapse",
        "Every step is skipped and the scale does not come down, so nothing is learnt.",
        "Lower the scale or its minimum, or make it dynamic. If it still overflows, look for a NaN in the loss.",
    ),
    "unskipped": Finding(
        "collapse",
        "The gradient norm is not finite and no step is skipped for it, which ruins the weights.",
        _FIND_THE_NAN,
    ),
    "no norms": Finding("collapse", "None of the last 20 gradient norms was finite.", _FIND_THE_CAUSE),
    "ends at nan": Finding(
        "collapse", "The latest loss is not finite, and nothing shows that the run got over it.", _FIND_THE_NAN
    ),
    "failed validation": Finding(
        "collapse",
        "The validation loss is not finite. Ruined weights can show there first, where the training loss is a mean "
        "that leaves NaN out, as the Hugging Face Trainer’s is.",
        _FIND_THE_NAN,
    ),
    "huge norm": Finding("diverging", "The gradient norm is above 100 million.", _CALM_IT),
    "loss surge": Finding("diverging", "The loss has climbed to more than twice its lowest level.", _CALM_IT),
    "norm surge": Finding("diverging", "The gradient norm has climbed to over 30 times its lowest level.", _CALM_IT),
    "one nan": Finding(
        "unclear", "The latest loss is not finite. That may be one bad batch, or the start of a collapse.", PASTE
    ),
    "warm-up": Finding(
        "warm-up",
        "The scale started high and is coming down to what the gradients allow. That is normal.",
        "Wait: the skips should stop well above a scale of 1. Start lower next time to save these steps.",
    ),
    "likely warm-up": Finding(
        "warm-up",
        "The scale is coming down from a value that runs start with. In a run’s first steps that is normal.",
        "Wait: the skips should stop well above a scale of 1. If these lines come from later in the run, paste those "
        "around them that give the step and the loss.",
    ),
    "sliding": Finding(
        "thrashing",
        "The scale keeps falling and never regrows: the gradients are growing, and the run may be diverging.",
        "Watch the loss and the gradient norm. Lower the learning rate or clip, and keep the last good checkpoint.",
    ),
    "thrashing": Finding(
        "thrashing",
        "Warm-up aside, 10% or more of recent steps are thrown away.",
        "Lengthen the growth interval, or lower a static scale. If skips come in bursts, look at those batches.",
    ),
    "sinking": Finding("diverging", "The scale has fallen 256-fold or more without growing once.", _CALM_IT),
    "underflow": Finding(
        "silent underflow",
        "Many gradients round to zero, and no overflow warns of it.",
        "Raise the scale or make it dynamic, or use a format with more range, such as bf16.",
    ),
    "nan validation": Finding(
        "unclear",
        "The validation loss is not finite, but the training loss since then is, so the weights are not ruined.",
        "Look for a validation batch with a NaN or without labels, or for an overflow in evaluation.",
    ),
    "low": Finding(
        "unclear",
        "The scale is below 1, so it shrinks the gradients. Some runs live there, and most that get there are dying.",
        PASTE,
    ),
    "descent": Finding(
        "unclear",
        "The scale is coming down. That is normal in a run’s first steps if it stops, and trouble later.",
        PASTE,
    ),
    "zero": Finding(
        "unclear",
        "The loss is exactly 0. It may be rounded, and the Hugging Face Trainer also shows a NaN loss in that way.",
        "Paste more lines, with the gradient norm, or run with logging_nan_inf_filter=False.",
    ),
    "backing off": Finding(
        "unclear", "Several steps were skipped close together, which a few bad batches can cause.", PASTE
    ),
    "falling": Finding("unclear", "Skips have lately added up, and the scale has not grown since.", PASTE),
    "nan norms": Finding(
        "unclear",
        "A recent gradient norm is not finite. Under fp16 that is a routine skip, unless it goes on.",
        PASTE,
    ),
    "small rise": Finding(
        "unclear",
        "The loss has risen, but is still below 0.1. That is normal for an objective that starts at 0, such as GRPO’s.",
        "Judge this run by its reward or its validation metric.",
    ),
    "loss rise": Finding("unclear", "The loss has risen from its lowest level by more than its noise.", PASTE),
    "norm rise": Finding("unclear", "The gradient norm has doubled from its lowest level, or is above 1,000.", PASTE),
    "jump": Finding("unclear", "The latest loss or gradient norm is far above those before it.", PASTE),
    "negative": Finding(
        "unclear",
        "The loss is negative, so it has no floor to judge its trend by.",
        "Paste lines that give the loss scale, or judge the curve by eye.",
    ),
    "short": Finding("unclear", "There is too little here to show how the run is doing.", PASTE),
    "recovered": Finding(
        "healthy",
        "An earlier step was not finite even before scaling, and the run went on.",
        "Look at that step’s batch.",
    ),
    "probing": Finding(
        "healthy",
        "The scaler is probing: it grows until a step overflows, then backs off. Rare skips are the price.",
        _FINE,
    ),
    "routine": Finding("healthy", "Skips are rare here, and rare skips are routine.", _FINE),
    "settled": Finding("healthy", "The scale has settled, and only warm-up steps were skipped.", _FINE),
    "quiet": Finding("healthy", "There is no sign of an overflow.", _FINE),
    "learning": Finding("healthy", "The loss has fallen, and is finite.", _FINE),
    "steady": Finding("healthy", "The figures are finite, and none is climbing.", _FINE),
}
# The worst first.
KINDS = ("collapse", "diverging", "thrashing", "silent underflow", "unclear", "warm-up", "healthy")
