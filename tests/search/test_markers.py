"""What a policy declares on its fields reaches `tune`, `explain` and the printed commands."""

import shlex
from typing import Annotated, Literal

import pytest
from pydantic import Field

import simkit
from simkit import Flag, LaunchCommand, Role, Search
from simkit.core.markers import declared
from simkit.experiments.config.experiment import plan
from simkit.experiments.config.tune import TuneSettings
from simkit.experiments.search.tuning.flags import engine_flags
from simkit.experiments.search.tuning.space import build_spaces
from simkit.policies.generic.chunked_prefill import ChunkedPrefill
from simkit.policies.generic.continuous import Continuous
from tests.experiments.helpers import cli
from tests.search.cases import long_prompts

SLICED = """
from typing import Annotated

from simkit import Flag, LaunchCommand, Policy, Role, Search
from simkit.policies.parts import admit, continue_prompts, decode_evicting


class Sliced(Policy):
    launch_command = LaunchCommand("my server", "serve MODEL")

    slots: Annotated[int, Role.SEATS, Flag("-n")] = 64
    step_tokens: Annotated[int, Role.BUDGET, Search(min=128, max=4096), Flag()] = 2048

    def plan(self, step):
        decode_evicting(step)
        continue_prompts(step, self.step_tokens)
        admit(step, self.slots, self.step_tokens)
"""
BARE = SLICED.replace('Annotated[int, Role.SEATS, Flag("-n")]', "int").replace("slots", "max_num_seqs")


def own(folder, source=SLICED, **options):
    (folder / "sliced.py").write_text(source)
    return {"mine": {"kind": f"{folder / 'sliced.py'}:Sliced", **options}}


def searched(kind):
    experiment = plan(long_prompts(policies={"p": {"kind": kind}}, max_model_len=2048))
    knobs = build_spaces(experiment, TuneSettings())["p"].knobs
    return [key.removeprefix("policy.") for knob in knobs for key in knob.positions[0]]


def printed(policy, **settings):
    return list(engine_flags(plan(long_prompts(policies={"p": policy}, **settings)).runs[0]))


def test_a_users_policy_is_tuned_and_gets_a_command(tmp_path):
    # A step takes 10 ms and 0.1 ms for each token of a prompt, so a gap of 50 ms allows 400.
    tuned = simkit.tune(long_prompts(policies=own(tmp_path, slots=32)))
    assert tuned.settings["mine"] == {"policy.step_tokens": 384}
    assert tuned.rows[0]["flags"] == "serve MODEL -n 32 --step-tokens 384"


@pytest.mark.parametrize(
    ("source", "options", "sweep", "advice"),
    [
        (SLICED, {"slots": 1}, None, "raise slots (now 1)"),
        (SLICED, {}, {"policy.slots": [1]}, "raise slots (now 1)"),
        (BARE, {"max_num_seqs": 1}, None, "raise max_num_seqs (now 1)"),
    ],
    ids=["declared", "swept", "named like a built-in's"],
)
def test_a_users_policy_is_advised_without_its_code(tmp_path, source, options, sweep, advice):
    workload = {"num_requests": 8, "prompt_tokens": 10, "output_tokens": 20, "arrivals": "all_at_once"}
    experiment = long_prompts(policies=own(tmp_path, source, **options), workload=workload, sweep=sweep)
    simkit.run(experiment, out=tmp_path / "out")
    (tmp_path / "sliced.py").unlink()
    assert advice in " ".join(cli("explain", tmp_path / "out").stdout.split())


def test_stored_roles_follow_the_policy(tmp_path):
    resolved = plan(long_prompts(policies=own(tmp_path))).resolved
    assert resolved["option_roles"] == {"mine": {"slots": "seats", "step_tokens": "budget"}}
    assert plan(resolved).resolved == resolved
    assert "option_roles" not in plan(resolved | {"policies": {"mine": {"kind": "continuous"}}}).resolved


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("static", "timeout_ms batch_size stream"),
        ("dynamic", "max_batch_size max_wait_ms stream"),
        ("continuous", "max_num_seqs"),
        ("chunked_prefill", "max_num_batched_tokens max_num_seqs long_prefill_token_threshold"),
        ("vllm", "max_num_batched_tokens max_num_seqs long_prefill_token_threshold enable_chunked_prefill"),
        ("vllm_v0", "max_num_batched_tokens max_num_seqs enable_chunked_prefill"),
        ("trtllm", "max_num_tokens max_batch_size enable_chunked_prefill"),
        ("tgi", "max_batch_prefill_tokens max_concurrent_requests"),
        ("sglang", "chunked_prefill_size max_running_requests enable_mixed_chunk"),
        ("sarathi", "chunk_size max_num_seqs"),
        ("orca", "max_bs"),
    ],
)
def test_each_kind_is_searched_in_its_order(kind, options):
    assert searched(kind) == options.split()


