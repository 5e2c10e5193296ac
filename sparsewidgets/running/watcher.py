"""The base of whatever watches the operators of a model's run."""

from typing import Any, Self

from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode


class OperatorWatcher(TorchDispatchMode):
    """Only for its own thread. torch's class also sets flags for the whole process, which two threads can leave set."""

    supports_higher_order_operators = True

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *error: Any) -> None:
        _pop_mode()
