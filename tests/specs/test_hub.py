import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants, file_download, utils

import simkit
from simkit.core.errors import InputError
from simkit.core.specs.huggingface.hub import fetch_config, fetch_optional
from simkit.core.specs.loading import load_model

CONFIG = json.dumps(
    {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 3, "n_positions": 64, "vocab_size": 99}
)
PATH = "/acme/tiny/resolve/main/config.json"
SIDECAR = PATH.replace("config", "hf_quant_config")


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
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    # The library reads its other variables once, as it is imported.
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, name, value, raising=False)  # Older releases keep copies.
    monkeypatch.setenv("SIMKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return server


def test_a_config_is_fetched_once(hub):
    hub.pages[PATH] = 200, CONFIG
    first, second = load_model("acme/tiny"), load_model("acme/tiny")
    assert (first.name, first.num_layers, second) == ("acme/tiny", 3, first)
    assert hub.seen == [(PATH, None), (SIDECAR, None)]


def test_a_sidecar_is_fetched_with_its_config(hub):
    hub.pages.update({PATH: (200, CONFIG), SIDECAR: (200, '{"quantization": {"quant_algo": "FP8"}}')})
    assert load_model("acme/tiny").dtype == "fp8"


def test_an_id_that_a_preset_stands_for_needs_no_download(hub):
    workload = {"requests": [{"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 1}]}
    experiment = {"model": "meta-llama/Llama-3.1-8B-Instruct", "hardware": "h20", "workload": workload}
    row = simkit.run(experiment | {"policies": {"p": "vllm"}}).rows[0]
    assert (round(row["weights_gib"], 2), hub.seen) == (14.99, [])


@pytest.mark.parametrize(("revision", "in_url"), [("v2", "v2"), ("refs/pr/1", "refs%2Fpr%2F1")])
def test_a_revision(hub, revision, in_url):
    hub.pages[PATH.replace("main", in_url)] = 200, CONFIG
    assert load_model(f"acme/tiny@{revision}").num_layers == 3


def test_an_optional_file_or_its_absence_is_fetched_once(hub):
    hub.pages[PATH.replace("config", "extra")] = 200, "{}"
    for _ in range(2):
        assert fetch_optional("acme/tiny", "extra.json")[0] == "{}"
        assert fetch_optional("acme/tiny", "other.json") is None
    assert len(hub.seen) == 2


def test_an_optional_file_that_cannot_be_had_is_asked_for_again(hub):
    hub.pages[PATH.replace("config", "extra")] = 503, ""
    assert fetch_optional("acme/tiny", "extra.json") is None
    hub.pages[PATH.replace("config", "extra")] = 200, "{}"
    assert fetch_optional("acme/tiny", "extra.json")[0] == "{}"


def test_a_saved_login_is_used_and_a_damaged_token_is_not_shown(hub, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("made-up\n")
    hub.pages[PATH] = 200, CONFIG
    fetch_config("acme/tiny")
    assert hub.seen == [(PATH, "Bearer made-up")]
    monkeypatch.setenv("HF_TOKEN", "made up")
    with pytest.raises(InputError, match="stray characters"):
        fetch_config("acme/other")


def test_the_token_follows_redirects_only_within_the_hub(hub, serve, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    other = serve()
    hub.pages.update({PATH: (307, "/moved"), "/moved": (307, f"{other.url}/blob")})
    other.pages["/blob"] = 200, CONFIG
    assert load_model("acme/tiny").num_layers == 3
    assert hub.seen[:2] == [(PATH, "Bearer made-up"), ("/moved", "Bearer made-up")]
    assert other.seen == [("/blob", None)]


def test_the_hubs_own_cache_serves_offline(hub, tmp_path, monkeypatch, request):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    # Older releases look at this only as they open a session.
    if reset_sessions := getattr(utils, "reset_sessions", None):
        reset_sessions()
        request.addfinalizer(reset_sessions)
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
