"""What the frameworks print. To read another format, add one entry to a table here.

Patterns are in lower case, and a blank stands for any number of them. `<name>` stands for a number.
"""

FORMATS = "DeepSpeed, Megatron, fairseq and Apex"

# Words that mark a figure, or a whole line, as one of an evaluation.
VALIDATION = "test|val|valid|validation|eval|evaluating|evaluation"

# What a loss scaler says of one step. `before` and `after` are its scale. "growth" and "stop" are no plain skips.
# Each must hold "scale" or "overflow", since only such lines are looked at.
EVENTS = {
    "attempt": r"skipping step\. attempted loss scale: ?<before>, ?"
    r"(?:reducing to:? ?<after>|but hysteresis is (?P<left>\d+))",
    "iteration": r"grad overflow on iteration:? (?P<step>\d{1,15})",
    "reducing": r"reducing dynamic loss scale from <before> to <after>",
    "using": r"using dynamic loss scale of:? <before>",
    "static": r"using static loss scale of:? <after>",
    "growth": r"increasing dynamic loss scale from <before> to <after>",
    "fairseq": r"overflow detected, (?:ignoring gradient, )?setting (?:loss )?scale (?:to )?to:? ?<after>",
    "apex": r"gradient overflow\. skipping step,(?: loss scaler (?P<scaler>\d{1,3}))? "
    r"reducing (?:loss )?scale to <after>",
    "diffusion": r"found nan, decreased lg_loss_scale to (?P<exponent>-?\d+(?:\.\d+)?(?:e-\d+)?)",
    "stop": r"loss scale already at minimum|minimum loss scale reached \(<floor>",
}

# The names under which a status line gives a figure, as `name 1.5`, `name: 1.5`, `name=1.5` or `'name': '1.5'`.
# Each must hold "loss", "norm", "scale" or "skipped", or be on a line that does.
FIGURES = {
    "loss": (rf"(?:(?:best|{VALIDATION}) ){{0,2}}[\w/]{{0,60}}loss(?:_step|[_/](?:train|{VALIDATION}))?",),
    "norm": ("(?:train[_/])?grad(?:ient)?[ _]norm", "gnorm"),
    "scale": ("(?:train[_/])?loss[ _]scale", "grad[ _]scale"),
    "exponent": ("lg_loss_scale",),  # of the scale, to base 2
    "skipped_lately": ("number of skipped iterations",),
    "nans_lately": ("number of nan iterations",),
    "skipped_in_all": ("skipped(?==)",),
}

# Of several losses on a line, one of these is the total. Failing that, the first is taken.
TOTAL_LOSS = r"(?:train[_/]|step_|total_)?loss(?:_step|/train)?"
# A loss with one of these words in its name is a record or a setting, and no reading.
NO_READING = "best|lowest|min|max|use"

# How a line names its step, the most trusted first. With `epoch`, the step counts within an epoch of `length` steps.
STEPS = (
    r"(?<![a-z_/])(?:global[ _]?)?(?:step|iter|iteration|num_updates)(?:/max_steps)?[\"']?[ :=#]{1,12}[\"']?"
    r"(?P<step>(?P<rounded>\d(?:\.\d+)?e\+0\d)|\d{1,3}(?:,\d{3})+|\d{1,15})(?:\.0)?(?![\d.]\d|\d)",
    # mmcv and mmengine count epochs from 1, and Swin and BEiT from 0.
    r"(?:(?P<from_one>epoch(?:\(train\))? ?)|: ?)\[(?P<epoch>\d{1,6})(?:/\d+)?\] ?"
    r"\[ ?(?P<step>\d{1,9})/(?P<length>\d{1,9})\]",
    r"iter(?:\(train\))? ?\[ ?(?P<step>\d{1,15})/\d+\]",
)
# A full progress bar is left out: it shows work that is over, such as preparing the data.
BAR = r"(?<!\d)(?P<step>\d{1,15})/(?!(?P=step) )\d+ \[\d+:\d\d"

# How a run ends at a NaN. These count where they follow the log's last figures.
STOPS = (
    r"loss is (?:nan|-?inf), stopping training",  # MAE, BEiT and DETR
    r"grad_scale is too small, exiting",  # icefall
    # Megatron, fairseq, detectron2, and torch's own checks.
    r"(?:error|exception): (?=.{0,300}(?:loss|grad|backward)).{0,300}\b(?:nan|non-finite)\b",
)

# Lines whose figures sum up many steps.
SUMMARY = r"\baveraged\b|train_runtime"
# Pieces of the events' wordings, without blanks. A line that has one, and is no event, was broken on its way here.
FRAGMENTS = r"overflow!|skippingstep|attemptedloss|overflowdetected,|gradientoverflow\.|reducing(?:loss)?scaleto"
