"""The known trace formats. A new one is one more entry in `FORMATS`."""

from collections.abc import Mapping
from dataclasses import dataclass

from simkit.workloads.traces.options import TimeUnit


@dataclass(frozen=True)
class Format:
    """A table is in this format if it has the columns of both lengths, and those in `marks`."""

    name: str
    columns: Mapping[str, str]
    """The format's name for each column of the `columns` option, and for two more: `request_id` and
    `parent_id`, which chain requests into sessions. Alternatives are joined by `|`."""
    time_unit: TimeUnit | None = None
    """Needed where times are numbers and their column's name has no unit."""
    hash_block_size: int | None = None
    marks: tuple[str, ...] = ()
    has_origin: bool = True
    """False if time 0 means nothing, so that times count from the first request."""
    mixed_by: str | None = None
    """A column whose values are separate streams of traffic, which users may want one of."""


def _columns(arrival: str, prompt_tokens: str, output_tokens: str, **others: str) -> dict[str, str]:
    return {"arrival": arrival, "prompt_tokens": prompt_tokens, "output_tokens": output_tokens, **others}


OWN = Format(
    "simkit",
    _columns(
        "arrival_s|arrival_ms|arrival_us|arrival_ns|arrival|arrival_time|timestamp|time",
        "prompt_tokens",
        "output_tokens",
        **{
            name: name
            for name in (
                "max_tokens",
                "priority",
                "deadline_ms",
                "timeout_s",
                "hash_ids",
                "accepted",
                "session_id",
            )
        },
        class_name="class",
    ),
    hash_block_size=16,
)
_MOONCAKE = _columns("timestamp", "input_length", "output_length", hash_ids="hash_ids")

FORMATS = (
    OWN,
    Format("Azure", _columns("TIMESTAMP", "ContextTokens", "GeneratedTokens")),
    Format(
        "BurstGPT",
        _columns("Timestamp", "Request tokens", "Response tokens", session_id="Session ID"),
        time_unit="s",
        mixed_by="Model",
    ),
    Format(
        "Qwen Bailian",
        {**_MOONCAKE, "request_id": "chat_id", "parent_id": "parent_chat_id"},
        time_unit="s",
        hash_block_size=16,
        marks=("chat_id",),
    ),
    Format("Mooncake", _MOONCAKE, time_unit="ms", hash_block_size=512),
    Format("Vidur", _columns("arrived_at", "num_prefill_tokens", "num_decode_tokens"), time_unit="s"),
    Format("splitwise-sim", _columns("arrival_timestamp", "prompt_size", "token_size"), time_unit="s"),
    Format(
        "AIPerf results",
        _columns(
            "metadata.timestamp_ns|metadata.request_start_ns",
            "metrics.input_sequence_length.value",
            "metrics.output_sequence_length.value",
            session_id="metadata.conversation_id",
        ),
        has_origin=False,
    ),
    Format("LLMServingSim", _columns("arrival_time_ns", "input_toks", "output_toks")),
    Format(
        "vllm bench serve",
        _columns("start_times", "input_lens", "output_lens"),
        time_unit="s",
        has_origin=False,
        mixed_by="date",
    ),
)
"""The first that matches is taken."""
