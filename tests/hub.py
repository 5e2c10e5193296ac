"""A small Hub of our own, on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        _, _, repository, verb, revision, *parts = [*path.removeprefix("/api/models").split("/"), "", ""]
        revision = next((each for each in hub.files if commit_of(each) == revision), revision or "main")
        files, name = hub.files.get(revision, {}), "/".join(filter(None, parts))
        listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files if each.startswith(name)]
        facts = {"id": f"lab/{repository}", "sha": commit_of(revision), "siblings": [{"rfilename": n} for n in files]}
        body = files.get(name) if verb == "resolve" else json.dumps(listing if verb == "tree" else facts).encode()
        refusal = hub.refusals.get(repository) or hub.refusals.get(verb)
        status, code = refusal or ((200, "") if body else (404, "EntryNotFound" if files else "RevisionNotFound"))
        body = body if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit_of(revision))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            hub.fetched += [name] if verb == "resolve" else []
            self.wfile.write(body)

    do_GET = do_HEAD = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It serves `files`, by revision, for every repository. `refusals` are by repository or by kind of request."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.fetched = {}, []
    server.refusals = {"gated": (403, "GatedRepo"), "typo": (401, "RepoNotFound")}
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    # Old releases of the Hub's library copy the template when this module is imported.
    monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it would keep the first endpoint
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()
