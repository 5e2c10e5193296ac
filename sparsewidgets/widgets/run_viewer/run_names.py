"""Telling long run names apart where there is little room."""

import itertools
import os
import re
from collections.abc import Iterable


def shared_endings(names: Iterable[str]) -> dict[str, str]:
    """The whole words at each name's end that another name has too, such as the host in torch's default names.

    What comes just before them is where the names differ, so a name that must be cut loses its ending first.
    """
    endings: dict[str, str] = {}
    for pair in itertools.pairwise(sorted(name[::-1] for name in names)):
        words = re.search(r"[_/ ].*", os.path.commonprefix(pair)[::-1])  # noqa: RUF071 - these are no paths
        for name in (each[::-1] for each in pair):
            if words and len(endings.get(name, "")) < len(words[0]) < len(name):
                endings[name] = words[0]
    return endings


def shortened(name: str, ending: str, length: int) -> str:
    """Without as much of its shared ending as is too long. What is left may still have to be cut at the front."""
    if len(name) <= length or len(ending) < 8:
        return name
    return name[: max(length - 1, len(name) - len(ending) + 6)] + "…"
