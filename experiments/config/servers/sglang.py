"""SGLang, by its parser from 0.5 to 1.0.1. Its flags are for all attention ranks, simkit's keys for one."""

from collections.abc import Mapping
from typing import ClassVar

from simkit.core.errors import InputError
from simkit.core.markers import Flag
from simkit.core.specs.gpu import GIB
from simkit.experiments.config.servers.dialect import DRAFTER, Dialect, Printing, Server, one_side
from simkit.policies.engines.sglang import RANKS_CONSERVATIVENESS

_ALGORITHMS = {"ngram": "NGRAM", "eagle": "EAGLE", "mtp": "NEXTN", "draft_model": "STANDALONE"}
_DIVIDED = ("chunked_prefill_size", "max_running_requests")
_ROUTERS = {"total_requests": "least_requests", "total_tokens": "least_tokens", "round_robin": "round_robin"}
_DEFAULT_STEPS, _DEFAULT_NGRAM_TOKENS, _DEFAULT_NGRAM_BREADTH = 3, 12, 10
_GB = 1e9


class SGLangDialect(Dialect):
    own_flags: ClassVar[Mapping[str, Flag]] = {
        "model": Flag("--model-path"),
        **dict.fromkeys(("revision", "served_model_name", "disaggregation_mode", "moe_a2a_backend"), Flag()),
        "data_parallel_size": Flag("--attn-dp-size", aliases=("--attention-data-parallel-size",)),
        "replicas": Flag("--dp-size", aliases=("--dp", "--data-parallel-size")),
        "enable_dp_attention": Flag(),
        "enable_ep_moe": Flag(aliases=("--enable-deepep-moe",)),
        "router": Flag("--load-balance-method"),
        "enable_hierarchical_cache": Flag(aliases=("--enable-hicache",)),
        "hicache_size": Flag(),
        "method": Flag("--speculative-algorithm"),
        "drafter": Flag("--speculative-draft-model-path", aliases=("--speculative-draft-model",)),
        "num_speculative_tokens": Flag("--speculative-num-steps"),
        "branches": Flag("--speculative-eagle-topk"),
        "num_verified": Flag("--speculative-num-draft-tokens"),
        "ngram_branches": Flag("--speculative-ngram-max-bfs-breadth"),
    }
    kv_options: ClassVar[Mapping[str, str]] = {
        "num_tokens": "max_total_tokens",
        "enable_prefix_caching": "disable_radix_cache",
    }
    defaults: ClassVar[Mapping[str, object]] = {"stream_interval": 1, "cpu_offload_gb": 0}
    multiples: ClassVar[Mapping[str, int]] = {
        **{letter: 1000**power for power, letter in enumerate("kMGT", 1)},
        **{f"{letter}i": 1024**power for power, letter in enumerate("KMGT", 1)},
    }
    variables = r"SGL(ANG)?_\w+"
    file_flags = ("config",)
    takes_abbreviations = True
    nodes_remark = "start it on each, with --nnodes, --node-rank and --dist-init-addr"
    proxy = "sglang_router.launch_router --pd-disaggregation"

    def read(self, server: Server) -> None:
        values = server.values
        is_split = "tensor_parallel_size" in values
        gpus = server.count("tensor_parallel_size")
        if values.pop("enable_dp_attention", False) and "replicas" in values:
            values["data_parallel_size"] = server.count("replicas")
        if gpus % (ranks := server.count("data_parallel_size")):
            raise InputError(
                f"SGLang cannot deal {gpus} GPUs among {ranks} attention ranks. Raise --tp-size."
            )
        if is_split:
            values["tensor_parallel_size"] = gpus // ranks
        if ranks > 1:
            values["data_parallel_size"] = ranks
            values |= {
                name: server.count(name, least=-1) // ranks or 1 for name in _DIVIDED if name in values
            }
            scale = server.amount("schedule_conservativeness") if "schedule_conservativeness" in values else 1
            values["schedule_conservativeness"] = round(scale * RANKS_CONSERVATIVENESS, 12)
        if values.pop("moe_a2a_backend", None) or values.pop("enable_ep_moe", False):
            values["expert_parallel_size"] = gpus
        if "replicas" in values and str(values.get("router")) in _ROUTERS:
            values["router"] = _ROUTERS[values["router"]]
        elif values.get("router") == "auto":
            del values["router"]
        else:
            server.leave_out("router")
        size = server.amount("hicache_size")
        if values.pop("enable_hierarchical_cache", False):
            if size:
                stages = values["pipeline_parallel_size"] = server.count("pipeline_parallel_size")
                values["offload_gib"] = round(size * _GB * gpus * stages / GIB, 3)
            else:
                server.notes.append(
                    "The hierarchical cache is not simulated, as no --hicache-size gives its size. "
                    "Set kv_cache.offload_gib: by default it is twice the KV memory of all the GPUs."
                )
        one_side(server, "disaggregation_mode")
        _read_speculation(server)

    def write(self, printing: Printing) -> None:
        values, pool = printing.values, printing.pool
        tp, ranks, _ = pool.deployment.split
        if "disable_radix_cache" in values:
            values["disable_radix_cache"] = not pool.kv_cache.enable_prefix_caching
        if ranks > 1:
            values["tensor_parallel_size"] = tp * ranks
            values |= {name: values[name] * ranks for name in _DIVIDED if values.get(name, 0) > 0}
            if "schedule_conservativeness" in values:
                values["schedule_conservativeness"] /= RANKS_CONSERVATIVENESS
        if gib := values.pop("offload_gib", None):
            size = max(round(gib * GIB / _GB / pool.deployment.num_gpus), 1)
            values |= {"enable_hierarchical_cache": True, "hicache_size": size}
            printing.remarks.append(
                f"--hicache-size is whole GB for each GPU; {gib:g} GiB in all were simulated."
            )
        if method := values.get("method"):
            is_eagle3 = method == "eagle" and "eagle3" in values.get("drafter", "").lower()
            values["method"] = "EAGLE3" if is_eagle3 else _ALGORITHMS[method]
            values["num_verified"] = values["num_speculative_tokens"] + 1
            values["ngram_branches" if method == "ngram" else "branches"] = 1
            if method in ("eagle", "draft_model"):
                values.setdefault("drafter", DRAFTER)
        if printing.role:
            values["disaggregation_mode"] = printing.role


def _read_speculation(server: Server) -> None:
    values, has_steps = server.values, "num_speculative_tokens" in server.values
    steps, branches = server.count("num_speculative_tokens", _DEFAULT_STEPS), server.count("branches")
    verified = server.count("num_verified", _DEFAULT_NGRAM_TOKENS)
    ngram_branches = server.count("ngram_branches", _DEFAULT_NGRAM_BREADTH)
    algorithm = str(values.get("method")).upper().removesuffix("3")
    method = next((ours for ours, theirs in _ALGORITHMS.items() if theirs == algorithm), None)
    if method is None:
        return server.leave_out("method")
    if method == "ngram":
        steps, branches = max(verified - 1, 1), ngram_branches
    elif not has_steps:
        server.notes.append(
            f"Without --speculative-num-steps, SGLang chooses by the model. {steps} drafts are simulated."
        )
    if branches > 1:
        server.notes.append(
            f"The server verifies a tree of drafts, {branches} wide. One chain of {steps} is simulated: "
            "set speculative.acceptance_length from the server's log."
        )
    # With no drafter, EAGLE runs the checkpoint's own drafting layer.
    is_own = method == "eagle" and values.get("drafter") in (None, values.get("model"))
    values |= {"method": "mtp" if is_own else method, "num_speculative_tokens": steps}
    return None
