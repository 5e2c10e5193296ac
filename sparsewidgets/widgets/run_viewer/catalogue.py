"""The runs and tags that a log folder held when it was last read: which can be chosen, and which are by default."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...errors import Error, suggest
from ...runs import loss_scales
from ...runs.event_file import Key
from ...runs.folder import LogFolder
from . import protocol

Names = tuple[str, ...]  # not a list, which could be changed in place without the widget hearing of it

MAX_RUNS = 32
MAX_TAGS = 24
MAX_VALUES = 10_000_000
FIRST_RUNS = 8
_VALUES_PER_RECORD = {"scalars": 1, "histograms": 100, "text": 100}
FIRST_TAGS = {"scalars": 4, "histograms": 1}


class Catalogue:
    """A catalogue never changes, so a choice can be checked against it while the folder is being read again."""

    def __init__(self, folder: LogFolder) -> None:
        self.version = folder.version
        self.counts = {run: folder.counts(run) for run in folder.runs}
        self.newest = {run: written for run in folder.runs if (written := folder.last_written(run))}
        self.began = {run: folder.last_began(run) for run in folder.runs}
        self.tags = {tag for counts in self.counts.values() for _, tag in counts}

    def written(self, run: str) -> float:
        """When the run was last written to, if only to begin it."""
        return max(self.began[run], self.newest[run][0] if run in self.newest else 0)

    def keys(self, runs: Iterable[str]) -> list[Key]:
        return sorted({key for run in runs for key in self.counts.get(run, ())}, key=lambda key: key[::-1])

    def total(self, kind: str) -> int:
        return sum(count for counts in self.counts.values() for (own, _), count in counts.items() if own == kind)

    def facts(self, name: str, path: str, problems: list[str], notes: list[str]) -> protocol.Facts:
        run = max(self.newest, key=self.newest.__getitem__, default=None)
        return {
            "name": name,
            "path": path,
            "problems": problems,
            "notes": notes,
            "tags": len(self.tags),
            "totals": {kind: self.total(kind) for kind in _VALUES_PER_RECORD},
            "newest": None if run is None else {"run": run, "step": self.newest[run][1]},
        }

    def listing(self, runs: Sequence[str], tags: Sequence[str]) -> protocol.Listing:
        """List all runs, the tags of the chosen runs, and the tags that are chosen already."""
        offered = {*tags, *(tag for _, tag in self.keys(runs))}
        kinds = {tag: kind for kind, tag in self.keys(self.counts) if tag in offered}
        endings = list(shared_endings(self.counts).items())
        return {"runs": list(self.counts), "tags": list(kinds.items()), "endings": endings}

    def first_runs(self) -> Names:
        """The runs that were written last."""
        return tuple(sorted(sorted(self.counts, key=lambda run: self.newest.get(run, (0, 0)))[-FIRST_RUNS:]))

    def first_tags(self, runs: Sequence[str]) -> Names:
        """A few of each kind, the losses first."""

        def interest(key: Key) -> tuple[bool, bool, bool, int]:
            tag, longest = key[1], max(self.counts[run][key] for run in runs if run in self.counts)
            scale = loss_scales.looks_like_one(tag)
            return (
                longest < 2,
                scale or "loss" not in tag.lower(),
                not scale,
                tag.endswith(("bias", "overflow", "/nans", "/infs", "/schedule")),
            )

        keys = sorted(self.keys(runs), key=interest)
        wanted = [tag for kind, most in FIRST_TAGS.items() for tag in [t for own, t in keys if own == kind][:most]]
        tags: list[str] = []
        for tag in dict.fromkeys(wanted or [tag for _, tag in keys[:2]]):
            if self._values(runs, [*tags, tag]) <= MAX_VALUES:
                tags.append(tag)
        return tuple(tags)

    def checked_runs(self, value: Any) -> Names:
        return _checked("run", value, self.counts, MAX_RUNS)

    def checked_tags(self, value: Any) -> Names:
        return _checked("tag", value, self.tags, MAX_TAGS)

    def check_size(self, runs: Sequence[str], tags: Sequence[str]) -> None:
        if (values := self._values(runs, tags)) > MAX_VALUES:
            raise Error(
                f"That is {values:,} values to draw, and the most is {MAX_VALUES:,}. "
                "Choose fewer runs or tags, or take the tables from sw.read_runs."
            )

    def _values(self, runs: Sequence[str], tags: Sequence[str]) -> int:
        records = (record for run in runs if run in self.counts for record in self.counts[run].items())
        return sum(count * _VALUES_PER_RECORD[kind] for (kind, tag), count in records if tag in tags)


def checked_to_come(noun: str, value: Any) -> Names:
    """Names for a folder that has no runs yet."""
    return _checked(noun, value, None, MAX_RUNS if noun == "run" else MAX_TAGS)


def _checked(noun: str, value: Any, known: Collection[str] | None, max_names: int) -> Names:
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = [value]
    names = list(value)
    for name in names:
        if not isinstance(name, str) or (known is not None and name not in known):
            raise Error(f"There is no {noun} {name!r:.120}.{suggest(str(name), known or ())}")
    if len(set(names)) > max_names:
        raise Error(f"The viewer shows up to {max_names} {noun}s at once, not {len(set(names)):,}. Choose fewer.")
    return tuple(dict.fromkeys(map(str, names)))


def later_runs(shown: Names, before: Catalogue, now: Catalogue) -> Names:
    """A live run takes the place of the one that has been silent longest.

    It must have just begun, or have written twice during that silence. Otherwise many live runs would take turns.
    """
    runs = list(shown)
    for run in sorted((run for run in now.counts if run not in shown), key=now.written):
        if len(runs) >= FIRST_RUNS:
            oldest = min(runs, key=now.written)
            has_begun = now.began[run] != before.began.get(run)
            if not (has_begun or now.written(oldest) < before.written(run) < now.written(run)):
                continue
            runs.remove(oldest)
        runs.append(run)
    return tuple(runs)


def later_tags(shown: Names, runs: Names, now: Catalogue) -> Names:
    """The cards on screen stay where they are. New tags only take the places that are free."""
    kinds = {tag: kind for kind, tag in now.keys(runs)}
    taken = Counter(kinds[tag] for tag in shown if tag in kinds)
    tags = list(shown)
    for tag in now.first_tags(runs):
        if tag not in shown and (not shown or taken[kinds[tag]] < FIRST_TAGS.get(kinds[tag], 0)):
            taken[kinds[tag]] += 1
            tags.append(tag)
    return tuple(tags)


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
    """Cut a long name within its shared ending. What is left may still have to be cut at the front."""
    if len(name) <= length or len(ending) < 8:
        return name
    return name[: max(length - 1, len(name) - len(ending) + 6)] + "…"
