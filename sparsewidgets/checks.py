"""Checks of arguments, shared by the public functions and the widgets."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, ParamSpec, TypeVar

from .errors import Error, suggest

P = ParamSpec("P")
R = TypeVar("R")


def number(name: str, value: Any) -> float:
    """A finite real number, as a float. Scalars of numpy and torch count; True and False do not."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Error(f"{name} must be a number, not {value!r:.80}.")
    try:
        if math.isfinite(value):
            return float(value)
    except OverflowError:
        raise Error(f"{name} is too large.") from None
    raise Error(f"{name} must be a finite number, not {value!r}.")


def fraction(name: str, value: Any) -> float:
    share = number(name, value)
    if not 0 <= share <= 1:
        hint = f" For {share:g}%, write {share / 100:g}." if 1 < share <= 100 else ""
        raise Error(f"{name} must be a fraction from 0 to 1, not {share:g}.{hint}")
    return share


def whole(name: str, value: Any, minimum: int = 0, maximum: int = 2**53) -> int:
    """A whole number. The default maximum is the largest that a browser holds exactly."""
    if not number(name, value).is_integer() or value < minimum:
        raise Error(f"{name} must be a whole number, {minimum} or more, not {value!r}.")
    if value > maximum:
        raise Error(f"{name} must be at most {maximum:,}, not {value!r}.")
    return int(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of `choices`, whatever its letter case."""
    spelt = value.strip().lower() if isinstance(value, str) else None
    if spelt is None or spelt not in choices:
        raise Error(f"Unknown {name} {value!r:.80}. Choose from: {', '.join(choices)}.")
    return spelt


def known_options(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    for option in given:
        if option not in known:
            raise Error(f"{owner} has no option {option!r}.{suggest(option, known)}")


def strict_options(function: Callable[P, R]) -> Callable[P, R]:
    """Answer a misspelt keyword with an `Error` that names the closest one."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]
    owner = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        known_options(owner, kwargs, known)
        return function(*args, **kwargs)

    return checked


def names(option: str, given: Any) -> tuple[str, ...]:
    listed = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{option} must list layer names or globs, as in ['fc.weight'], not {given!r:.80}.")
    return listed


Names = str | Iterable[str] | None


def chosen(names: Names, known: Collection[str], what: str, aliases: Mapping[str, str] | None = None) -> list[str]:
    """The known names that some names or globs match, in the order asked for and each once. None chooses all."""
    if names is None:
        return list(known)
    targets = {**(aliases or {}), **{name: name for name in known}}
    found: list[str] = []
    for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
        if not isinstance(name, str):
            raise Error(f"names must be strings or globs, not {name!r:.80}.")
        matches = [name] if name in targets else [each for each in (*known, *targets) if fnmatchcase(each, name)]
        if not matches:
            raise Error(f"There is no {what} {name!r}.{suggest(name, targets)}")
        found += [targets[match] for match in matches]
    return list(dict.fromkeys(found))


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise Error(f"{name} must be True or False, not {value!r:.80}.")
    return value


def positive(name: str, value: Any) -> float:
    if (found := number(name, value)) <= 0:
        raise Error(f"{name} must be above 0, not {found:g}.")
    return found
