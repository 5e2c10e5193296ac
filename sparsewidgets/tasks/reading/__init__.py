"""Reads what `Examples` takes into the records that a kind of task asks for."""

from .cells import holds_classes, is_blank
from .conversations import Conversation
from .labels import with_class_ids
from .records import Contents, Example, Layout, Modality, Source
from .sources import ENDINGS, is_path, read
from .tables import is_instance, is_table

__all__ = [
    "ENDINGS",
    "Contents",
    "Conversation",
    "Example",
    "Layout",
    "Modality",
    "Source",
    "holds_classes",
    "is_blank",
    "is_instance",
    "is_path",
    "is_table",
    "read",
    "with_class_ids",
]
