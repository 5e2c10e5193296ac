"""The figures of a run."""

from dataclasses import dataclass

SAVED_PER_WEIGHT = 2
MASTER_COPY_PER_WEIGHT = 4


@dataclass(frozen=True)
class ScalerStatistics:
    """The figures of a run with loss scaling. None stands for a figure that is not known.

    Attributes:
        scale: The loss scale after the last step.
        overflows: How many steps overflowed.
        applied_steps: How many steps updated the weights.
        scale_changes: How often the scale moved.
        mean_grad_norm: The mean global norm over the applied steps, before clipping.
        is_stable: Whether under 10% of the last 100 steps overflowed.
        weights: The number of weights that were trained.

    Example:
        >>> statistics = sw.diagnose(sw.simulate(sw.Scenario([1, 2], steps=10))).statistics
        >>> statistics.overflows, statistics.applied_steps
        (2, 8)
    """

    scale: float
    overflows: int
    applied_steps: int | None
    scale_changes: int
    mean_grad_norm: float | None
    is_stable: bool | None
    weights: int | None

    @property
    def memory_saved(self) -> int | None:
        """The bytes that 16-bit weights save over float32."""
        return None if self.weights is None else SAVED_PER_WEIGHT * self.weights

    @property
    def master_copy_cost(self) -> int | None:
        """The bytes of the float32 copy that training updates. It is twice the saving."""
        return None if self.weights is None else MASTER_COPY_PER_WEIGHT * self.weights


Statistics = ScalerStatistics  # pickles from the first release have this name
