"""Batching policies and routers."""

from simkit.core.plugins import Registry
from simkit.core.policy import Policy
from simkit.core.router import Router

POLICIES = Registry(
    Policy,  # type: ignore[type-abstract]
    {
        "static": "simkit.policies.generic.static:Static",
        "dynamic": "simkit.policies.generic.dynamic:Dynamic",
        "continuous": "simkit.policies.generic.continuous:Continuous",
        "chunked_prefill": "simkit.policies.generic.chunked_prefill:ChunkedPrefill",
        "vllm": "simkit.policies.engines.vllm:VLLM",
        "vllm_v0": "simkit.policies.engines.vllm_v0:VLLMV0",
        "trtllm": "simkit.policies.engines.trtllm:TRTLLM",
        "tgi": "simkit.policies.engines.tgi:TGI",
        "sglang": "simkit.policies.engines.sglang:SGLang",
        "sarathi": "simkit.policies.engines.sarathi:Sarathi",
        "orca": "simkit.policies.engines.orca:Orca",
    },
)

ROUTERS = Registry(
    Router,  # type: ignore[type-abstract]
    {
        "round_robin": "simkit.policies.routers:RoundRobin",
        "random": "simkit.policies.routers:Random",
        "least_requests": "simkit.policies.routers:LeastRequests",
        "least_tokens": "simkit.policies.routers:LeastTokens",
        "prefix_aware": "simkit.policies.routers:PrefixAware",
    },
)
