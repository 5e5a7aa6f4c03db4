"""Every supported mix of serving modes, on random cases: the invariants hold, and leaping changes nothing."""

from dataclasses import replace
from pathlib import Path

import pytest

from simkit.core.cost import Attention, CostModel
from simkit.core.deployment import Deployment
from simkit.core.front_end import FrontEnd
from simkit.core.pool import build_pool
from simkit.core.specs.loading import load_model
from simkit.core.specs.speculation import Speculation
from simkit.core.streams import stream
from simkit.policies import POLICIES, ROUTERS
from simkit.testing import check_scenario, random_scenario
from tests.engines.test_invariants import VARIANTS as PRESETS
from tests.models import with_window
from tests.policies.test_invariants import VARIANTS as GENERIC

ITERATION_LEVEL = [
    (kind, options) for kind, options in GENERIC + PRESETS if kind not in ("static", "dynamic")
]
MIXES = [
    "speculation", "ranks", "stages", "offload", "speculation ranks", "speculation offload", "ranks offload",
    "stages offload", "speculation ranks offload",
]  # fmt: skip
MODEL = load_model("smollm2-135m", Path())


class EveryTerm(CostModel):
    """Has a host, experts and a drafter, which `linear` lacks."""

    def tokens_s(self, num_tokens):
        return len(self.deployment.model.layers) * 1e-4 + num_tokens * 5e-5 + self.experts_s(num_tokens)

    def experts_s(self, num_tokens):
        return min(num_tokens, 20) * 1e-4

    def prefill(self, num_tokens):
        return Attention(1e-4, num_tokens * 1e-7)

    def decode(self, num_seqs, has_prefill):
        return Attention(1e-4, 3e-6, 2e-6)

    def host_s(self, num_seqs):
        return 2e-3 + num_seqs * 6e-4

    def swap_s(self, num_tokens):
        return num_tokens * 1e-4


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_pool(policy, given, mix, random):
    model = with_window(MODEL, 24, pick(random, 0, 0, 10))
    deployment, kv_cache = Deployment(model, max_model_len=256), given.kv_cache.model_dump()
    if "speculation" in mix:
        shares = pick(random, (0.6,), (0.8, 0.6, 0.3), (1.0,) * 5)
        method = pick(random, "ngram", "eagle", "draft_model")
        drafter = None if method == "ngram" else with_window(MODEL, 24, 0, num_layers=1)
        deployment = replace(deployment, speculation=Speculation(method, shares, drafter))
    if "ranks" in mix:
        deployment = replace(deployment, data_parallel_size=pick(random, 2, 3))
        if getattr(policy, "chunked_prefill_size", 0) is None:  # A third of the default is no whole pages.
            policy = policy.model_copy(update={"chunked_prefill_size": 1024})
    if "stages" in mix:
        deployment = replace(deployment, pipeline_parallel_size=pick(random, 2, 4))
    if "offload" in mix:
        kv_cache |= {"kind": "paged", "enable_prefix_caching": True}
        kv_cache |= {"offload_gib": pick(random, 0.003, 1), "offload_gb_per_s": pick(random, 0.05, 10)}
    cost_model = pick(random, given.cost_model, EveryTerm())
    return replace(build_pool(policy, cost_model, deployment, kv_cache), replicas=pick(random, 1, 1, 2))


def random_mix(mix, number):
    random = stream(0, mix, number)
    kind, options = ITERATION_LEVEL[(number * 7 + (MIXES.index(mix) if mix else 0)) % len(ITERATION_LEVEL)]
    policy = POLICIES.build({"kind": kind, **options})
    scenario = random_scenario(policy, random)
    others = [other for other in MIXES if ("speculation" in other) == ("speculation" in mix)]
    mixes = pick(random, [mix], [mix], [mix], [mix, mix], [pick(random, *others), mix])
    return replace(
        scenario,
        pools=tuple(random_pool(policy, scenario.pools[0], own, random) for own in mixes),
        router=ROUTERS.build({"kind": pick(random, *ROUTERS.built_in)}),
        kv_transfer_gb_per_s=pick(random, None, 0.05),
        front_end=pick(random, None, None, FrontEnd(latency_ms=5, prompt_token_us=100)),
    )


@pytest.mark.parametrize("mix", MIXES)
def test_invariants_hold_and_leaping_changes_nothing(mix):
    for number in range(16):
        check_scenario(random_mix(mix, number), f"{mix} {number}")
