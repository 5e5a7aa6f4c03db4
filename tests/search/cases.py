"""Experiments whose answers can be worked out by hand."""

import yaml

import simkit


def as_written(changes):
    """Unless a test gives a budget, no search lengthens the workload, which keeps the tests quick."""
    return changes | {"tune": {"budget_s": 0} | changes.get("tune", {})}


def one_seat(slo, num_requests=300, arrivals="evenly_spaced", **changes):
    """Each request takes one step of 100 ms, alone."""
    return {
        "cost_model": {"kind": "linear", "step_ms": 100},
        "workload": {
            "num_requests": num_requests,
            "prompt_tokens": 8,
            "output_tokens": 1,
            "arrivals": {"kind": arrivals, "concurrency" if arrivals == "closed_loop" else "rate": 1},
        },
        "policies": {"seat": {"kind": "continuous", "max_num_seqs": 1}},
        "slo": slo,
    } | as_written(changes)


def long_prompts(**changes):
    """A step of n prompt tokens takes 10 + n / 10 ms, so a gap of 50 ms allows a budget of 400 at most."""
    return {
        "cost_model": {"kind": "linear", "step_ms": 10, "prefill_token_ms": 0.1},
        "workload": {
            "num_requests": 60,
            "prompt_tokens": {"kind": "uniform", "min": 500, "max": 1500},
            "output_tokens": 12,
            "arrivals": {"kind": "poisson", "rate": 20},
        },
        "policies": {"chunked": {"kind": "chunked_prefill"}},
        "slo": {"p99_ttft_ms": 1500, "p99_max_itl_ms": 50},
    } | as_written(changes)


def passes(experiment, label, rate):
    """By `run`, which shares no code with the searches' verdicts but the SLO's."""
    row = simkit.run(experiment, overrides={"workload.arrivals.rate": rate}).runs[label].summary
    return row["meets_slo"] and not row["overloaded"]


def saved(experiment, path):
    path.write_text(yaml.safe_dump(experiment, sort_keys=False))
    return path
