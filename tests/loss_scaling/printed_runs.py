"""Simulated runs, printed in each framework's wording and pasted as people paste them."""

import math
import random
from typing import NamedTuple

import sparsewidgets as sw

RULES = ("torch", "deepspeed", "megatron", "fairseq")
FATES = ("healthy", "NaN loss", "NaN gradients", "diverging")
# A dying run is pasted once it has been NaN for 20 steps, or once its gradients have grown 1,024-fold.
NAN_STEPS, GROWN_OCTAVES = 20, 10


class Step(NamedTuple):
    number: int  # from 1
    skipped: bool
    before: float
    after: float
    loss: float
    norm: float
    stopped: bool


def simulate(dice, rules, fate, *, early=False):
    """The steps, and the first from which a piece may be pasted. `early` ends a dying run's log before that is due."""
    scaler = sw.LossScaler(rules, growth_interval=dice.choice([200, 500, 1000, 2000]))
    ceiling, noise, doubling = dice.uniform(8, 19), dice.uniform(0.02, 0.15), dice.uniform(4, 30)
    onset = math.inf if fate == "healthy" else dice.randint(50, 2000)
    due = round(GROWN_OCTAVES * doubling) if fate == "diverging" else NAN_STEPS
    wait = dice.randint(1, due) if early else due + dice.choice([0, 10, 100, 300])
    length = round(math.exp(dice.uniform(1, 8))) if fate == "healthy" else onset + wait
    steps = []
    for number in range(1, length + 1):
        grown = max(number - onset, 0) / doubling if fate == "diverging" else 0
        spike = dice.uniform(1, 4) if dice.random() < 0.002 else 0
        octaves = dice.gauss(0, 2 * noise) + spike + grown
        loss = (1.5 + 9 * (1 + number / 30) ** -0.6) * math.exp(dice.gauss(0, noise)) * (1 + grown / 6)
        is_nan = (number > onset and fate != "diverging") or grown > 30
        loss = math.nan if is_nan and fate != "NaN gradients" else loss
        before, stopped = scaler.scale, False
        skipped = is_nan or before * 2**octaves > 2**ceiling
        try:
            scaler.update(skipped)
        except sw.ScaleCollapse:
            stopped = True
        steps.append(Step(number, skipped, before, scaler.scale, loss, math.nan if skipped else 2**octaves, stopped))
        if stopped:
            break
    return steps, 0 if fate == "healthy" else min(onset + (1 if early else due), len(steps))


def _deepspeed(step, rank):
    if step.stopped:
        return "Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run."
    held = step.after == step.before > 1
    end = "but hysteresis is 2. Reducing hysteresis to 1" if held else f"reducing to {step.after}"
    return f"[deepspeed] OVERFLOW! Rank {rank} Skipping step. Attempted loss scale: {step.before}, {end}"


def _fairseq(step, rank):
    if step.stopped:
        return "FloatingPointError: Minimum loss scale reached (0.0001). Your loss is probably exploding."
    return f"NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: {step.after}"


def _mean(values):
    return sum(values) / len(values) if values else math.nan


def _trainer(quote):
    def line(steps, skips):
        loss = _mean([step.loss for step in steps if not math.isnan(step.loss)] or [0.0])
        figures = {"loss": loss, "grad_norm": steps[-1].norm, "learning_rate": 3e-5, "epoch": steps[-1].number / 900}
        return "{" + ", ".join(f"'{name}': {quote}{value:.4g}{quote}" for name, value in figures.items()) + "}"

    return line


def _megatron(steps, skips):
    last, applied = steps[-1], [step.loss for step in steps if not step.skipped]
    return (
        f" iteration {last.number:8d}/  100000 | consumed samples: {last.number * 64} | "
        + f"lm loss: {_mean(applied):.6E} | " * bool(applied)
        + f"loss scale: {last.after:.1f} | "
        + f"grad norm: {last.norm:.3f} | " * (not last.skipped)
        + f"number of skipped iterations: {len(steps) - len(applied):3d} | "
        f"number of nan iterations: {sum(math.isnan(step.loss) for step in steps):3d} |"
    )


def _swin(steps, skips):
    last = steps[-1]
    epoch, place = divmod(last.number, 1251)
    return (
        f"Train: [{epoch}/300][{place}/1251]\teta 0:08:57 lr 0.000166\tloss {last.loss:.4f} (3.1324)\t"
        f"grad_norm {last.norm:.4f} ({'inf' if skips else '2.1'})\tloss_scale {last.after:.4f} (6100.0)\tmem 11818MB"
    )


def _fairseq_status(steps, skips):
    if not (applied := [step for step in steps if not step.skipped]):
        return None
    loss, norm = (_mean([getattr(step, name) for step in applied]) for name in ("loss", "norm"))
    last = steps[-1]
    return (
        f"epoch 001: {last.number} / 6547 loss={loss:.3f}, nll_loss=0.001, num_updates={last.number - skips}, "
        f"lr=9e-06, gnorm={norm:.3f}, loss_scale={last.after:g}, wall=1353"
    )


