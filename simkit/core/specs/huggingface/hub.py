"""Finds the small files of a Hugging Face id: in a cache, or else on the Hub."""

import re
from contextlib import suppress
from pathlib import Path

from simkit.core.errors import InputError
from simkit.core.files import cache_folder, read_text, write_text
from simkit.core.specs.huggingface.fields import parse_json

_WORD = r"\w[\w.-]{0,95}"
_ID = re.compile(rf"{_WORD}/{_WORD}(@{_WORD}(/{_WORD})*)?", re.ASCII)
_BY_HAND = "save its config.json yourself and give that file's path"


def is_hub_id(name: str) -> bool:
    """Whether this has the form `owner/name` or `owner/name@revision`."""
    return _ID.fullmatch(name) is not None and not name.lower().endswith(".json")


def fetch_config(hub_id: str) -> tuple[str, str]:
    """The config's text, and where it is from. It is downloaded at most once."""
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    try:
        return _fetch(hub_id, "config.json")
    except InputError:
        raise
    except OfflineModeIsEnabled:
        fault = f"it is in no cache, and HF_HUB_OFFLINE is set. Unset it, or {_BY_HAND}"
    except HfHubHTTPError as error:
        fault = _refusal(error.response.status_code)
    except Exception as error:  # The library's HTTP client, and so the class, varies with its version.
        fault = f"Hugging Face cannot be reached ({error}). Check the network and HF_ENDPOINT, or {_BY_HAND}"
    raise InputError(f"{hub_id} is no file, and {fault}.")


def fetch_optional(hub_id: str, filename: str) -> tuple[str, str] | None:
    """As `fetch_config`, for a JSON file that few models have. None if it cannot be had."""
    try:
        text, source = _fetch(hub_id, filename, optional=True)
    except InputError:
        raise
    except Exception:  # A model whose config is cached must open without the network.
        return None
    return (text, source) if text else None


def _fetch(hub_id: str, filename: str, optional: bool = False) -> tuple[str, str]:
    """The text is empty, in simkit's cache too, for an optional file that the model lacks."""
    import huggingface_hub as hub
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

    repo, _, revision = hub_id.partition("@")
    own_copy = cache_folder() / "models" / repo / (revision or "main") / filename
    for path in (hub.try_to_load_from_cache(repo, filename, revision=revision or None), own_copy):
        if isinstance(path, str | Path) and Path(path).is_file():
            return read_text(Path(path)), str(path)
    if not re.fullmatch(r"[!-~]*", hub.get_token() or ""):  # The client's own error would print it.
        raise InputError("the Hugging Face token holds spaces or other stray characters. Set HF_TOKEN again.")
    # Unlike hf_hub_download, this needs no writable cache, and does not retry for 20 s without a network.
    url = hub.hf_hub_url(repo, filename, revision=revision or None)
    response = hub.get_session().get(url, headers=build_hf_headers(), timeout=20)
    text = ""
    if not (optional and response.status_code == 404):
        hf_raise_for_status(response)
        text = response.content.decode("utf-8-sig", errors="replace")
        parse_json(text, url)  # A proxy's login page must not be cached.
    with suppress(OSError):  # A cache that cannot be written only costs another download.
        own_copy.parent.mkdir(parents=True, exist_ok=True)
        write_text(own_copy, text)
    return text, url


def _refusal(status: int) -> str:
    if status in (401, 403):
        return (
            f"on Hugging Face it is gated, private or misspelt (HTTP {status}). "
            f"Accept its licence and set HF_TOKEN to a token with access, or {_BY_HAND}"
        )
    if status == 404:
        return "Hugging Face has no config.json under that id. Check the spelling"
    return f"Hugging Face answered HTTP {status}. Try again later, or {_BY_HAND}"
