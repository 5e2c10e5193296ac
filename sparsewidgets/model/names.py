"""Choosing things by name or glob."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from ..errors import Error, suggest

Names = str | Iterable[str] | None


def chosen(names: Names, known: Collection[str], what: str, aliases: Mapping[str, str] | None = None) -> list[str]:
    """In the order asked for, each once. None chooses all."""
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