def _mmengine(steps, skips):
    loss, norm = (_mean([getattr(step, name) for step in steps]) for name in ("loss", "norm"))
    epoch, place = divmod(steps[-1].number - 1, 700)
    return f"Epoch(train) [{epoch + 1}][{place + 1}/700]  lr: 1.9e-04  loss: {loss:.4f}  grad_norm: {norm:.4f}"


def _tally(steps, skips):
    return f"[Rank 0] step={steps[-1].number}, skipped={skips}, lr=[0.0001], mom=[(0.9, 0.999)]"


def _nanogpt(steps, skips):
    return f"iter {steps[-1].number}: loss {steps[-1].loss:.4f}, time 35.2ms, mfu 12.1%"


def _lightning(steps, skips):
    return f"Epoch 0:  4%|▍ | {steps[-1].number}/9000 [00:12<09:14, 1.2it/s, v_num=0, loss={steps[-1].loss:.3g}]"


# How each prints a skip, and a status line.
WORDINGS = {
    "DeepSpeed": (_deepspeed, None),
    "DeepSpeed, with counts": (_deepspeed, _tally),
    "DeepSpeed in the Trainer": (_deepspeed, _trainer("")),
    "Apex": (
        lambda step, rank: f"Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to {step.after}",
        None,
    ),
    "Apex, fused": (
        lambda step, rank: f"Grad overflow on iteration {step.number - 1}\nUsing dynamic loss scale of {step.before}",
        None,
    ),
    "fairseq": (_fairseq, _fairseq_status),
    "fairseq AMP": (lambda step, rank: f"AMP: overflow detected, setting scale to to {step.after}", None),
    "Megatron": (None, _megatron),
    "Trainer 4": (None, _trainer("")),
    "Trainer 5": (None, _trainer("'")),
    "Swin": (None, _swin),
    "mmengine": (None, _mmengine),
    "nanoGPT": (None, _nanogpt),
    "Lightning": (None, _lightning),
}
# These print only the loss, which stays finite when only the gradients are NaN.
BLIND_TO_GRADIENTS = ("nanoGPT", "Lightning")


def printed(dice, steps, wording, first):
    """The run's log, with a block for each step that printed. None if none did from the step `first` on."""
    event, status = WORDINGS[wording]
    interval, ranks = dice.choice([1, 10, 10, 50, 100]), dice.choice([1, 1, 4])
    seconds_a_step, has_bar = dice.choice([0, 0.5, 3, 20]), dice.random() < 0.3 and wording != "Lightning"
    blocks, skips, last = [], 0, -1
    for step in steps:
        skips += step.skipped
        lines = [event(step, rank) for rank in range(ranks)] if event and step.skipped else []
        if status and not step.number % interval and not step.stopped:
            lines += filter(None, [status(steps[step.number - interval : step.number], skips)])
        if not lines:
            continue
        minutes, second = divmod(int(step.number * seconds_a_step) + 80_000, 60)
        stamp = f"[2024-03-01 {minutes // 60 % 24:02d}:{minutes % 60:02d}:{second:02d},123] [INFO] " * bool(
            seconds_a_step
        )
        bar = f"\r\x1b[32m 4%|█▏ | {step.number}/9000 [00:12<09:14, 1.2it/s]\x1b[0m\n" * has_bar
        other = "{'eval_loss': 2.5, 'eval_runtime': 3.1}\nSaving a checkpoint\n" * (dice.random() < 0.05)
        blocks.append(bar + "".join(f"{stamp}{line}\n" for line in lines) + other)
        last = step.number
    return None if last < first else blocks


def pasted(dice, steps, wording, first):
    """The tail of the run's log."""
    if (blocks := printed(dice, steps, wording, first)) is None:
        return None
    blocks = blocks[-dice.choice([3, 5, 10, 30, 100, 300]) :]
    if len(blocks) > 20 and dice.random() < 0.3:  # the head and the tail, with the middle left out
        blocks[5:-10] = ["...\n"]
    text = "".join(blocks)
    return text[dice.randint(0, 30) :] if len(blocks) > 2 and dice.random() < 0.3 else text


def outcomes(seed, rounds, *, early=False):
    """For each pasted piece: the run's fate, its rules, the wording, the verdict, and the piece."""
    dice = random.Random(seed)
    for _ in range(rounds):
        for rules in RULES:
            for fate in FATES[early:]:
                steps, first = simulate(dice, rules, fate, early=early)
                for wording in WORDINGS:
                    if fate == "NaN gradients" and wording in BLIND_TO_GRADIENTS:
                        continue
                    if text := pasted(dice, steps, wording, first):
                        yield fate, rules, wording, verdict(text), text


def verdict(text):
    try:
        return sw.read_scaler_log(text.encode()).attrs["verdict"].partition(".")[0].lower()
    except sw.Error:
        return "refused"
