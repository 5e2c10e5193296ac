"""A log folder as the viewer shows it, and as following it would show it."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import Error, counted, suggest
from ...paths import PathLike
from ...runs import loss_scales
from ...runs.folder import LogFolder
from . import protocol
from .catalogue import MAX_TAGS, Catalogue, Names, checked_to_come, later_runs, later_tags
from .payloads import Cards

_MAX_LINES = 25
NOTHING: protocol.Outputs = {"_ahead": None, "_ahead_listing": None, "_ahead_base": None}


class Choice(NamedTuple):
    runs: Names
    tags: Names


class Scene:
    """Only one thread at a time may use a scene, but any may read its `catalogue`."""

    def __init__(
        self, log_dir: PathLike, runs: Sequence[str] | None, tags: Sequence[str] | None, *, live: bool
    ) -> None:
        self.folder = LogFolder(log_dir, awaited=live)
        catalogue = self.catalogue = Catalogue(self.folder)
        # Names that were given for a folder without runs are shown once they appear.
        self._awaited = Choice((), ())
        if not catalogue.counts:
            self._awaited = Choice(
                () if runs is None else checked_to_come("run", runs),
                () if tags is None else checked_to_come("tag", tags),
            )
            runs, tags = (None if runs is None else ()), (None if tags is None else ())
        chosen_runs = catalogue.first_runs() if runs is None else catalogue.checked_runs(runs)
        chosen_tags = catalogue.first_tags(chosen_runs) if tags is None else catalogue.checked_tags(tags)
        catalogue.check_size(chosen_runs, chosen_tags)
        self.first_choice = Choice(chosen_runs, chosen_tags)
        # Until the user chooses, runs and tags that appear later are shown too.
        self._default_runs = chosen_runs if runs is None else None
        self._default_tags = chosen_tags if tags is None else None
        self._typed_path = str(log_dir)
        self._cards = Cards()
        self._listing = catalogue.listing(*self.first_choice)

    @property
    def has_news(self) -> bool:
        return self.folder.version != self.catalogue.version

    def take_news(self, choice: Choice) -> Choice:
        """Catalogue the folder anew, and return what becomes of the choice."""
        before, catalogue = self.catalogue, Catalogue(self.folder)
        self.catalogue = catalogue
        runs = tuple(run for run in choice.runs if run in catalogue.counts)
        tags = tuple(tag for tag in choice.tags if tag in catalogue.tags)
        still_there = Choice(runs, tags)
        if choice.runs == self._default_runs:
            runs = self._default_runs = later_runs(runs, before, catalogue)
        runs += tuple(run for run in self._awaited.runs if run in catalogue.counts.keys() - before.counts.keys())
        if choice.tags == self._default_tags:
            tags = self._default_tags = later_tags(tags, runs, catalogue)[:MAX_TAGS]
        tags += tuple(tag for tag in self._awaited.tags if tag in catalogue.tags - before.tags)
        try:
            catalogue.check_size(runs, tags)
            return Choice(catalogue.checked_runs(runs), catalogue.checked_tags(tags))
        except Error:
            return still_there

    def fork(self) -> "Scene":
        """A scene that can read on without changing this one."""
        twin = copy.copy(self)
        twin.folder, twin._cards = copy.deepcopy(self.folder), copy.copy(self._cards)
        return twin

    def outputs(self, choice: Choice, *, live: bool) -> protocol.Outputs:
        folder, catalogue = self.folder, self.catalogue
        if (listing := catalogue.listing(*choice)) != self._listing:  # an equal one is not sent again
            self._listing = listing
        facts = catalogue.facts(folder.name, self._typed_path, folder.problems(live=live), self._notes(choice.runs))
        return {"_facts": facts, "_listing": self._listing, **self._cards.outputs(folder, catalogue, *choice)}

    def headline(self) -> str:
        catalogue = self.catalogue
        totals = {"run": len(catalogue.counts), "scalar": catalogue.total("scalars")}
        totals |= {"histogram": catalogue.total("histograms"), "text": catalogue.total("text")}
        return f"{self.folder.name}: {', '.join(counted(count, noun) for noun, count in totals.items())}"

    def text(self, choice: Choice, *, live: bool) -> str:
        lines = [self.headline()]
        for tag in choice.tags:
            for run in choice.runs:
                if len((series := self.folder.series(run, "scalars", tag)).steps):
                    lines.append(f"{tag} in {run}: {series.values[-1]:.6g} at step {series.steps[-1]:,}")
        return "\n".join(lines[:_MAX_LINES] + self.folder.problems(live=live) + self._notes(choice.runs))

    def find_loss_scale(self, runs: Sequence[str], tag: str | None) -> tuple[str, str]:
        """The run and the tag of the one series that fits."""
        logged = [(run, own) for run in runs for kind, own in self.catalogue.keys([run]) if kind == "scalars"]
        found = [pair for pair in logged if (loss_scales.looks_like_one(pair[1]) if tag is None else pair[1] == tag)]
        if not found and tag is None:
            best = {run: loss_scales.best_tag(own for each, own in logged if each == run) for run in runs}
            found = [(run, own) for run, own in best.items() if own]
        if not found:
            wanted = (
                "tag that looks like a loss scale, a loss or a gradient norm. Name one with tag="
                if tag is None
                else f"scalar {tag!r}"
            )
            raise Error(f"These runs have no {wanted}.{suggest(str(tag or 'loss_scale'), (own for _, own in logged))}")
        if len(found) > 1:
            raise Error(f"Several series fit. Give run and tag, as one of: {', '.join(map(repr, found[:8]))}.")
        return found[0]

    def _notes(self, runs: Sequence[str]) -> list[str]:
        return [
            f"{'The top folder' if run == '.' else run} was written again over the same steps, which replaced "
            f"{counted(count, 'earlier value')}. Give each run a folder of its own to compare them. "
            'sw.read_runs(log_dir, restarts="all") has every value.'
            for run in runs
            if (count := self.folder.superseded(run))
        ]


class Lookahead:
    """Follows the folder in advance while a cell runs, since the kernel cannot hear then that Follow was ticked.

    It reads into a fork of the scene, and sends that beside what is shown. The browser switches between the two.
    """

    def __init__(self) -> None:
        self.scene: Scene | None = None
        self._asked: Choice | None = None
        self._choice = Choice((), ())

    def look(self, shown: Scene, choice: Choice, drawn: protocol.Outputs) -> protocol.Outputs:
        """`drawn` is what the browser has. Returns nothing if nothing is new."""
        if self.scene is None:
            if not shown.folder.has_changed():
                return {}
            self.scene = shown.fork()
        self.scene.folder.refresh()
        if choice == self._asked and not self.scene.has_news:
            return {}
        self._choice = self.scene.take_news(self._choice if choice == self._asked else choice)
        self._asked = choice
        new = self.scene.outputs(self._choice, live=True)
        return {
            "_ahead": {
                "runs": (choice.runs, self._choice.runs),
                "tags": (choice.tags, self._choice.tags),
                "facts": new["_facts"],
                "cards": new["_cards"],
            },
            "_ahead_listing": None if new["_listing"] is drawn["_listing"] else new["_listing"],
            "_ahead_base": None if new["_base"] is drawn["_base"] else new["_base"],
        }

    def withdraw(self) -> protocol.Outputs:
        """What was sent builds on what the browser had, so it goes whenever that is drawn anew."""
        self._asked = None
        return NOTHING

    def close(self) -> None:
        """Free the fork. The next look makes another."""
        self.scene = None
