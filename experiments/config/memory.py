"""The memory that a run needs beyond what its workload alone can know."""

from simkit.core.pool import Pool
from simkit.core.scenario import Scenario
from simkit.core.workload import Workload
from simkit.workloads.limits import check_pipeline_steps, check_verifications


def check_memory(scenario: Scenario) -> None:
    pool, workload = scenario.pools[-1], scenario.workload
    deployment, outputs = pool.deployment, workload.output_tokens
    tokens = float(outputs.clip(max=deployment.max_model_len or outputs.max()).sum())
    if speculation := deployment.speculation:
        check_verifications(len(outputs), tokens / (1 + sum(speculation.accepted_shares)))
    if deployment.pipeline_parallel_size > 1:
        check_pipeline_steps(len(outputs), tokens / _pipeline_batch(pool, workload, tokens))


def _pipeline_batch(pool: Pool, workload: Workload, tokens: float) -> float:
    """The mean decodes in a step. In an open loop, Little's law says how many others run beside a request."""
    num_batches = pool.replicas * pool.deployment.pipeline_parallel_size
    if workload.concurrency:
        return max(workload.concurrency / num_batches, 1)
    token_s = pool.cost_model.tokens_s(1)
    running = tokens * token_s / max(float(workload.arrival_s.max() - workload.arrival_s.min()), 1e-9)
    return 1 + min(running, workload.max_concurrency or running) / num_batches
