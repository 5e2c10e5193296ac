"""Opening an export as its reader would."""

import textwrap


def loading_code(folder):
    card = (folder / "README.md").read_text("utf-8")
    return textwrap.dedent(card.partition("## How to load it")[2].partition("<!--")[0])


def loaded_by_its_card(folder, module=None):
    scope = {"folder": str(folder), "module": module}
    exec(loading_code(folder), scope)
    return scope.get("model", scope.get("session"))
