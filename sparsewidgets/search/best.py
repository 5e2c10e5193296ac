"""What a search returns."""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .. import checks
from ..errors import Error
from ..paths import PathLike
from ..plans.plan import Plan
from ..plans.results import Result
from ..tasks.metrics import Measurement

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Best:
    """The model that `sw.compress` chose.

    Attributes:
        plan: Its plan.
        format: The file that was measured and that `save` writes: "safetensors", "compact", "onnx" or "gguf".
        bytes: The size of that file.
        speed: As a multiple of the dense model's in torch. NaN if it was not timed, and a note then says why.
        metric: On the examples that the search chose on, where it is likely to be a little too kind.
        confirmed: On examples that the search did not choose on, or None if there are none.
        bound: The worst metric that was acceptable, which may have followed from `within`.
        table: Every measured result. `sw.plots.trade_offs` draws it.
        summary: Sentences on this model, which say which figure is which.
        notes: Sentences on what the search left out, and on anything to be wary of.
    """

    plan: Plan
    result: Result
    confirmed: Measurement | None
    table: "pd.DataFrame"
    summary: list[str]
    notes: list[str]
    bound: float = math.nan
    # The summary and the notes without the text of any error, which may quote a path or an example.
    reported: list[str] = field(default_factory=list)

    @property
    def format(self) -> str:
        return self.result.format

    @property
    def bytes(self) -> int:
        return self.result.bytes

    @property
    def speed(self) -> float:
        return self.result.speed

    @property
    def metric(self) -> float:
        return self.result.metric

    @checks.strict_options
    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Export the very model that was measured, as `Plan.save` does.

        Args:
            folder: Where the files go.
            overwrite: Whether a folder that holds anything may be written to.

        Returns:
            The folder.
        """
        return self.plan.save(folder, overwrite=overwrite, format=self.result.format)

    @checks.strict_options
    def report(
        self, path: PathLike, *, overwrite: bool = False, quote_examples: bool = False, show_weights: bool = False
    ) -> Path:
        """Write the Explorer's page on this model: one HTML file whose sliders work without Python or a network.

        It has the summary and all the results. By default it holds no example and no weight, so it can be published.

        Args:
            path: The file to write.
            overwrite: Whether a file that is there may be replaced.
            quote_examples: Whether it names your examples and shows up to 40 of them, with what the models answer.
            show_weights: Whether it has the masks of as many layers as fit, which show some of the dense weights.

        Returns:
            The file.
        """
        from ..widgets.common.sharing import save_page
        from ..widgets.explorer.page import search_page

        make = partial(search_page, self, quote_examples=quote_examples, show_weights=show_weights)
        return save_page(make, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return "\n".join([*self.summary, *self.notes])


class BoundNotMet(Error):
    """No model that `sw.compress` measured is smaller or faster than the dense one, and within the bound.

    Attributes:
        closest: The `sw.Best` with the best metric among those that are smaller or faster. None if there is none.
    """

    def __init__(self, message: str, closest: Best | None = None) -> None:
        super().__init__(message)
        self.closest = closest
