"""Following in advance, while a cell runs.

The kernel does not hear that Follow was ticked until the cell has ended. So what following would show is sent beside
what is shown, and the browser switches between the two.
"""

from . import protocol
from .scene import Choice, Scene

NOTHING: protocol.Outputs = {"_ahead": None, "_ahead_listing": None, "_ahead_base": None}


class Lookahead:
    """It reads into a fork of the scene, so that a viewer that does not follow stays as it is."""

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
