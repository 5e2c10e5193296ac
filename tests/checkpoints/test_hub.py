"""Against a small Hub of our own, on loopback."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save

import sparsewidgets as sw

SHARDS = {"a.weight": "model-00001-of-00002.safetensors", "b.weight": "model-00002-of-00002.safetensors"}
FILES = {
    "main": {"model.safetensors": save({"weight": torch.ones(2, 2)}), "pytorch_model.bin": b"x", "config.json": b"{}"},
    "sharded": {name: save({key: torch.ones(3, 3)}) for key, name in SHARDS.items()}
    | {"model.safetensors.index.json": json.dumps({"weight_map": SHARDS}).encode()},
    "renamed": {"own.safetensors": save({"weight": torch.ones(5, 1)})},
    "converted": {"model.gguf": b"GGUF"},
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = self.path.partition("?")[0].removeprefix("/api/models")
        _, _, repository, verb, revision, *name = path.split("/")
        files = FILES.get(revision, {})
        listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
        body = json.dumps(listing).encode() if verb == "tree" else files.get(name[0])
        refusal = {"gated": (403, "GatedRepo"), "typo": (401, "RepoNotFound")}.get(repository)
        status, code = refusal or ((200, "") if body else (404, "EntryNotFound" if files else "RevisionNotFound"))
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.server.fetched += name
            self.wfile.write(body or b"")

    do_GET = do_HEAD = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.fetched = []
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


def test_only_the_needed_files_are_fetched(hub):
    model = sw.load("lab/net")
    assert (model.name, model.total_parameters, model.path.is_dir()) == ("lab/net", 4, True)
    assert sorted(hub.fetched) == ["config.json", "model.safetensors"]


def test_an_export_of_a_hub_model_has_its_generation_config(hub, monkeypatch):
    configs = {"config.json": b'{"hidden_size": 2}', "generation_config.json": b'{"num_beams": 4}'}
    monkeypatch.setitem(FILES, "main", FILES["main"] | configs)
    folder = sw.plan("lab/net", sw.Recipe()).save("pruned")
    assert {name: (folder / name).read_bytes() for name in configs} == configs


def test_revisions_online_and_then_from_the_cache(hub):
    for _ in range(2):
        sizes = [sw.load("lab/net", revision=each).total_parameters for each in (None, "sharded", "renamed")]
        assert sizes == [4, 18, 5]
        hub.shutdown()
        hub.server_close()


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("lab/gated", None, "is gated"),
        ("lab/typo", None, r"no file or folder 'lab/typo'.*no public model.*Did you mean 'lab/typos'"),
        ("lab/net", "v9", "no revision 'v9'"),
        ("lab/net", "converted", "GGUF"),
    ],
)
def test_refusals_say_which(hub, tmp_path, name, revision, message):
    (tmp_path / "lab/typos").mkdir(parents=True)
    with pytest.raises(sw.Error, match=message):
        sw.load(name, revision=revision)


def test_no_network_is_not_retried(hub, monkeypatch):
    hub.shutdown()
    hub.server_close()
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with pytest.raises(sw.Error, match="cannot be reached"):
        sw.load("lab/net")
    assert waits == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(sw.Error, match="HF_HUB_OFFLINE"):
        sw.load("lab/net")
