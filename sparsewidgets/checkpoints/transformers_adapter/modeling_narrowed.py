"""Builds a model of transformers whose config cannot say its shapes. It needs only torch and transformers.

The config's `narrowed` setting lists the blocks and heads that are kept, and the tensors that are smaller than the
class makes them. This module has a class of that kind under the name of each model class of transformers.
"""

import copy
import functools
from typing import Any

from ...model.resizing import keep_blocks, shrink_to

_ADVICE = "this model is narrowed, so load it with an Auto class and trust_remote_code=True, or with sw.load"
#: The stock class would make up the blocks that are gone, and say so only in a log. Either of these settings makes
#: its from_pretrained raise instead. Older releases know only the first, and save_pretrained keeps only the second.
REFUSAL = {"transformers_weights": _ADVICE, "fusion_config": {_ADVICE: True}}


@functools.cache
def narrowed_class(stock: Any) -> Any:
    class Narrowed(stock):
        stock_class = stock

        def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
            super().__init__(config, *args, **kwargs)
            if narrowed := getattr(config, "narrowed", None):
                keep_blocks(self, narrowed["blocks"])
                shrink_to(self, narrowed["shapes"])

        @classmethod
        def from_pretrained(cls, *args: Any, config: Any = None, **kwargs: Any) -> Any:
            lifted: dict[str, Any] = {"transformers_weights": None, "fusion_config": {}}
            if hasattr(config, "model_type"):
                config = copy.deepcopy(config)
                config.update(lifted)
            else:
                kwargs |= lifted
            loaded = super().from_pretrained(*args, config=config, **kwargs)
            (loaded[0] if isinstance(loaded, tuple) else loaded).config.update(REFUSAL)
            return loaded

        @classmethod
        def is_custom_code(cls) -> bool:
            """transformers would otherwise leave out its rules for renaming this architecture's tensors."""
            return False

    # Pipelines and losses go by the name of the class.
    Narrowed.__name__ = Narrowed.__qualname__ = stock.__name__
    return Narrowed


def __getattr__(name: str) -> Any:
    if not name[0].isupper():  # Python asks for `__path__` at each import, and transformers takes seconds to load
        raise AttributeError(name)
    import transformers

    stock = getattr(transformers, name, None)
    if not (isinstance(stock, type) and issubclass(stock, transformers.PreTrainedModel)):
        raise AttributeError(f"transformers has no model class {name!r}.")
    return narrowed_class(stock)
