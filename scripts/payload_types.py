"""Write the TypeScript types of what the widgets and their browsers tell each other, from the Python ones.

    python scripts/payload_types.py [--check]

`bytes` arrive as a `DataView`. `Annotated[A, B]` is an A that the browser takes for a B, such as a list for a pair.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

ROOT = Path(__file__).parents[1]
SOURCES = {"shared": "common.messages"} | {
    path.parent.name.replace("_", "-"): f"{path.parent.name}.protocol"
    for path in ROOT.glob("sparsewidgets/widgets/*/protocol.py")
}
PLAIN = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    bytes: "DataView",
    NoneType: "null",
    Any: "unknown",
}


class Declarations:
    """One line of TypeScript for each name, with those of the records that it refers to."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._records: dict[str, type] = {}

    def alias(self, name: str, hint: Any) -> None:
        self.lines.append(f"export type {name} = {self.spell(hint)};")

    def record(self, record: type) -> str:
        name = record.__name__
        if name not in self._records:
            self._records[name] = record
            optional = getattr(record, "__optional_keys__", ())
            hints = get_type_hints(record, include_extras=True)
            fields = [f"{key}{'?' if key in optional else ''}: {self.spell(hint)}" for key, hint in hints.items()]
            self.lines.append(f"export interface {name} {{ {'; '.join(fields)} }}")
        if self._records[name] is not record:
            raise TypeError(f"Two payloads are called {name}.")
        return name

    def spell(self, hint: Any) -> str:
        origin, parts = get_origin(hint), get_args(hint)
        if hint in PLAIN:
            return PLAIN[hint]
        if is_typeddict(hint) or is_dataclass(hint):
            return self.record(hint)
        if origin in (Annotated, NotRequired):
            return self.spell(parts[-1])
        if origin is Literal:
            return " | ".join(map(json.dumps, parts))
        if origin in (Union, UnionType):
            return " | ".join(dict.fromkeys(map(self.spell, parts)))
        if origin is dict:
            return f"Record<{self.spell(parts[0])}, {self.spell(parts[1])}>"
        if origin is tuple and ... not in parts:
            return f"[{', '.join(map(self.spell, parts))}]"
        if origin in (list, tuple, Sequence):
            return f"Array<{self.spell(parts[0])}>"
        raise TypeError(f"A payload cannot hold {hint!r}.")


def typescript(module: ModuleType) -> str:
    """Every TypedDict and type alias that the module defines or imports."""
    declarations = Declarations()
    for name, value in vars(module).items():
        if is_typeddict(value):
            declarations.record(value)
        elif get_args(value) and name != "Handlers":
            declarations.alias(name, value)
    header = f"// Written by `make bundles` from {module.__name__}, which explains the fields."
    return "\n".join([header, *declarations.lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    for folder, source in SOURCES.items():
        path, text = ROOT / "js" / folder / "protocol.ts", typescript(import_module(f"sparsewidgets.widgets.{source}"))
        if not check:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is stale: run make bundles")


if __name__ == "__main__":
    main()
