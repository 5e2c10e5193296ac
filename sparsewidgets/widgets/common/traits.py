"""The widgets' traits: checked inputs, outputs that only Python writes, and writes from several threads."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import traitlets

from ... import turns
from ...errors import Error

T = TypeVar("T")


class TraitValueError(Error, traitlets.TraitError):
    """A refused trait value. traitlets only rolls a group of writes back for its own error type."""


@contextmanager
def refusing_trait() -> Iterator[None]:
    """Make an `Error` in a validator refuse the value."""
    try:
        yield
    except Error as error:
        raise TraitValueError(str(error)) from error


class Checked(traitlets.Any):
    """A trait that its validator alone checks, so that a wrong type gets an `sw.Error` too. `Any` lets None past it."""

    allow_none = False


@dataclass
class Output(Generic[T]):
    """Holds an output's value, so that a thread can publish while traitlets is holding notifications for another."""

    value: T | None = None


def output() -> Any:
    """A trait that is written with `Widget._publish`."""
    return traitlets.Instance(Output, ()).tag(sync=True, to_json=lambda held, widget: held.value)


class SerialTraits(traitlets.HasTraits):
    """Lets several threads write traits.

    traitlets holds notifications by swapping a method of the object, so a write from another thread would be swallowed
    or left unchecked. Here writes hold a lock. Observers are called after it, since they may wait for another thread.
    This class must come after ipywidgets' among the bases, so that the browser hears of writes in their order.
    """

    def setup_instance(self, /, *args: Any, **kwargs: Any) -> None:
        self._trait_lock = turns.Lock()
        # Those of the thread that holds it.
        self._changes: deque[traitlets.Bunch] | None = None
        self._couplings: dict[str, Callable[[], None]] = {}
        super().setup_instance(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(type(self), name, None), traitlets.TraitType):
            with self._writing():
                super().__setattr__(name, value)
        else:
            super().__setattr__(name, value)

    def set_trait(self, name: str, value: Any) -> None:
        with self._writing():
            super().set_trait(name, value)

    @contextmanager
    def hold_trait_notifications(self) -> Iterator[None]:
        with self._writing(), super().hold_trait_notifications():
            yield

    def notify_change(self, change: traitlets.Bunch) -> None:
        with self._writing() as changes:
            changes.append(change)

    def _couple(self, names: list[str], follow: Callable[[], None]) -> None:
        """Tie traits that say the same thing. `follow` sets the others under the same lock, so they never disagree."""
        self._couplings |= dict.fromkeys(names, follow)

    @contextmanager
    def _writing(self) -> Iterator[deque[traitlets.Bunch]]:
        """No other thread writes a trait in here."""
        # The stack calls every observer even if one raises, or a user's could keep the figures from following.
        with ExitStack() as observers, self._trait_lock:
            if self._changes is not None:
                yield self._changes
                return
            changes = self._changes = deque()
            made = []
            try:
                yield changes
                while changes:
                    made.append(change := changes.popleft())
                    if follow := self._couplings.get(change["name"]):
                        follow()
            finally:
                self._changes = None
                for change in reversed([*made, *changes]):
                    observers.callback(super().notify_change, change)
