"""Traffic from Prometheus scrapes. Those written here come from `prometheus_client`, as vLLM's do."""

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from tests.workloads.helpers import CASES, build, refusal

SINGLE = CASES / "metrics-single/metrics.txt"
PAIR = [CASES / "metrics-pair/1.txt", CASES / "metrics-pair/2.txt"]
POISSON = {"kind": "poisson", "rate": 3}
BOUNDS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000]


def scrape(hits=0, **models):
    registry = CollectorRegistry()
    options = {"documentation": "", "labelnames": ["model_name"], "registry": registry}
    for name in ("prompt", "generation"):
        histogram = Histogram(f"vllm:request_{name}_tokens", buckets=BOUNDS, **options)
        for model, lengths in models.items():
            for length in lengths:
                histogram.labels(model).observe(length)
    for name, count in (("queries", 100), ("hits", hits)):
        Counter(f"vllm:prefix_cache_{name}", **options).labels(next(iter(models))).inc(count)
    return generate_latest(registry)


def test_one_scrape_gives_the_lengths_and_asks_for_the_rate():
    assert refusal(trace=SINGLE).key == ("arrivals",)
    workload = build(trace=SINGLE, arrivals=POISSON)
    assert (len(workload), workload.prompt_tokens.sum(), workload.output_tokens.sum()) == (
        310,
        241_105,
        73_985,
    )
    assert [(workload.prompt_tokens <= bound).sum() for bound in (5, 200, 10_000, 20_000)] == [
        1,
        119,
        309,
        309,
    ]


def test_two_scrapes_give_the_traffic_between_them():
    workload = build(trace=PAIR, scrape_interval_s=300)
    assert (len(workload), workload.arrival_s[-1]) == (600, pytest.approx(599 / 2))
    means = workload.prompt_tokens.mean(), workload.output_tokens.mean()
    assert means == pytest.approx((3475.4, 152.6), abs=0.05)
    assert len(build(trace=PAIR, scrape_interval_s=300, where={"engine": 1})) == 270


def test_histograms_give_any_number_of_requests_and_each_seed_its_own():
    first, second = (build(seed, trace=PAIR, scrape_interval_s=300, num_requests=5000) for seed in (0, 1))
    assert (len(first), first.prompt_tokens.mean()) == (5000, pytest.approx(3475.4, abs=0.05))
    assert first.prompt_tokens.tolist() != second.prompt_tokens.tolist()
    assert len(build(trace=PAIR, scrape_interval_s=300, duration_s=5000)) == pytest.approx(10_000, rel=0.02)


@pytest.mark.parametrize(
    "lengths", [[1000] * 9, [1001] * 9, [1], [3, 40, 90_000, 2001], [5000] * 3, [1024] * 50]
)
def test_the_buckets_and_the_sum_are_kept_exactly(save, lengths):
    drawn = build(trace=save(scrape(m=lengths)), arrivals=POISSON).prompt_tokens
    assert drawn.sum() == sum(lengths)
    assert sorted(np.searchsorted(BOUNDS, drawn)) == sorted(np.searchsorted(BOUNDS, lengths))


def test_one_of_several_models_must_be_chosen(save):
    path = save(scrape(a=[10], b=[100, 200]))
    assert "'a', 'b'" in refusal(trace=path, arrivals=POISSON).message
    assert build(trace=path, arrivals=POISSON, where={"model_name": "b"}).prompt_tokens.sum() == 300
    assert refusal(trace=path, where={"model_name": "c"}).key == ("where", "model_name")


def test_the_prefix_caches_hit_rate_is_kept(save):
    path = save(scrape(hits=60, m=[1000] * 4))
    assert build(trace=path, arrivals=POISSON).hashed_tokens.tolist() == [600] * 4
    assert build(trace=path, arrivals=POISSON, columns={"hash_ids": ""}).hash_ids is None


def test_a_scrape_as_a_terminal_saves_it(save):
    text = "$ curl -i host/metrics\nHTTP/1.1 200 OK\n\n" + SINGLE.read_text() + "$ "
    path = save(text.replace("\n", "\r\n").encode("utf-16"))
    assert build(trace=path, arrivals=POISSON).prompt_tokens.sum() == 241_105


def test_scrapes_that_tell_no_traffic_are_refused(save):
    text = SINGLE.read_text()
    restarted = save(PAIR[1].read_text().replace("1.7900000002e+09", "1.8e+09"))
    for trace, interval_s, words in [
        (PAIR, None, "seconds between them"),
        (SINGLE, 300, "there is one"),
        (PAIR[::-1], 300, "List the earlier scrape first"),
        ([PAIR[0], restarted], 300, "restarted"),
        ([SINGLE, save(text)], 300, "no request ended"),
        (save(text[: len(text) // 2].rpartition("\n")[0]), None, "lacks part"),
        (save(text.replace(" 119.0", " many")), None, "line 20"),
        (save(text.replace(" 119.0", " 19.0")), None, "contradict"),
        (save(PAIR[0].read_text() + PAIR[1].read_text()), None, "comes twice"),
        (save("# TYPE up gauge\nup 1\n"), None, "no vllm:request_prompt_tokens"),
    ]:
        assert words in str(refusal(trace=trace, scrape_interval_s=interval_s, arrivals=POISSON))
