"""A saved page, read without a browser."""

import base64
import json
import zlib
from html.parser import HTMLParser


class SavedPage(HTMLParser):
    """`text` is what stands round the widget, and `everything` also has all that is packed."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text, self._packed, self._inside = set(), [], "", [], None
        self.feed(html := path.read_text("utf-8"))
        self.everything = "\n".join([html, *(each.decode("utf-8", "replace") for each in self._packed)])
        first, *answers = map(_unpacked, self._packed)
        self.traits, self.layers = first["traits"], {each["value"]: each["outputs"] for each in answers}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self._inside = dict(attributes).get("type", tag)

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "application/octet-stream":
            self._packed.append(zlib.decompress(base64.b64decode(data)))
        elif self._inside not in ("module", "style"):
            self.text += data

    def result(self, label):
        (row,) = [each for each in self.traits["_results"]["rows"] if each["label"] == label]
        return row


def _unpacked(part):
    end = 4 + int.from_bytes(part[:4], "little")

    def with_buffers(value):
        start, size = value.get("$buffer", (0, None))
        return value if size is None else part[end + start : end + start + size]

    return json.loads(part[4:end], object_hook=with_buffers)
