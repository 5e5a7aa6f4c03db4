"""Finds the `config.json` of a Hugging Face id: in a cache, or else on the Hub."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from simkit.core.errors import InputError
from simkit.core.files import cache_folder, read_text, write_text
from simkit.core.specs.huggingface.fields import parse_json

_ID = re.compile(r"(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:@(?P<revision>\w[\w.-]{0,95}))?", re.ASCII)
_MAX_BYTES = 16 << 20
_TIMEOUT_S = 20
_BY_HAND = "save its config.json yourself and give that file's path"


def is_hub_id(name: str) -> bool:
    """Whether this has the form `owner/name` or `owner/name@revision`."""
    return _ID.fullmatch(name) is not None and not name.lower().endswith(".json")


def fetch_config(hub_id: str) -> tuple[str, str]:
    """The config's text, and where it is from. It is downloaded at most once."""
    repo, _, revision = hub_id.partition("@")
    revision = revision or "main"
    own_copy = cache_folder() / "models" / repo / revision / "config.json"
    for path in (_in_hub_cache(repo, revision), own_copy):
        if path.is_file():
            return read_text(path), str(path)
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise InputError(
            f"{hub_id} is no file and is in no cache, and HF_HUB_OFFLINE is set. Unset it, or {_BY_HAND}."
        )
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    url = f"{endpoint}/{repo}/resolve/{quote(revision)}/config.json"
    text = _download(url, hub_id)
    parse_json(text, url)  # A proxy's login page must not be cached.
    with suppress(OSError):  # A cache that cannot be written only costs another download.
        own_copy.parent.mkdir(parents=True, exist_ok=True)
        write_text(own_copy, text)
    return text, url


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _hub_home() -> Path:
    return _folder("HF_HOME", _folder("XDG_CACHE_HOME", Path("~/.cache")) / "huggingface")


def _in_hub_cache(repo: str, revision: str) -> Path:
    folder = _folder("HF_HUB_CACHE", _hub_home() / "hub") / f"models--{repo.replace('/', '--')}"
    reference = folder / "refs" / revision
    commit = read_text(reference).strip() if reference.is_file() else revision
    return folder / "snapshots" / commit / "config.json"


def _token() -> str:
    saved = _hub_home() / "token"
    token = (os.environ.get("HF_TOKEN") or (read_text(saved) if saved.is_file() else "")).strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("the Hugging Face token holds spaces or other stray characters. Set HF_TOKEN again.")
    return token


def _download(url: str, hub_id: str) -> str:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import BaseHandler, Request, build_opener

    token = _token()

    class Authorize(BaseHandler):
        """Sends the token across redirects within the Hub, but never to another host."""

        def http_request(self, request: Request) -> Request:
            if token and urlsplit(request.full_url)[:2] == urlsplit(url)[:2]:
                request.add_unredirected_header("Authorization", f"Bearer {token}")
            return request

        https_request = http_request

    try:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("HF_ENDPOINT must start with https:// or http://")
        with build_opener(Authorize).open(url, timeout=_TIMEOUT_S) as response:
            data: bytes = response.read(_MAX_BYTES)
    except HTTPError as error:
        error.close()
        raise InputError(_refusal(hub_id, error.code, bool(token))) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        message = (
            f"{hub_id} is no file, and {url} cannot be reached ({reason}). Check the network, or {_BY_HAND}."
        )
        raise InputError(message) from None
    return data.decode("utf-8-sig", errors="replace")


def _refusal(hub_id: str, status: int, has_token: bool) -> str:
    if status in (401, 403):
        mend = "check that your token has access" if has_token else "set HF_TOKEN"
        return (
            f"{hub_id} is no file, and on Hugging Face it is gated, private or misspelt (HTTP {status}). "
            f"Accept its licence and {mend}, or {_BY_HAND}."
        )
    if status == 404:
        return f"{hub_id} is no file, and Hugging Face has no config.json under that id. Check the spelling."
    return f"Hugging Face answered HTTP {status} for {hub_id}. Try again later, or {_BY_HAND}."
