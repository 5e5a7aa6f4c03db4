"""What a user should read before quoting a run's figures."""

from collections.abc import Iterator

import numpy as np

from simkit.core.analysis.analysis import Analysis
from simkit.core.analysis.mode_notes import mode_notes, offload_notes
from simkit.core.analysis.overload import OVERLOADED_NOTE, TOO_SHORT_NOTE, Verdict
from simkit.core.analysis.utilization import reach
from simkit.core.clock import PS_PER_S
from simkit.core.policy import ignored_methods
from simkit.core.pool import Pool
from simkit.core.state.table import REJECTED


def notes(analysis: Analysis) -> list[str]:
    every = [*analysis.scenario.workload.notes, *_about_requests(analysis), *_about_pools(analysis)]
    return list(dict.fromkeys(every))


def _about_requests(analysis: Analysis) -> Iterator[str]:
    summary, table, workload = analysis.summary, analysis.table, analysis.scenario.workload
    if summary["overloaded"]:
        yield OVERLOADED_NOTE
    if analysis.latencies.verdict is Verdict.TOO_SHORT:
        yield TOO_SHORT_NOTE
    if too_long := summary["rejected_too_long"]:
        yield f"Rejected {_requests(too_long)} whose prompt reaches max_model_len ({table.max_model_len:,})."
    if refused := summary["rejected"] - too_long:
        is_refused = (analysis.latencies.status == REJECTED) & (workload.prompt_tokens < table.max_model_len)
        first = int(np.argmax(is_refused & analysis.latencies.is_counted))
        yield f"Rejected {_requests(refused)}. Request {first}: {table.reasons[first]}."
    if summary["cancelled"]:
        yield f"The client gave up on {_requests(summary['cancelled'])}; the latencies leave them out."
    if workload.is_capped and (waits_s := np.asarray(table.client_wait) / PS_PER_S).any():
        yield (
            f"max_concurrency held back {_requests(int((waits_s > 0).sum()))}, for up to "
            f"{waits_s.max():,.4g} s. As in `vllm bench serve`, the latencies leave out that wait."
        )
    if summary["truncated"]:
        yield f"Cut the output of {_requests(summary['truncated'])} at max_tokens or max_model_len."
    if summary["cut_batches"]:
        yield f"Cut {summary['cut_batches']:,} of the batches to what fits in KV memory."
    if workload.accepted is not None and analysis.scenario.pools[-1].deployment.speculation is None:
        yield "The workload's `accepted` counts have no effect: this run does not speculate."
    if not analysis.latencies.is_counted.any():
        yield "Every request arrived within warmup_s, so there are no figures. Shorten the warm-up."
    if workload.max_tokens_rule == "longest" and _reserves_output(analysis):
        yield (
            f"max_tokens defaults to the workload's longest output ({workload.max_tokens.max():,}), which "
            "flatters a policy that reserves memory. Set workload.max_tokens to what your clients send."
        )


def _reserves_output(analysis: Analysis) -> bool:
    line, table = analysis.line, analysis.table
    if all(pool.num_blocks is None for pool in analysis.scenario.pools):
        return False
    if any(pool.policy.reserves_output() for pool in analysis.scenario.pools):
        return True
    prompts, limits = np.asarray(table.prompt_tokens), np.asarray(table.max_tokens)
    for marks, _, _ in line.mark_blocks:
        if (reserved := line.reserved[marks]).any():
            ids = line.id[marks]
            if np.any(reserved - prompts[ids] >= np.maximum(limits[ids] - 1, 1)):
                return True
    return False


def _about_pools(analysis: Analysis) -> Iterator[str]:
    for pool, rows in zip(analysis.scenario.pools, analysis.pool_rows, strict=True):
        yield from pool.notes()
        yield from ignored_methods(pool.policy)
        reached = reach(analysis.line, rows)
        yield from mode_notes(pool, analysis.line, rows, reached)
        yield from pool.cost_model.caveats(reached)
        if pool.kv_cache.enable_prefix_caching and pool.policy.is_lockstep:
            yield "A lockstep batch does not use the prefix cache."
    yield from offload_notes(analysis.scenario.pools, analysis.line)
    yield from stated_errors(analysis.scenario.pools)


def stated_errors(pools: tuple[Pool, ...]) -> Iterator[str]:
    for pool in pools:
        if line := pool.cost_model.stated_error():
            has_copies = len(pools) > 1 or pool.kv_cache.offload_gib
            yield line + " Moving KV between pools or to the host was not measured." * bool(has_copies)


def _requests(count: int) -> str:
    return f"{count:,} request{'s' * (count != 1)}"
