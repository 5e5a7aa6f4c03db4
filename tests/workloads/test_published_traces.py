"""The totals here were computed independently, and are listed beside the files."""

import hashlib
import json
from importlib.resources import files

import numpy as np
import pytest

from simkit.workloads.describe import reusable_tokens
from simkit.workloads.public import TRACES
from tests.workloads.helpers import build, generated

CONV, CODE = (f"azure/AzureLLMInferenceTrace_{name}.csv" for name in ("conv", "code"))
MOONCAKE, SYNTHETIC = (f"mooncake/{name}_trace.jsonl" for name in ("conversation", "synthetic"))
ARXIV = "vidur/arxiv_summarization_stats_llama2_tokenizer_filtered_v2.csv"
TOTALS = {
    CONV: (19_366, 3501.721937, 22_361_870, 4_088_665, 14_050),
    "vidur/splitwise_conv.csv": (19_366, 3501.721937, 22_361_870, 4_088_665, 14_050),
    CODE: (8_819, 3435.948056, 18_059_974, 245_896, 7_437),
    MOONCAKE: (12_031, 3536.999, 144_793_823, 4_122_048, 126_195),
    SYNTHETIC: (3_993, 1022.025, 61_194_628, 595_432, 191_378),
    ARXIV: (28_257, 0, 73_131_321, 8_234_948, 4_054),
    "sharegpt/sharegpt_8k_filtered_stats_llama2_tokenizer.csv": (30_731, 0, 71_911_571, 13_481_988, 8_141),
    "splitwise-sim/test_trace.csv": (3, 3, 8_192, 56, 4_096),
    "aiperf/example_trace.jsonl": (3, 27.482, 1_982, 130, 672),
    "aiperf/profile_export.jsonl": (89, 0.020474, 48_950, 21_624, 550),
    "llmservingsim/workload_me2_01_mixed.jsonl": (608, 60.898463, 5_604_402, 1_837_003, 31_383),
}


@pytest.mark.parametrize("name", TOTALS)
def test_totals(shared_data, name):
    count, span_s, prompt_tokens, output_tokens, longest = TOTALS[name]
    workload = build(trace=shared_data / "traces" / name, arrivals=None if span_s else "all_at_once")
    assert len(workload) == count
    assert np.ptp(workload.arrival_s) == pytest.approx(span_s, abs=1e-6)
    assert workload.prompt_tokens.sum() == prompt_tokens
    assert workload.output_tokens.sum() == output_tokens
    assert workload.prompt_tokens.max() == longest


@pytest.mark.parametrize(("name", "bound"), [(MOONCAKE, 54_098_411), (SYNTHETIC, 39_852_661)])
def test_reuse_bound(shared_data, name, bound):
    assert reusable_tokens(build(trace=shared_data / "traces" / name)) == bound


@pytest.mark.parametrize("name", TRACES)
def test_checksums_are_those_of_the_published_files(shared_data, name):
    (path,) = (shared_data / "traces").glob(f"*/{TRACES[name].file_name}")
    assert hashlib.sha256(path.read_bytes()).hexdigest() == TRACES[name].sha256


@pytest.mark.parametrize(
    ("profile", "name"),
    [("chat", CONV), ("code", CODE), ("summarization", ARXIV), ("long_context", MOONCAKE)],
)
@pytest.mark.parametrize("column", ["prompt_tokens", "output_tokens"])
def test_profiles_are_their_traces_percentiles(shared_data, profile, name, column):
    lengths = getattr(build(trace=shared_data / "traces" / name, arrivals="all_at_once"), column)
    table = json.loads(files("simkit.workloads.traffic").joinpath("profiles.json").read_text())
    assert table["profiles"][profile][column] == np.percentile(lengths, table["percentiles"]).round().tolist()
    assert getattr(generated(100_000, **{column: profile}), column).mean() == pytest.approx(
        lengths.mean(), rel=0.03
    )
