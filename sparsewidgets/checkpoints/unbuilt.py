"""Rewriting a pickle so that the objects of unknown classes in it are never built.

This is no safeguard. The result still goes through torch's restricted unpickler, which decides alone what may run.
"""

import pickle
import pickletools
from collections.abc import Callable
from typing import Any, BinaryIO

# Each way to call or fill an object, as steps that hand the same arguments to its `__setstate__`.
_AS_STATE = {
    **dict.fromkeys(["REDUCE", "NEWOBJ", "BUILD", "APPEND"], pickle.BUILD),
    **dict.fromkeys(["APPENDS", "SETITEMS"], pickle.TUPLE + pickle.BUILD),
    "SETITEM": pickle.TUPLE2 + pickle.BUILD,
}


def without_unknown(stream: BinaryIO, is_known: Callable[[str, str], bool], placeholder: bytes) -> bytes:
    """The stream's next pickle, with `placeholder` for each unknown class or function and for all that it makes.

    `placeholder` is pickle code for an object that ignores its state. Damage raises ValueError or LookupError.
    """
    first = stream.tell()
    steps: list[Any] = list(pickletools.genops(stream))
    ends = [*(place for _, _, place in steps[1:]), stream.tell()]
    stream.seek(first)
    written = bytearray()
    # As the unpickler will have them, but with only whether each value is a placeholder.
    stack: list[bool] = []
    memo: dict[int, bool] = {}
    marks: list[tuple[int, int]] = []  # the height of the stack, and the place in `written`
    holder: int | None = None  # where the last marked group starts, if it has a placeholder in it
    for (step, argument, start), end in zip(steps, ends, strict=True):
        code = stream.read(end - start)
        if step.name == "GLOBAL":
            stack.append(not is_known(*argument.split(" ", 1)))
            code = placeholder if stack[-1] else code
        elif step.name.endswith("GET"):
            stack.append(memo[argument])
        elif step.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif step.name == "MARK":
            marks.append((len(stack), len(written)))
        elif step.name == "BINPERSID" and holder is not None:  # torch's old format stores a module's class this way
            written[holder:holder] = placeholder
            stack[-1], code = True, pickle.BUILD
        else:
            lowest = len(stack) - len(step.stack_before)
            if pickletools.markobject in step.stack_before:
                height, place = marks.pop()
                lowest = height - step.stack_before.index(pickletools.markobject)
                holder = place if any(stack[height:]) else None
            unbuilt = step.name in _AS_STATE and stack[lowest]
            stack[lowest:] = [unbuilt] * len(step.stack_after)
            code = _AS_STATE[step.name] if unbuilt else code
        written += code
    return bytes(written)
