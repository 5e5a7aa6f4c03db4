"""Public traces by name: fetched once from their publishers, checked, and kept in a cache."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from simkit.core.errors import InputError
from simkit.core.files import CACHE_VARIABLE, cache_folder

_TIMEOUT_S = 20


@dataclass(frozen=True)
class PublicTrace:
    description: str
    url: str
    sha256: str
    credit: str

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


_GITHUB = "https://raw.githubusercontent.com"
_AZURE = f"{_GITHUB}/Azure/AzurePublicDataset/b469a113cedca53ddc3bdea71a143dc4b7d8700c/data"
_AZURE_CREDIT = "Microsoft Azure, CC-BY-4.0; Patel et al., Splitwise, ISCA 2024"
_MOONCAKE = f"{_GITHUB}/kvcache-ai/Mooncake/3b5a594133958449a1feaf1c9e0fc1b553e34a28/FAST25-release/traces"
_MOONCAKE_CREDIT = "kvcache-ai/Mooncake, Apache-2.0; Qin et al., Mooncake, FAST 2025"

TRACES: Mapping[str, PublicTrace] = {
    "azure-2023-conv": PublicTrace(
        "An hour of a conversation service: 19,366 requests",
        f"{_AZURE}/AzureLLMInferenceTrace_conv.csv",
        "2f1e5b666d4e3055fdbba98598ce2ec307767b9064e03e2fa46676dbcc7d0bf8",
        _AZURE_CREDIT,
    ),
    "azure-2023-code": PublicTrace(
        "An hour of a coding service: 8,819 requests with short outputs",
        f"{_AZURE}/AzureLLMInferenceTrace_code.csv",
        "54e9a6d2a4bd06ba1e060304b900abbc74cbea53de96506e60fe5bb4f2277fb6",
        _AZURE_CREDIT,
    ),
    "mooncake-conversation": PublicTrace(
        "An hour of long-context chat: 12,031 requests with prefix hashes",
        f"{_MOONCAKE}/conversation_trace.jsonl",
        "b8cbb061a85206d729d91cdc2981f43c9e0d99209dce588d3af5f7934408b9df",
        _MOONCAKE_CREDIT,
    ),
    "mooncake-synthetic": PublicTrace(
        "17 minutes of synthetic long-context traffic: 3,993 requests with prefix hashes",
        f"{_MOONCAKE}/synthetic_trace.jsonl",
        "bd070915a98fc0ed264d7cfef2ce746002eb3076a695ec31ba2674c0111ec131",
        _MOONCAKE_CREDIT,
    ),
}


def is_public(source: str, folder: Path) -> bool:
    """Whether `source` names a public trace. A file of that name comes first."""
    return source in TRACES and not (folder / source).is_file()


def fetch(name: str) -> Path:
    """The trace's file in the cache, downloaded if it is missing or damaged."""
    import pooch

    trace = TRACES[name]
    cache = cache_folder() / "traces"
    by_hand = f"Or download it elsewhere, and save it as {cache / trace.file_name}."
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_S)
    try:
        return Path(pooch.retrieve(trace.url, trace.sha256, trace.file_name, cache, downloader=downloader))
    except OSError as error:
        if hasattr(error, "response"):  # Only the HTTP library's errors have one.
            status = getattr(error.response, "status_code", None)
            cause = f"the server answered {status}" if status else "no connection; are you offline?"
            message = f"cannot download {name} from {trace.url} ({cause}). Try again later. {by_hand}"
        else:
            message = f"cannot write to {cache}. Set {CACHE_VARIABLE} to a folder that you can write to."
    except ValueError:
        message = f"{trace.url} failed its checksum and was discarded. A proxy may have changed it. {by_hand}"
    raise InputError(message)
