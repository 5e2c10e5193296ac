"""`sw.ScalerWatch`: the history of a real training loop, and the layer in which each overflow arose."""

import math
import warnings
import weakref
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn

from .. import checks
from ..errors import Error, counted
from .mixed import MixedPrecision
from .probes import Probes
from .recording import Recording, mean_loss

_NO_MODULES_SEEN = (
    "A step overflowed, and the ScalerWatch saw none of the module's parts run, as under torch.compile. To learn the "
    "layer, train without compiling."
)
_watches: "weakref.WeakKeyDictionary[nn.Module, weakref.ref[ScalerWatch]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Overflow:
    """Where the first value of a step that was not finite arose.

    Attributes:
        step: Counted from 0, like the rows of the history.
        module: Its name. "(model)" is the module's own code, and "(loss)" the code between its output and the loss.
        direction: "forward", where no loss scale can help, or "backward".
        scale: The loss scale that the step ran with.
    """

    step: int
    module: str
    direction: str
    scale: float


class ScalerWatch:
    """Records a training loop's loss scale, loss and gradient norm, and the module in which each overflow arose.

    Call `step(loss)` after the scaler's own update. It changes no result. `sw.ScalerLab(watch)` follows it live.

    Args:
        module: The module that is trained.
        scaler: The loop's `torch.amp.GradScaler`, enabled or not, or its `sw.MixedPrecision`.

    Example:
        >>> module, scaler = torch.nn.Sequential(torch.nn.Linear(4, 1)), torch.amp.GradScaler("cpu")
        >>> optimizer, watch = torch.optim.SGD(module.parameters()), sw.ScalerWatch(module, scaler)
        >>> with torch.autocast("cpu", torch.float16):
        ...     loss = module(torch.full((2, 4), 1e6)).mean()
        >>> scaler.scale(loss).backward()
        >>> scaler.step(optimizer), scaler.update()
        (None, None)
        >>> watch.step(loss)
        >>> watch.first_overflow
        Overflow(step=0, module='0', direction='forward', scale=65536.0)
    """

    @checks.strict_options
    def __init__(self, module: nn.Module, scaler: "torch.amp.GradScaler | MixedPrecision") -> None:
        if not isinstance(module, nn.Module):
            raise Error(f"A ScalerWatch watches a torch.nn.Module, not a {type(module).__name__}.")
        if not isinstance(scaler, torch.amp.GradScaler | MixedPrecision):
            raise Error(
                f"scaler must be a torch.amp.GradScaler or an sw.MixedPrecision, not a {type(scaler).__name__}. For a "
                "loop without loss scaling, pass torch.amp.GradScaler(enabled=False)."
            )
        # Running a notebook cell again leaves no old watch at work.
        if module in _watches and (earlier := _watches[module]()):
            earlier.close()
        _watches[module] = me = weakref.ref(self)
        self._scaler, self._recording = scaler, Recording()
        self._losses: list[torch.Tensor | float] = []
        self._overflows: list[Overflow] = []
        # A loop may leave the backward pass out. That step has no norm, which is not a norm of NaN.
        self._steps_without_norm: list[int] = []
        self._before = self._state()
        self._probes = Probes(module)
        self._probes.on_begin = lambda: watch._begin() if (watch := me()) else None

    def step(self, loss: torch.Tensor | float) -> None:
        """Record a step. With gradient accumulation, call it after each micro-batch or once for all of them.

        Args:
            loss: The loss, not scaled.
        """
        if not self._probes.close.alive:
            raise Error("This ScalerWatch is closed, or a newer one has taken over its module. Make a new one.")
        if not isinstance(loss, float | int) and not (isinstance(loss, torch.Tensor) and loss.numel() == 1):
            raise Error(f"loss must be a tensor of one value, or a number, not {loss!r:.80}.")
        self._losses.append(loss.detach().clone() if isinstance(loss, torch.Tensor) else loss)
        (before, clean_before), (after, clean) = self._before, self._state()
        if isinstance(self._scaler, MixedPrecision):
            if self._scaler.applied is None:
                return
            norm = self._scaler.grad_norm
            overflow = not math.isfinite(norm or 0)
        else:
            is_enabled = self._scaler.is_enabled()
            if is_enabled and before and (before, clean_before) == (after, clean):  # the scaler has not been updated
                return
            overflow = is_enabled and (after < before or not (after or clean))
            scaled = math.nan if overflow or not before else self._probes.gradient_norm()
            norm = None if scaled is None else scaled / (before or 1)
        self._record(overflow, after, before, norm)
        self._before = (after, clean)

    @property
    def history(self) -> pd.DataFrame:
        """A row per step, for `sw.diagnose`. `module` and `direction` say where a step went wrong."""
        table, found = self._recording.table(), self._overflows[:]
        steps = [each.step for each in found]
        table["module"] = pd.Series([each.module for each in found], steps, dtype=object)
        table["direction"] = pd.Series([each.direction for each in found], steps, dtype=object)
        table["nan_norm"] = ~np.isfinite(table["grad_norm"]) & ~table["step"].isin(self._steps_without_norm[:])
        return table

    @property
    def first_overflow(self) -> Overflow | None:
        """Where the run's first value that was not finite arose. None if there has been none."""
        return self._overflows[0] if self._overflows else None

    @property
    def last_overflow(self) -> Overflow | None:
        """Where the latest overflow arose, or None. It says more than the first, which is often just the warm-up."""
        return self._overflows[-1] if self._overflows else None

    @property
    def steps(self) -> int:
        """How many steps it has recorded."""
        return len(self._recording)

    def close(self) -> None:
        """Stop watching. The history stays."""
        self._probes.close()

    def __repr__(self) -> str:
        where = "no overflow"
        if last := self.last_overflow:
            where = f"the last overflow at step {last.step:,}, in {last.module!r}, {last.direction}"
        return f"<ScalerWatch: {counted(self.steps, 'step')}, {where}>"

    def _begin(self) -> None:
        """The scaler's state may have been loaded since the last step."""
        self._before = self._state()

    def _state(self) -> tuple[float, int]:
        """The scale, and a count that every update moves unless it moves the scale."""
        if isinstance(self._scaler, MixedPrecision):
            return self._scaler.scaler.scale, self._scaler.scaler.steps
        state = self._scaler.state_dict()
        return state.get("scale", 1.0), state.get("_growth_tracker", 0)

    def _record(self, overflow: bool, after: float, before: float, norm: float | None) -> None:
        step, loss, self._losses = self.steps, mean_loss(self._losses), []
        is_loss_finite = math.isfinite(loss)
        if norm is None:
            self._steps_without_norm.append(step)
        if not (is_loss_finite and math.isfinite(norm or 0)):
            if not self._probes.saw_modules:
                warnings.warn(_NO_MODULES_SEEN, stacklevel=3)
            elif origin := self._probes.origin(is_loss_finite=is_loss_finite):
                self._overflows.append(Overflow(step, *origin, before))
        self._probes.clear(is_loss_finite=is_loss_finite)
        self._recording.add(step, overflow, after, before, math.nan if norm is None else norm, False, loss)
