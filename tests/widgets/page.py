"""A page that keeps its own copy of a widget's state, from nothing but the messages that reach it."""

import json
import threading
from unittest.mock import Mock

from ipykernel.kernelbase import Kernel
from ipywidgets.widgets.widget import _put_buffers, _remove_buffers

from .front_end import send, write


def as_received(state):
    plain, paths, buffers = _remove_buffers(state)
    return _joined(plain, paths, buffers)


def _joined(plain, paths, buffers):
    state = json.loads(json.dumps(plain))
    _put_buffers(state, paths, [bytes(each) for each in buffers or ()])
    return state


class Page:
    """With `drops`, its host loses what background threads send, as Colab does."""

    def __init__(self, widget, *, drops=False):
        widget.wait()
        self.widget, self.state, self.messages = widget, as_received(widget.get_state()), []
        self._drops, self._complete = drops, 0
        widget.comm.publish_msg = self._receive
        widget.comm.kernel = Mock(Kernel)  # ipywidgets 7 sends nothing without one

    def write(self, **traits):
        self.state |= traits
        write(self.widget, **traits)

    def poll(self):
        """Returns the names of the traits that came."""
        start = len(self.messages)
        send(self.widget, "poll", since=self._complete)
        return {name for each in self.messages[start:] for name in each.get("state", ())} - {"_update_number"}

    def differences(self):
        """The traits that the page does not have as the kernel does."""
        return {name for name, value in as_received(self.widget.get_state()).items() if self.state[name] != value}

    def _receive(self, kind, data=None, buffers=None, **rest):
        if kind != "comm_msg" or (self._drops and threading.current_thread() is not threading.main_thread()):
            return
        self.messages.append(data)
        if data["method"] in ("update", "echo_update"):
            self.state |= _joined(data["state"], data["buffer_paths"], buffers)
        elif data["content"]["type"] == "caught-up":
            self._complete = data["content"]["number"]
