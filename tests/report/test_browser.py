"""The report in a real browser, which is driven over a pipe with the DevTools protocol."""

import json
import os
import select
import shutil
import subprocess
from itertools import count

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
TIMEOUT_S = 60

pytestmark = pytest.mark.skipif(not CHROMIUM or os.name != "posix", reason="needs chromium on PATH, on POSIX")


class Browser:
    def __init__(self, process):
        self.process, self.events, self._unread, self._ids = process, [], b"", count(1)

    def call(self, method, session=None, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        self.process.stdin.write(
            json.dumps(request | ({"sessionId": session} if session else {})).encode() + b"\0"
        )
        while (message := self._receive()).get("id") != request["id"]:
            pass
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT_S)[0], "chromium does not answer"
            data = self.process.stdout.read(1 << 20)
            assert data, "chromium has ended"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]

    def named(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def load(self, file):
        """The addresses that a page asks for besides its own, its faults, and its pictures' widths."""
        self.events.clear()
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Network", "Page", "Log"):
            self.call(f"{domain}.enable", session)
        self.call("Page.navigate", session, url=file.as_uri())
        script = """new Promise(done => document.readyState == "complete" ? done() : onload = done)
            .then(() => [...document.images].map(image => image.naturalWidth))"""
        widths = self.call(
            "Runtime.evaluate", session, expression=script, awaitPromise=True, returnByValue=True
        )
        urls = {sent["request"]["url"] for sent in self.named("Network.requestWillBeSent")} - {file.as_uri()}
        faults = self.named("Network.loadingFailed") + self.named("Log.entryAdded")
        return [url for url in urls if not url.startswith("data:")], faults, widths["result"]["value"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # Chromium reads commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1 </dev/null', "sh", CHROMIUM, *FLAGS]
    command += [f"--user-data-dir={tmp_path_factory.mktemp('profile')}", "about:blank"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


def test_the_report_loads_whole_and_asks_for_nothing(browser, odd_labels):
    urls, faults, widths = browser.load(odd_labels / "report.html")
    assert (urls, faults) == ([], [])
    assert len(widths) == len(list((odd_labels / "plots").glob("*.png")))
    assert min(widths) > 1000


def test_the_check_sees_a_missing_file(browser, tmp_path):
    (tmp_path / "page.html").write_text('<img src="missing.png">')
    urls, faults, widths = browser.load(tmp_path / "page.html")
    assert (urls, widths) == ([(tmp_path / "missing.png").as_uri()], [0])
    assert faults
