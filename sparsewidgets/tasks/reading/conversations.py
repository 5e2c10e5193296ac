"""Conversations and instruction records, as the turns that a chat template takes."""

from collections.abc import Mapping
from typing import Any

from .cells import plain, unpacked

Turn = dict[str, Any]

_ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
_ROLES |= {"model": "assistant", "bing": "assistant", "bard": "assistant"}
_FOR_TOOLS = ("tool_calls", "tool_call_id", "name")


class Conversation(str):
    """As a string it is the turns joined as plain text, which is what a model without a chat template gets."""

    __slots__ = ("turns",)
    turns: list[Turn]


def conversation(turns: list[Turn]) -> Conversation:
    made = Conversation("\n\n".join(turn["content"] for turn in turns if turn["content"]))
    made.turns = turns
    return made


def turns_in(cell: Any) -> list[Turn] | None:
    """The turns of `messages` or of ShareGPT. None if the cell holds none."""
    items = unpacked(cell)
    if not isinstance(items, list | tuple) or not items or not all(map(_is_turn, items)):
        return None
    return [_turn(item) for item in items]


def _is_turn(item: Any) -> bool:
    return isinstance(item, Mapping) and ("role" in item or "from" in item)


def _turn(item: Mapping[str, Any]) -> Turn:
    role = str(item.get("role") or item.get("from")).strip().lower()
    content = plain(next((item[name] for name in ("content", "value", "text") if item.get(name) is not None), ""))
    if isinstance(content, list):  # in parts, of which only the texts can be used
        content = "\n".join(
            str(text) for part in content if (text := part.get("text") if isinstance(part, dict) else part)
        )
    extras = {name: plain(item[name]) for name in _FOR_TOOLS if item.get(name) is not None}
    return {"role": _ROLES.get(role, role), "content": str(content), **extras}
