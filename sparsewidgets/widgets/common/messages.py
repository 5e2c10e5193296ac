"""What the browser sends. js/shared/view.ts is the other end."""

from collections.abc import Callable
from typing import Any

# By a message's "type". Each handler names the TypedDict that it takes.
Handlers = dict[str, Callable[[Any], object]]
