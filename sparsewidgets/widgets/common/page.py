"""A widget as one HTML file that needs no kernel and fetches nothing. js/page/ opens it.

The file holds the widget's own bundle and what the kernel would have sent it, in parts. A part is base64 of zlib of
the length of a JSON text, that text, and the buffers that it points to. So no text of the user's can become markup.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from pathlib import Path

import jinja2

from ...errors import Error
from ...paths import PathLike, check_free, local_path, replacing
from ...version import __version__
from .base import bundle

MAX_BYTES = 5_000_000


@dataclass(frozen=True)
class Page:
    widget: str  # the name of its bundle
    title: str
    advice: str
    traits: Mapping[str, object]
    code: str = ""
    sentences: Sequence[str] = ()
    facts: Sequence[str] = ()
    #: Each is a trait, a value, and the outputs that the kernel would answer it with. As many as fit are held.
    answers: Iterable[tuple[str, str, Mapping[str, object]]] = ()


def free_target(path: PathLike, *, overwrite: bool) -> Path:
    """It is checked before anything is measured for the page."""
    target = local_path(path)
    if target.is_dir():
        raise Error(f"{target} is a folder. Name a file, such as {target / 'page.html'}.")
    check_free(target, overwrite=overwrite)
    return target


def write_page(page: Page, target: Path, *, overwrite: bool) -> Path:
    loader = bundle("page.js")
    text = files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).from_string(text)
    digest = base64.b64encode(hashlib.sha256(loader.encode()).digest()).decode()
    made = f"Made with sparsewidgets {__version__} on {date.today().isoformat()}"

    def html(parts: list[str]) -> bytes:
        shown = vars(page) | {"facts": [made, *page.facts]}
        return template.render(page=shown, parts=parts, loader=loader, digest=digest).encode("utf-8", "replace")

    code = {kind: bundle(f"{page.widget}.{kind}") for kind in ("js", "css")}
    parts = [_packed({**code, "traits": {**page.traits, "_is_page": True}})]
    room, tags = MAX_BYTES - len(html(parts)), len(html([""])) - len(html([]))
    for trait, value, outputs in page.answers:
        part = _packed({"trait": trait, "value": value, "outputs": outputs})
        # The first is what the page opens with, so it is held at any size.
        if (room := room - len(part) - tags) < 0 and len(parts) > 1:
            break
        parts.append(part)
    with replacing(target, overwrite=overwrite) as draft:
        draft.write_bytes(html(parts))
    return target


def _packed(value: object) -> str:
    buffers = bytearray()

    def place(buffer: bytes) -> dict[str, tuple[int, int]]:
        start = len(buffers)
        buffers.extend(buffer)
        return {"$buffer": (start, len(buffers) - start)}

    text = json.dumps(value, default=place, allow_nan=False, separators=(",", ":")).encode()
    return base64.b64encode(zlib.compress(len(text).to_bytes(4, "little") + text + buffers)).decode()
