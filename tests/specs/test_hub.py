import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from simkit.core.errors import InputError
from simkit.core.specs.loading import load_model

CONFIG = json.dumps(
    {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 3, "n_positions": 64, "vocab_size": 99}
)
PATH = "/acme/tiny/resolve/main/config.json"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers.get("Authorization")))
        status, text = self.server.pages.get(self.path, (404, ""))
        self.send_response(status)
        if status == 307:
            self.send_header("Location", text)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    servers = []

    def serve():
        server = HTTPServer(("127.0.0.1", 0), Handler)
        server.pages, server.seen, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def hub(serve, tmp_path, monkeypatch):
    server = serve()
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("SIMKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return server


def test_a_config_is_fetched_once(hub):
    hub.pages[PATH] = 200, CONFIG
    first, second = load_model("acme/tiny"), load_model("acme/tiny")
    assert (first.name, first.num_layers, second) == ("acme/tiny", 3, first)
    assert hub.seen == [(PATH, None)]


def test_a_revision(hub):
    hub.pages[PATH.replace("main", "v2")] = 200, CONFIG
    assert load_model("acme/tiny@v2").num_layers == 3


def test_the_token_follows_redirects_only_within_the_hub(hub, serve, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    other = serve()
    hub.pages.update({PATH: (307, "/moved"), "/moved": (307, f"{other.url}/blob")})
    other.pages["/blob"] = 200, CONFIG
    assert load_model("acme/tiny").num_layers == 3
    assert hub.seen == [(PATH, "Bearer made-up"), ("/moved", "Bearer made-up")]
    assert other.seen == [("/blob", None)]


def test_the_hubs_own_cache_serves_offline(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        load_model("acme/tiny")
    for name, text in {"refs/main": "abc123", "snapshots/abc123/config.json": CONFIG}.items():
        path = tmp_path / "hf/hub/models--acme--tiny" / name
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert load_model("acme/tiny").num_layers == 3
    assert hub.seen == []


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ((401, ""), "gated.*set HF_TOKEN"),
        ((404, ""), "Check the spelling"),
        ((503, ""), "HTTP 503"),
        ((200, "<html>Sign in</html>"), "web page"),
    ],
)
def test_a_failure_is_explained_and_not_cached(hub, page, message):
    hub.pages[PATH] = page
    with pytest.raises(InputError, match=message):
        load_model("acme/tiny")
    hub.pages[PATH] = 200, CONFIG
    assert load_model("acme/tiny").num_layers == 3


def test_a_dropped_connection(hub, monkeypatch):
    monkeypatch.setattr(Handler, "do_GET", lambda self: None)
    with pytest.raises(InputError, match=r"cannot be reached.*save its config\.json"):
        load_model("acme/tiny")


def test_a_cache_that_cannot_be_written_is_no_obstacle(hub, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    hub.pages[PATH] = 200, CONFIG
    assert load_model("acme/tiny").num_layers == 3


def test_a_local_folder_wins(hub, tmp_path):
    (tmp_path / "acme/tiny").mkdir(parents=True)
    (tmp_path / "acme/tiny/config.json").write_text(CONFIG)
    assert load_model("acme/tiny", tmp_path).num_layers == 3
    assert hub.seen == []
