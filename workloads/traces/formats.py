"""The known trace formats. A new one is one more entry in `FORMATS`."""

from collections.abc import Mapping
from dataclasses import dataclass

from simkit.workloads.traces.options import TimeUnit


@dataclass(frozen=True)
class Format:
    """A table is in this format if it has the columns of both lengths, and those in `marks`."""

    name: str
    columns: Mapping[str, str]
    """The format's name for each column of the `columns` option. Alternatives are joined by `|`. Also:

    - `request_id` and `parent_id`, which chain requests into sessions;
    - `turn_id` and `waits_for`, which say whose reply a pause follows;
    - `turn_index` and `end`, from which the pauses are worked out;
    - `span_id` and `span_parent`, which show that two rows tell of one request;
    - `block_size` and `hash_scope`, for `hash_ids` that name whole blocks and may be a conversation's own.
    """
    time_unit: TimeUnit | None = None
    """Needed where times are numbers and their column's name has no unit."""
    hash_block_size: int | None = None
    marks: tuple[str, ...] = ()
    has_origin: bool = True
    """False if time 0 means nothing, so that times count from the first request."""
    mixed_by: str | None = None
    """A column whose values are separate streams of traffic, which users may want one of."""
    sends_history: bool = False
    """A session's later turn gives only its new tokens, and a pause in milliseconds that may be left out."""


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
                "think_s",
            )
        },
        class_name="class",
    ),
    hash_block_size=16,
)
_MOONCAKE = _columns("timestamp", "input_length", "output_length", hash_ids="hash_ids")

MOONCAKE = Format(
    "Mooncake",
    {**_MOONCAKE, "think_s": "delay|delay_ms"},
    time_unit="ms",
    hash_block_size=512,
    sends_history=True,
)


def _usage(*names: str) -> str:
    return "|".join(f"{prefix}gen_ai.usage.{name}_tokens" for prefix in ("", "attributes.") for name in names)


FORMATS = (
    Format(
        "GuideLLM results",
        _columns(
            "request_start_time",
            "prompt_tokens",
            "output_tokens",
            session_id="info.conversation_id",
            turn_index="info.turn_index",
            end="request_end_time",
        ),
        time_unit="s",
        marks=("request_start_time", "benchmark"),
        has_origin=False,
        mixed_by="benchmark",
    ),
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
    MOONCAKE,
    Format("Vidur", _columns("arrived_at", "num_prefill_tokens", "num_decode_tokens"), time_unit="s"),
    Format("splitwise-sim", _columns("arrival_timestamp", "prompt_size", "token_size"), time_unit="s"),
    Format(
        "AIPerf results",
        _columns(
            "metadata.timestamp_ns|metadata.request_start_ns",
            "metrics.input_sequence_length.value",
            "metrics.output_sequence_length.value",
            session_id="metadata.x_correlation_id",
            turn_index="metadata.turn_index",
            end="metadata.request_end_ns",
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
    Format("LLMPerf", _columns("arrival_s", "number_input_tokens", "number_output_tokens")),
    Format(
        "Weka",
        _columns("t", "in", "out", **{n: n for n in ("turn_id", "waits_for", "block_size", "hash_scope")}),
        time_unit="s",
        marks=("block_size",),
        mixed_by="model",
    ),
    Format(
        "OpenTelemetry",
        _columns(
            "startTimeUnixNano|start_time_us|start_time",
            _usage("input", "prompt"),
            _usage("output", "completion"),
            session_id="gen_ai.conversation.id|session.id",
            span_id="span.id",
            span_parent="span.parent",
        ),
        has_origin=False,
        mixed_by="gen_ai.request.model",
    ),
)
"""The first that matches is taken."""
