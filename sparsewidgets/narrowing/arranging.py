"""How a model is put together without some channels or blocks, so that it gives what it should.

A transformers model gets a new config, if the stock class computes the same function from that. In any other model the
blocks move up. Where that would change the outputs, each removed block leaves a `Skipped` in its place.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from ..analysis.calibration import Calibration
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..checkpoints.transformers_adapter.sizes import renumber_alignment_heads, shapes_of, take_settings
from ..errors import Error, listed
from ..model.live import from_module
from ..model.model import Model
from ..model.resizing import Bypass
from ..running.stand_in import stand_in
from .blocks import Influences, block_groups, block_influences, pass_over
from .removal import Removal, as_model, narrowed_module
from .settings import varies_by_place
from .trial import Outputs, trial_of


@dataclass(frozen=True)
class Arrangement:
    stock: nn.Module | None = None  # the architecture of the new config
    bypasses: Mapping[str, Bypass] | None = None

    def module(self, model: Model, removal: Removal) -> nn.Module:
        module = narrowed_module(model, removal, self.bypasses)
        if self.stock is not None:
            take_settings(module, self.stock)
            renumber_alignment_heads(module, removal.blocks)
        return module


def influences(calibration: Calibration) -> Influences:
    def measure() -> Influences:
        blocks = [group.block for group in block_groups(calibration.model).groups if group.block]
        return calibration.without_padding(partial(block_influences, calibration.model, blocks))

    return calibration.once("block influences", measure)


def arrange(calibration: Calibration, removal: Removal, stock: nn.Module | None) -> Arrangement:
    """The first that is right by value. `stock` is the architecture of a config that has the new sizes."""
    model, trial = calibration.model, trial_of(calibration)
    if removal.blocks:
        options = [*moving_up(calibration, removal, stock), *in_place(calibration, removal)]
        if found := first_right(calibration, removal, options):
            return found
        raise Error(f"{model.name} cannot do without {listed(removal.blocks)}: the other blocks would change.")
    try:
        with model.using_devices():
            expected = trial.run(narrowed_module(model, removal))
        if expected.main.shape != trial.shape:
            raise Error(f"Its output has the shape {tuple(expected.main.shape)}, and not {tuple(trial.shape)}.")
    except Error as error:
        raise Error(f"{model.name} does not run at these sizes. {error}") from error
    is_said = stock is not None and _is_right(calibration, removal, Arrangement(stock), expected)
    return Arrangement(stock if is_said else None)


def moving_up(calibration: Calibration, removal: Removal, stock: nn.Module | None) -> list[Arrangement]:
    """Never under a config that still describes the blocks by their old places."""
    model = calibration.model
    if stock is None and (is_hugging_face(model) or varies_by_place(model, removal.blocks)):
        return []
    return [Arrangement(stock)]


def in_place(calibration: Calibration, removal: Removal) -> list[Arrangement]:
    bypasses = influences(calibration).bypasses
    return [Arrangement(bypasses=bypasses)] if bypasses.keys() >= set(removal.blocks) else []


def first_right(calibration: Calibration, removal: Removal, options: Sequence[Arrangement]) -> Arrangement | None:
    """Without its blocks, a model must give what the dense one gives when they are passed over."""
    with stand_in(calibration.model) as module:
        pass_over(module, removal.blocks, influences(calibration).branches)
        try:
            expected = trial_of(calibration).run(module)
        except Error:
            return None
    del module
    return next((each for each in options if _is_right(calibration, removal, each, expected)), None)


def _is_right(calibration: Calibration, removal: Removal, arrangement: Arrangement, expected: Outputs) -> bool:
    model, trial = calibration.model, trial_of(calibration)
    with suppress(Error), model.using_devices():
        module = arrangement.module(model, removal)
        if arrangement.stock is not None:
            with stand_in(_as_loaded(as_model(module, model), arrangement.stock)) as loaded:
                if not trial.agree(trial.run(loaded), expected, same_sums=True):
                    return False
            del loaded
        return trial.agree(trial.run(module), expected, same_sums=True)
    return False


def _as_loaded(model: Model, stock: nn.Module) -> Model:
    """As `from_pretrained` would load it: the stock class works out the buffers that no checkpoint holds."""
    empty = from_module(stock)
    if shapes_of(empty) != shapes_of(model) or not empty.buffers.keys() <= model.buffers.keys():
        raise Error("The config builds other tensors.")
    buffers = {
        name: model.buffers[name] if name in empty.extras else own.to(model.buffers[name].dtype)
        for name, own in empty.buffers.items()
    }
    return replace(model, module=stock, changed_buffers=buffers)
