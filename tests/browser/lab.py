"""A real JupyterLab on loopback, driven in Chromium. The tests, benchmarks and screenshots all use it."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-gpu",
    "--enable-gpu-benchmarking",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
IMPORTS = "import json, torch, sparsewidgets as sw"
PANEL = "window.jupyterapp?.shell.currentWidget"
KERNEL = f"{PANEL}?.sessionContext?.session?.kernel"


def launch_chromium(playwright):
    """The Chromium on PATH, or else Playwright's own, which is fetched once."""
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None and not Path(playwright.chromium.executable_path).exists():
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    return playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_for_server(process, url, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(url, timeout=5).close()
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")


class Lab:
    """A context manager. `folder` is the server's root, and the kernels' working directory."""

    def __init__(self, command=None):
        """`command` starts another environment's JupyterLab, or another Jupyter server."""
        self._command = command or [sys.executable, "-m", "jupyterlab"]

    def __enter__(self):
        with ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            self.folder = home / "work"
            self.folder.mkdir()
            self._start_server(home, stack)
            self.browser = launch_chromium(stack.enter_context(sync_playwright()))
            stack.callback(self.browser.close)
            wait_for_server(self._server, f"{self.url}/api", home / "server.log")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def notebook(self, *, width=1100, height=1100, scale=1):
        """A new notebook with a kernel of its own, in which `sw` and `torch` are imported."""
        name = f"{secrets.token_hex(4)}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3"}
        content = {"cells": [], "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
        (self.folder / name).write_text(json.dumps(content))
        context = self.browser.new_context(viewport={"width": width, "height": height}, device_scale_factor=scale)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        return Notebook(context.new_page(), f"{self.url}/doc/workspaces/{name[:8]}/tree/{name}?token={self.token}")

    def _start_server(self, home, stack):
        for name, values in SETTINGS.items():
            file = home / "settings/@jupyterlab" / f"{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))
        port = free_port()
        self.url, self.token = f"http://127.0.0.1:{port}", secrets.token_hex(16)
        folders = {
            "JUPYTERLAB_SETTINGS_DIR": "settings",
            "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
            "JUPYTER_CONFIG_DIR": "config",
            "JUPYTER_DATA_DIR": "data",
            "IPYTHONDIR": "ipython",
        }
        command = [
            *self._command,
            *("--no-browser", "--allow-root", "--LabApp.expose_app_in_browser=True"),
            *("--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={self.token}"),
            *("--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
            "--LabApp.extension_manager=readonly",
        ]
        environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
        log = stack.enter_context((home / "server.log").open("w"))
        self._server = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        stack.callback(self._server.wait)
        stack.callback(self._server.terminate)


class Notebook:
    def __init__(self, page, url):
        self.page = page
        self.page_errors = []
        page.set_default_timeout(60_000)
        page.goto(url)
        page.wait_for_function(f"{KERNEL}?.status === 'idle'", timeout=120_000)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        page.on("pageerror", lambda error: self.page_errors.append(error.stack))
        self.run(IMPORTS)

    def reset(self):
        """Close every widget and forget every name. The kernel keeps its imports and its trained demo model."""
        self.page.evaluate(f"{PANEL}.content.widgets[0].model.outputs.clear()")
        self.run(f"import ipywidgets\nipywidgets.Widget.close_all()\n%reset_selective -f .\n{IMPORTS}")

    def show(self, code):
        """Run `code` as the notebook's only cell, and return the widget that it shows."""
        self.start_cell(code)
        output = self.page.locator(".sw, .jp-OutputArea-output[data-mime-type$='stderr']:has-text('Traceback')").first
        output.wait_for(timeout=300_000)
        assert output.get_attribute("role") == "region", output.inner_text()
        self.frames()  # so that nothing is clicked before it has been drawn
        return self.page.locator(".sw").first

    def start_cell(self, code):
        self.page.evaluate(
            f"""code => {{
                const cell = {PANEL}.content.widgets[0].model;
                cell.outputs.clear();
                cell.sharedModel.setSource(code);
                jupyterapp.commands.execute("notebook:run-all-cells");
            }}""",
            code,
        )

    def run(self, code):
        """Run `code` in the kernel as a cell would, and return what it prints."""
        reply = self.page.evaluate(
            f"""async code => {{
                const future = {KERNEL}.requestExecute({{ code, store_history: false }});
                let printed = "";
                future.onIOPub = ({{ content }}) => {{ if (content.name === "stdout") printed += content.text; }};
                return {{ ...(await future.done).content, printed }};
            }}""",
            code,
        )
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", [reply["status"]]))
        return reply["printed"]

    def value(self, expression):
        return json.loads(self.run(f"print(json.dumps({expression}))"))

    def wait_until(self, expression, seconds=30):
        """What the browser set reaches the kernel a moment later."""
        deadline = time.monotonic() + seconds
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, f"never true: {expression}"
            time.sleep(0.05)

    def keep_busy(self):
        """Start a cell that spins in Python until `interrupt`."""
        self.page.evaluate(
            f"""() => new Promise(started => {{
                const code = "print(flush=True)\\nfor _ in iter(int, 1): pass";
                const future = {KERNEL}.requestExecute({{ code, stop_on_error: false }});
                window.busyCell = future.done;
                future.onIOPub = ({{ header }}) => header.msg_type === "stream" && started();
            }})"""
        )

    def queue(self, code):
        """Send a cell without waiting for it, as a user does while another is running."""
        self.page.evaluate(f"code => void {KERNEL}.requestExecute({{ code, store_history: false }})", code)

    def interrupt(self):
        """Stop the busy cell. True if it was still running."""
        stop = f"async () => {{ await {KERNEL}.interrupt(); return (await busyCell).content.ename; }}"
        return self.page.evaluate(stop) == "KeyboardInterrupt"

    def set_dark(self, dark):
        theme = "JupyterLab Dark" if dark else "JupyterLab Light"
        self.page.evaluate("theme => jupyterapp.commands.execute('apputils:change-theme', { theme })", theme)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", str(not dark).lower())
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def frames(self, count=2):
        for _ in range(count):
            self.page.evaluate("new Promise(requestAnimationFrame)")

    def close(self):
        self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
        self.page.context.close()
