"""`sw.MixedPrecision`: a scaled backward pass and a guarded optimizer step, for the user's own loop."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import torch

from .. import checks
from ..errors import Error
from .recording import Recording, mean_loss
from .rules import float32
from .scaler import LossScaler, ScaleCollapse, ScalerStatistics, checked_scaler

_VERSION = 2
_HALVES = (torch.float16, torch.bfloat16)
# Below this, squares may have underflowed in float32.
_TRUSTED_FROM = 1e-15
_CLIP_EPSILON = 1e-6


class MixedPrecision:
    """Loss scaling, clipping and gradient accumulation for your own training loop.

    Call `backward(loss)` and `step()` for each batch, in place of `zero_grad`, `loss.backward` and `optimizer.step`.
    `optimizer.step` is only called for an applied step, so its hooks never see a skipped one. The unscaled gradients
    stay in `.grad` until the next `backward`.

    Args:
        optimizer: Any torch optimizer but LBFGS. Its 16-bit parameters are replaced by float32 copies.
        scaler: The `LossScaler` to use. The default follows torch's rules.
        clip_norm: The largest global norm of the unscaled gradients. None does not clip.
        accumulate: How many micro-batches are averaged into one step.
        log: Anything with `add_scalar(tag, value, step)`, such as a `RunWriter`. It gets the scale, the overflows and
            the gradient norm.

    Attributes:
        applied: Whether the last step was applied. None before the first, and while micro-batches are gathered.
        grad_norm: The last step's global norm, unscaled and before clipping.

    Example:
        >>> module = torch.nn.Linear(4, 1)
        >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1), sw.LossScaler(init_scale=2**17))
        >>> for _ in range(3):
        ...     with torch.autocast("cpu", torch.float16):
        ...         loss = module(torch.ones(4)).sum()
        ...     mixed.backward(loss)
        ...     print(mixed.step(), mixed.scaler.scale)
        False 65536.0
        False 32768.0
        True 32768.0
    """

    @checks.strict_options
    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        scaler: LossScaler | None = None,
        *,
        clip_norm: float | None = None,
        accumulate: int = 1,
        log: Any = None,
    ) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise Error(f"optimizer must be a torch optimizer, not a {type(optimizer).__name__}.")
        if isinstance(optimizer, torch.optim.LBFGS):
            raise Error(
                "LBFGS takes gradients inside its own step, where they cannot be unscaled. Use another optimizer."
            )
        if log is not None and not callable(getattr(log, "add_scalar", None)):
            raise Error(f"log must have an add_scalar method, as sw.RunWriter has. A {type(log).__name__} has none.")
        self.optimizer = optimizer
        self.scaler = LossScaler() if scaler is None else checked_scaler(scaler)
        self.applied: bool | None = None
        self.grad_norm: float | None = None
        self._clip_norm = None if clip_norm is None else checks.positive("clip_norm", clip_norm)
        self._accumulate = checks.whole("accumulate", accumulate, minimum=1)
        self._log = log
        self._masters = Masters.of(optimizer)
        self._hooks: list[Callable[[], object]] = []
        self._gathered = 0
        self._losses: list[torch.Tensor] = []
        self._recording = Recording()

    def backward(self, loss: torch.Tensor) -> None:
        """Add the gradients of one micro-batch's scaled loss. The first micro-batch of a step clears the old ones.

        Args:
            loss: A tensor of one value, not scaled, that has a gradient.

        Example:
            >>> module = torch.nn.Linear(4, 1)
            >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1))
            >>> mixed.backward(module(torch.ones(4)).sum())
            >>> module.bias.grad.item() == mixed.scaler.scale
            True
        """
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise Error("loss must be a tensor of one value that has a gradient. Take its mean, and do not detach it.")
        if self._gathered == self._accumulate:
            raise Error(
                f"Call step() after backward(). To average over more batches, raise accumulate={self._gathered}."
            )
        if not self._gathered:
            self._losses = []
            self._masters.adopt()
            self._masters.drop_gradients()
            for parameter in self._parameters():
                parameter.grad = None
        if loss.element_size() < 4:
            loss = loss.float()
        ((loss / self._accumulate if self._accumulate > 1 else loss) * float32(self.scaler.scale)).backward()
        self._masters.collect_gradients()
        self._losses.append(loss.detach().reshape(()).clone())
        self._gathered += 1
        self.applied = None

    def step(self) -> bool:
        """Unscale, check, clip and update, once `accumulate` micro-batches are in. Before that it does nothing.

        Returns:
            Whether the weights were updated.

        Raises:
            ScaleCollapse: Where no scale can keep the gradients finite.

        Example:
            >>> module = torch.nn.Linear(4, 1)
            >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1), accumulate=2)
            >>> for batch in torch.ones(2, 4):
            ...     mixed.backward(module(batch).sum())
            ...     print(mixed.step())
            False
            True
        """
        if not self._gathered:
            raise Error("There are no gradients to step with. Call backward(loss) of this MixedPrecision first.")
        return self._gathered == self._accumulate and self.flush()

    def flush(self) -> bool:
        """Step now, with the average of the micro-batches that are in. Call it at the end of an epoch.

        Returns:
            Whether the weights were updated. False if no micro-batch was waiting.

        Example:
            >>> module = torch.nn.Linear(4, 1)
            >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1), accumulate=8)
            >>> mixed.backward(module(torch.ones(4)).sum())
            >>> mixed.step(), mixed.flush()
            (False, True)
        """
        if not self._gathered:
            return False
        gathered, self._gathered, self.applied, scale = self._gathered, 0, False, self.scaler.scale
        inverse = float32(1 / float32(scale)) if float32(scale) else math.inf
        if inverse == math.inf or scale == math.inf:
            self._record(True, scale, math.nan, collapsed=True)
            raise ScaleCollapse(
                f"The loss scale has reached {scale:g}, and unscaling by it would ruin the weights. They are unharmed. "
                "Look for a NaN in the data or the forward pass, then call scaler.reset()."
            )
        gradients = self._gradients()
        _multiply(gradients, inverse * self._accumulate / gathered)
        norm = global_norm(gradients)
        if self._hooks and math.isfinite(norm):
            for hook in list(self._hooks):
                hook()
            gradients = self._gradients()
            norm = global_norm(gradients)
        self.grad_norm, overflow = norm, not math.isfinite(norm)
        try:
            self.applied = self.scaler.update(overflow)
        except ScaleCollapse:
            self._record(overflow, scale, norm, collapsed=True)
            raise
        if self.applied:
            if self._clip_norm is not None:
                _clip(gradients, norm, self._clip_norm)
            self._masters.follow_edits()
            self.optimizer.step()
        self._record(overflow, scale, norm, collapsed=overflow and self.applied)
        return self.applied

    def master(self, parameter: torch.Tensor) -> torch.Tensor:
        """The tensor that the optimizer updates for a parameter, and whose `.grad` is unscaled.

        Args:
            parameter: One of the module's parameters.

        Returns:
            The float32 copy of a 16-bit parameter, and any other parameter itself.

        Example:
            >>> module = torch.nn.Linear(4, 1).half()
            >>> sw.MixedPrecision(torch.optim.SGD(module.parameters())).master(module.weight).dtype
            torch.float32
        """
        return self._masters.pairs.get(parameter, parameter)

    def on_gradients(self, hook: Callable[[], object]) -> Callable[[], None]:
        """Call a function in each step whose gradients are finite, after unscaling and before clipping.

        Args:
            hook: A function without arguments. It may change the gradients.

        Returns:
            A function that removes the hook.

        Example:
            >>> module = torch.nn.Linear(4, 1)
            >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1))
            >>> remove = mixed.on_gradients(lambda: print(module.bias.grad.item()))
            >>> mixed.backward(module(torch.ones(4)).sum())
            >>> applied = mixed.step()
            1.0
        """
        self._hooks.append(hook)
        return lambda: self._hooks.remove(hook) if hook in self._hooks else None

    @property
    def history(self) -> pd.DataFrame:
        """A row per step, for `sw.diagnose` and `sw.ScalerLab`."""
        table = self._recording.table()
        table.attrs["weights"] = sum(parameter.numel() for parameter in self._parameters())
        return table

    @property
    def statistics(self) -> ScalerStatistics:
        """The scale, the counts of steps and the mean gradient norm so far."""
        scaler, history = self.scaler, self.history
        finite = history["grad_norm"][~history["overflow"]]
        counts = (scaler.overflows, scaler.applied_steps, scaler.scale_changes)
        mean = float(finite.mean()) if len(finite) else None
        return ScalerStatistics(scaler.scale, *counts, mean, scaler.is_stable, history.attrs["weights"])

    def state_dict(self) -> dict[str, Any]:
        """What is needed to resume, between two steps. Save the module's and the optimizer's own state beside it.

        Returns:
            The scaler, the history and any float32 copies, for `torch.save`.

        Example:
            >>> module = torch.nn.Linear(4, 1)
            >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1))
            >>> torch.save(mixed.state_dict(), "mixed.pt")
        """
        if self._gathered:
            raise Error(f"{self._gathered} micro-batches are waiting, and would be lost. Call flush() before saving.")
        masters = [master.detach().clone() for master in self._masters.pairs.values()]
        rows = self._recording.as_tensor()
        return {"version": _VERSION, "scaler": self.scaler.state_dict(), "masters": masters, "history": rows}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Resume from a saved state.

        Args:
            saved: What `state_dict` returned, for an optimizer over the same model.

        Example:
            >>> module = torch.nn.Linear(4, 1)
            >>> mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), lr=0.1))
            >>> saved = mixed.state_dict()
            >>> mixed.backward(module(torch.ones(4)).sum())
            >>> applied = mixed.step()
            >>> mixed.load_state_dict(saved)
            >>> mixed.scaler.steps
            0
        """
        is_complete = isinstance(saved, Mapping) and {"version", "masters", "history"} <= set(saved)
        if not is_complete or saved["version"] not in (1, _VERSION):
            raise Error(f"Expected what MixedPrecision.state_dict() returned, in version 1 to {_VERSION}.")
        if [master.shape for master in saved["masters"]] != [parameter.shape for parameter in self._masters.pairs]:
            raise Error("The saved float32 copies do not fit this optimizer's 16-bit parameters. Is it the same model?")
        self.scaler.load_state_dict(saved.get("scaler", {}))
        for master, value in zip(self._masters.pairs.values(), saved["masters"], strict=True):
            master.detach().copy_(value)
        self._recording, self._gathered = Recording.of(saved["history"], has_losses=saved["version"] > 1), 0

    def _parameters(self) -> list[torch.Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def _gradients(self) -> list[torch.Tensor]:
        found = []
        for parameter in self._parameters():
            if (gradient := parameter.grad) is None:
                continue
            if gradient.is_sparse:
                parameter.grad = gradient.coalesce()
                gradient = parameter.grad._values()
            found.append(gradient.detach() if gradient.requires_grad else gradient)
        return found

    def _record(self, overflow: bool, scale_before: float, norm: float, *, collapsed: bool) -> None:
        # The history goes on counting if the scaler is reset.
        step = max(self.scaler.steps - 1, self._recording.next_step)
        self._recording.add(step, overflow, self.scaler.scale, scale_before, norm, collapsed, mean_loss(self._losses))
        if self._log is not None:
            self._log.add_scalar("precision/loss_scale", self.scaler.scale, step)
            self._log.add_scalar("precision/overflow", float(overflow), step)
            if not overflow:
                self._log.add_scalar("precision/grad_norm", norm, step)


class Masters:
    """Float32 copies of 16-bit parameters, since an update that is small beside its weight would be lost in 16 bits.

    The copies take the parameters' places in the optimizer, and are written back after each of its steps.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.pairs: dict[torch.Tensor, torch.Tensor] = {}
        self._optimizer = optimizer
        self._groups_seen = 0
        self.adopt()

    @staticmethod
    def of(optimizer: torch.optim.Optimizer) -> "Masters":
        """One per optimizer, so that running a cell again finds the copies that it made before."""
        if "_sparsewidgets_masters" not in vars(optimizer):
            vars(optimizer)["_sparsewidgets_masters"] = Masters(optimizer)
        masters: Masters = vars(optimizer)["_sparsewidgets_masters"]
        return masters

    def adopt(self) -> None:
        """Make copies for the parameter groups that were added to the optimizer since the last call."""
        optimizer = self._optimizer
        for group in optimizer.param_groups[self._groups_seen :]:
            for place, parameter in enumerate(group["params"]):
                if parameter.dtype not in _HALVES:
                    continue
                if not self.pairs:
                    optimizer.register_step_post_hook(self._write_back)
                master = torch.nn.Parameter(parameter.detach().float(), parameter.requires_grad)
                group["params"][place] = self.pairs[parameter] = master
                if parameter in optimizer.state:
                    optimizer.state[master] = {key: _wide(v) for key, v in optimizer.state.pop(parameter).items()}
        self._groups_seen = len(optimizer.param_groups)

    def drop_gradients(self) -> None:
        for parameter in self.pairs:
            parameter.grad = None

    def collect_gradients(self) -> None:
        """Add each parameter's gradient to its copy's, so that micro-batches are summed in float32."""
        for parameter, master in self.pairs.items():
            if parameter.grad is not None:
                master.grad = parameter.grad.float() if master.grad is None else master.grad.add_(parameter.grad)
                parameter.grad = None

    def follow_edits(self) -> None:
        """A weight that was loaded, pruned or otherwise set since the last step wins over its copy."""
        for parameter, master in self.pairs.items():
            now, kept = parameter.detach(), master.detach()
            torch.where(kept.to(now.dtype) == now, kept, now, out=kept)

    def _write_back(self, *hook_arguments: Any) -> None:
        for parameter, master in self.pairs.items():
            parameter.detach().copy_(master.detach())


def _wide(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _HALVES else value


def global_norm(tensors: list[torch.Tensor]) -> float:
    """Finite exactly when every value is, so it also detects an overflow. A GPU is waited for once."""
    if not tensors:
        return 0.0
    norms = torch._foreach_norm(tensors)
    device = norms[0].device
    norm = torch.linalg.vector_norm(torch.stack([n if n.device == device else n.to(device) for n in norms])).item()
    if _TRUSTED_FROM < norm < math.inf or math.isnan(norm):
        return float(norm)
    peaks = [(tensor, float(tensor.abs().max())) for tensor in tensors if tensor.numel()]
    if any(peak == math.inf for _, peak in peaks):
        return math.inf
    return math.hypot(*(peak * float(torch.linalg.vector_norm(tensor / peak)) for tensor, peak in peaks if peak))


def _multiply(tensors: list[torch.Tensor], factor: float) -> None:
    if tensors and factor != 1:
        torch._foreach_mul_(tensors, factor)


def _clip(tensors: list[torch.Tensor], norm: float, max_norm: float) -> None:
    """The arithmetic is that of `torch.nn.utils.clip_grad_norm_`, wherever that does not overflow."""
    if norm + _CLIP_EPSILON < max_norm * 0.999 or not tensors:
        return
    dtype = tensors[0].real.dtype if norm < 1e30 else torch.float64
    _multiply(tensors, min(float(max_norm / (torch.tensor(norm, dtype=dtype, device="cpu") + _CLIP_EPSILON)), 1))
