"""Downloads, against a server on the loopback address."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from simkit.workloads.public import CACHE_VARIABLE, TRACES, PublicTrace
from tests.workloads.helpers import build, refusal, rows

CONTENT = b"arrival_s,prompt_tokens,output_tokens\n0,10,5\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.num_requests += 1
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.num_requests, server.status, server.content = 0, 200, CONTENT
    server.cached = tmp_path / "cache" / "traces" / "tiny.csv"
    url = f"http://127.0.0.1:{server.server_port}/data/tiny.csv"
    monkeypatch.setitem(
        TRACES, "tiny", PublicTrace("", url, hashlib.sha256(CONTENT).hexdigest(), "Its makers, MIT")
    )
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_downloaded_once_and_credited(server):
    for _ in range(2):
        workload = build(trace="tiny")
        assert rows(workload) == [(0, 10, 5)]
        assert "Its makers, MIT" in workload.notes[-1]
    assert server.num_requests == 1


def test_a_damaged_copy_is_replaced(server):
    build(trace="tiny")
    server.cached.write_bytes(CONTENT[:-3])
    assert rows(build(trace="tiny")) == [(0, 10, 5)]
    assert server.num_requests == 2


def test_a_wrong_download_is_not_kept(server):
    server.content = CONTENT.replace(b"10", b"11")
    assert "checksum" in refusal(trace="tiny").message
    assert not list(server.cached.parent.iterdir())


def test_the_servers_refusal_is_shown(server):
    server.status = 404
    assert "answered 404" in refusal(trace="tiny").message


def test_offline_the_message_says_where_to_put_the_file(server):
    server.shutdown()
    server.server_close()
    error = refusal(trace="tiny")
    assert error.key == ("trace",)
    assert "offline" in error.message
    assert str(server.cached) in error.message
    server.cached.write_bytes(CONTENT)
    assert len(build(trace="tiny")) == 1


def test_a_cache_that_cannot_be_written(server, tmp_path):
    (tmp_path / "cache").touch()
    assert CACHE_VARIABLE in refusal(trace="tiny").message


def test_a_file_of_the_same_name_comes_first(server, tmp_path, monkeypatch):
    (tmp_path / "tiny").write_bytes(CONTENT.replace(b"10", b"11"))
    monkeypatch.chdir(tmp_path)
    assert rows(build(trace="tiny")) == [(0, 11, 5)]
    assert server.num_requests == 0
