"""What the typical and the slowest requests spent their time on."""

import math

import pandas as pd

from simkit.core.causes import CAUSES, column
from simkit.core.run import Run

NOTABLE = 0.05
"""The least share of a latency, or of the GPU's time, that a sentence names."""
_TAIL_SHARE = 0.01
_MEDIAN_SHARE = 0.1
CAUSE_COLUMNS = {column(cause): cause for cause in CAUSES}


def measured(run: Run) -> pd.DataFrame:
    """The requests that count towards the run's figures."""
    requests = run.requests
    counts = (requests["status"] == "completed") & ~requests["warmup"].astype(bool)
    return requests if counts.all() else requests[counts]


def slowest(requests: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The worst hundredth by a metric, rounded up."""
    values = requests[metric].dropna()
    return requests.loc[values.nlargest(math.ceil(len(values) * _TAIL_SHARE)).index]


def typical(requests: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The tenth of the requests that lies around the median."""
    ranked = requests[metric].dropna().sort_values(kind="stable").index
    skipped = min(round(len(ranked) * (1 - _MEDIAN_SHARE) / 2), max(len(ranked) - 1, 0) // 2)
    return requests.loc[ranked[skipped : len(ranked) - skipped]]


def mean_causes(requests: pd.DataFrame) -> "pd.Series[float]":
    """Mean seconds by cause."""
    return pd.DataFrame({cause: requests[name].to_numpy() for name, cause in CAUSE_COLUMNS.items()}).mean()


def main_causes(run: Run) -> list[str]:
    """The notable causes of delay among the slowest requests, by any latency."""
    requests = measured(run)
    tails = (mean_causes(slowest(requests, f"{metric}_ms")) for metric in ("ttft", "tpot", "max_itl", "e2el"))
    delays = (seconds.drop("own") for seconds in tails)
    return sorted(
        {str(cause) for seconds in delays for cause in seconds.index[seconds > NOTABLE * seconds.sum()]}
    )


def phases_of(run: Run, requests: pd.DataFrame) -> pd.DataFrame:
    return run.phases[run.phases["id"].isin(requests["id"])]


def before_first_token(run: Run, requests: pd.DataFrame) -> "pd.Series[float]":
    """These requests' mean TTFT, in seconds by phase."""
    phases = phases_of(run, requests)
    first_token_s = phases["id"].map(requests.set_index("id")["first_token_s"])
    seconds = (phases["end_s"].clip(upper=first_token_s) - phases["start_s"]).clip(lower=0)
    totals = seconds.groupby(phases["phase"].astype(str)).sum()
    totals["front_end"] = requests[column("front_end")].sum()  # it comes before the first phase
    return totals / len(requests)