class Narrow(ChunkedPrefill):
    max_num_seqs: int = 4
    max_num_batched_tokens: Annotated[int, Search([256, 512])] = 256
    patience: Annotated[float, Search([1.0, 2.0])] | None = Field(None, alias="wait")


def test_a_subclass_keeps_the_markers_that_it_does_not_replace():
    assert searched(Narrow) == [*searched("chunked_prefill"), "wait"]
    assert declared(Narrow, Search)["max_num_batched_tokens"].values == [256, 512]
    assert declared(Narrow, Role) == declared(ChunkedPrefill, Role)


def test_a_subclass_has_no_command_unless_it_states_one():
    class Faithful(Narrow):
        launch_command = ChunkedPrefill.launch_command

    assert printed({"kind": Narrow}) == []
    assert "--max-num-seqs 4" in printed({"kind": Faithful})[0].text


class Spelled(Continuous):
    launch_command = LaunchCommand("my server", "serve", {"max_model_len": Flag("--context={}")})

    delay_ms: Annotated[float, Flag("--delay-us", scale=1000)] = 0
    queue: Annotated[Literal["fcfs", "lifo"], Flag(values={"fcfs": "fifo"})] = "fcfs"
    label: Annotated[str, Flag()] = ""
    sizes: Annotated[list[int], Flag()] = Field([])
    eager: Annotated[bool, Flag()] = False
    graphs: Annotated[bool, Flag()] = True


@pytest.mark.parametrize(
    ("options", "words", "left_over"),
    [
        ({"delay_ms": 2.5}, ["--delay-us", "2500"], []),
        ({"queue": "fcfs"}, ["--queue", "fifo"], []),
        ({"queue": "lifo"}, [], ["queue=lifo"]),
        ({"label": "it's {} $HOME; ls"}, ["--label", "it's {} $HOME; ls"], []),
        ({"sizes": [4, 8]}, ["--sizes", "4", "8"], []),
        ({"eager": True}, ["--eager"], []),
        ({"eager": False}, [], []),
        ({"graphs": False}, [], ["graphs=false"]),
    ],
)
def test_a_setting_is_spelled_or_else_listed_beside_the_command(options, words, left_over):
    (flags,) = printed({"kind": Spelled, **options}, max_model_len=4096)
    assert shlex.split(flags.text) == ["serve", "--max-num-seqs", "256", *words, "--context=4096"]
    assert flags.left_over == left_over


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Search(), "either a list of values, or min= and max="),
        (lambda: Search(8), "either a list of values, or min= and max="),
        (lambda: Search([1], min=1, max=2), "either a list of values, or min= and max="),
        (lambda: Search(min=8), "max: this key is required"),
        (lambda: Search(min=8, max=4), "4 is not above min"),
    ],
)
def test_a_bad_search_is_refused(make, message):
    with pytest.raises(simkit.InputError, match=message):
        make()


@pytest.mark.parametrize("marker", [Role, Search, Flag])
def test_a_bare_marker_is_refused_before_anything_runs(marker):
    class Forgetful(Continuous):
        depth: Annotated[int, marker] = 1

    with pytest.raises(simkit.InputError, match=rf"Forgetful\.depth has a bare {marker.__name__}"):
        plan(long_prompts(policies={"p": {"kind": Forgetful}}))


def test_one_and_zero_are_not_a_switch():
    class Counted(Continuous):
        retries: Annotated[int, Search([1, 0])] = 0

    space = build_spaces(plan(long_prompts(policies={"p": {"kind": Counted}})), TuneSettings())["p"]
    assert space.settings(space.opening)["policy.retries"] == 0
