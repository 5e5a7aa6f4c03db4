"""The flags and variables that have no bearing on timing. The engines name them much alike."""

import re

_TOPICS = (
    # Where and to whom it answers.
    "host(name)?$|port|addr(ess)?|ip|ifname|uds|ssl|cors|ngrok|middleware|root_path|api_key|credentials|grpc",
    "allowed|allow|trust|h11|http2?|headers?|docs|headless|keep_alive|payload_limit|served_model_name|role$",
    # What it says.
    "log|logs|logging|loggers|json_output|metrics?|stats|buckets?|otlp|traces?|tracing|telemetry|nvtx|uvicorn",
    "usage|tqdm|crash_dump|cache_report|tokens_details|load_tracking|time_cost|fingerprint|events|profiler",
    # What the text means.
    "parser|template|tools?|reasoning|thinking|generation_config|sampling_(defaults|params)|seed|grammar",
    "guided|structured_outputs|constrained_json|max_(logprobs|best_of|stop_sequences|top_n_tokens)",
    "watermark_(gamma|delta|config|algorithm)|max_client_batch_size|tokenizer(_(mode|path|config_path))?$",
    "prompt_lookup|matching_ngram_size|hash_algo|token_ids|stream_output",
    # How it starts and stops.
    "download|load_format|loader|safetensors|config_format|hf_token|hub_cache|weights_cache|ignore_patterns",
    "revision|(?<!wait_)timeout|watchdog|warmups?|sleep|nnodes|node_rank|start_rank|size_local|gpu_id",
    "device_ids|device$|multiproc_method|cache_root|loading_workers|executor_backend|p2p_check|ib_device",
    # What only images, audio and video use.
    "media|video|image|mm_(processor|encoder|shm|hasher|attention|enable)",
)
_PASSED_OVER = re.compile(rf"(?<![^_.])(?:{'|'.join(_TOPICS)})(?![^_.])")


def is_passed_over(name: str) -> bool:
    return _PASSED_OVER.search(name) is not None
