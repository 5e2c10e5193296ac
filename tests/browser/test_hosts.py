"""Hosts that drop what background threads send, kernels that are busy or gone, and cells that are run again."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from .explorer import expect_kept, figure, named
from .lab import KERNEL

# Notes the type of each message from the browser, and lets a test drop those of the widgets' threads.
HOST = """
import threading
from ipykernel.comm.comm import BaseComm

if "heard" not in globals():
    publish, handle = BaseComm.publish_msg, BaseComm.handle_msg

    def publish_or_drop(self, *args, **kwargs):
        if not (drops and threading.current_thread().name == "sparsewidgets"):
            publish(self, *args, **kwargs)

    def note_and_handle(self, message):
        heard.append(message["content"]["data"].get("content", {}).get("type"))
        handle(self, message)

    BaseComm.publish_msg, BaseComm.handle_msg = publish_or_drop, note_and_handle
heard = []
"""
SMALL = "view = sw.Explorer(torch.nn.Linear(100, 10)); view"


@pytest.fixture(scope="module")
def module_notebook(lab):
    """These tests patch the kernel and restart it, so they share it with no others."""
    with closing(lab.notebook()) as opened:
        yield opened


def test_a_host_that_drops_background_messages_is_asked_without_a_backlog(notebook):
    notebook.run(f"drops = True\n{HOST}")
    widget = notebook.show(SMALL)
    named(widget, "combobox", "Pattern").select_option("out-channels")
    expect(named(widget, "alert", "Outputs lost")).to_be_visible()
    expect(figure(widget, "Energy kept")).to_contain_text("%")
    named(widget, "button", "Layers").click()
    inspector = named(notebook.page, "region", "Inspector")
    inspector.get_by_text("bias", exact=True).first.click()
    notebook.wait_until("view.layer == 'bias'")
    expect(widget.get_by_text("This layer stays dense")).to_be_visible()

    notebook.keep_busy()
    notebook.queue("heard.clear()")
    notebook.page.wait_for_timeout(1500)  # in which polls could pile up
    notebook.queue("queued = heard.count('poll')")
    assert notebook.interrupt()
    assert notebook.value("queued") <= 2  # one for each view


def test_a_host_that_delivers_is_not_asked_and_old_views_stop_watching(notebook):
    notebook.run(f"drops = False\n{HOST}")
    hooks = "len(get_ipython().events.callbacks['post_run_cell'])"
    expect_kept(notebook.show(SMALL), 510)
    notebook.wait_until("'shown' in heard")
    watching = notebook.value(hooks)
    for _ in range(2):
        notebook.run("heard.clear()")
        notebook.show(SMALL)
        notebook.wait_until("'shown' in heard")
    notebook.run("heard.clear()")
    notebook.page.wait_for_timeout(2000)  # in which a view that missed the probe would poll
    assert notebook.value(f"[heard, {hooks}]") == [[], watching]


def test_a_click_says_that_the_kernel_is_busy_or_gone(notebook):
    widget = notebook.show(SMALL)
    notebook.keep_busy()
    named(widget, "button", "Load…").click()
    named(widget, "textbox", "Path or Hub id").fill("./nowhere.pt")
    named(widget, "button", "Open").click()
    expect(widget.get_by_text("Waiting for the kernel…")).to_be_visible()
    assert notebook.interrupt()
    expect(widget.get_by_role("alert")).to_contain_text("There is no file")
    expect(widget.get_by_text("Waiting for the kernel…")).to_be_hidden()

    notebook.page.evaluate(f"{KERNEL}.restart()")
    named(widget, "button", "Export…").click()
    named(widget, "button", "Save").click()
    expect(widget.get_by_role("alert")).to_contain_text("The kernel is gone")
