"""Traffic from one or two scrapes of vLLM's Prometheus `/metrics`: histograms of lengths, and a count."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from pathlib import Path

import numpy as np

from simkit.core.errors import InputError
from simkit.core.files import detect_encoding, read_text
from simkit.core.streams import stream
from simkit.core.workload import Floats, Ints
from simkit.workloads.limits import MAX_TOKENS
from simkit.workloads.rows import Rows, objects
from simkit.workloads.traces.options import ReadOptions

MOST_BY_DEFAULT = 100_000
"""A server's lifetime may count many millions, which would say no more than these."""
_HISTOGRAMS = {"prompt_tokens": "request_prompt_tokens", "output_tokens": "request_generation_tokens"}
_SCRAPE = re.compile(r"^\s*(# TYPE \S+ (counter|gauge|histogram)|(ray_)?vllm[:_]\w+\{\w+=\")", re.MULTILINE)
_WANTED = re.compile(r"\s*(?:ray_)?vllm[:_](request_(?:prompt|generation)_tokens_\w+|prefix_cache_\w+_total)")
_NEXT_BOUND = 2.5
"""vLLM's bounds go 1, 2, 5, 10 up to `max_model_len`, so that is under 2.5 times the last."""

_Labels = tuple[tuple[str, str], ...]
_Samples = dict[tuple[str, float, _Labels], float]
"""By name, bucket bound (0 if it is no bucket) and the other labels."""


@dataclass(frozen=True)
class Histogram:
    bounds: Floats
    """Each bucket's longest length. The last is infinite."""
    counts: Floats
    total: float

    def lengths(self, count: int) -> Ints:
        """Rising lengths that fill the buckets in proportion, and lean within them to have the same mean."""
        from scipy.optimize import brentq

        ends = np.cumsum(self.counts)
        place = (np.arange(count) + 0.5) * ends[-1] / count
        bucket = np.searchsorted(ends, place, side="right")
        within = (place - (ends - self.counts)[bucket]) / self.counts[bucket]
        low = np.floor(np.append(0, self.bounds[:-1]))[bucket] + 1
        high = np.floor(self.bounds)[bucket]
        total = self.total * count / ends[-1]
        if (is_over := np.isinf(high)).any():
            high[is_over] = _NEXT_BOUND * low[is_over]
            high[is_over] += max(total - (low + (high - low) * within).sum(), 0) / within[is_over].sum()

        def leaning(lean: float) -> Floats:
            return np.asarray(low + (high - low) * within ** np.exp(lean))

        total = np.clip(total, leaning(20).sum(), leaning(-20).sum())
        lengths = leaning(brentq(lambda lean: leaning(lean).sum() - total, -20, 20))
        return np.diff(np.floor(np.cumsum(lengths) + 0.5), prepend=0).astype(np.int64)


@dataclass(frozen=True)
class Scraped:
    histograms: Mapping[str, Histogram]
    rate: float | None
    """Requests per second, which takes two scrapes."""
    hit_rate: float

    @property
    def count(self) -> int:
        return round(float(self.histograms["prompt_tokens"].counts.sum()))

    def rows(self, count: int | None, seed: int) -> Rows:
        """`count` requests, or as many as were counted."""
        count = count or min(self.count, MOST_BY_DEFAULT)
        rows = Rows(
            {
                column: stream(seed, "scraped", column).permutation(histogram.lengths(count))
                for column, histogram in self.histograms.items()
            }
        ).with_notes(
            f"The metrics count {self.count:,} requests. These {count:,} have the same histograms and means. "
            "Prompts and outputs are paired at random, as the metrics do not say which go together."
        )
        if self.rate:
            times = np.cumsum(stream(seed, "arrivals").standard_exponential(count))
            arrival_s = (times - times[0]) * (count - 1) / (np.ptp(times) or 1) / self.rate
            rows = rows.with_columns(arrival_s=arrival_s).with_notes(
                f"They arrive independently, at the mean of {self.rate:,.4g} a second, with no bursts."
            )
        if self.hit_rate < 0.01:
            return rows
        hashed = np.rint(self.hit_rate * rows.columns["prompt_tokens"]).astype(np.int64)
        rows = rows.with_columns(hash_ids=objects([[0]] * count), hashed_tokens=hashed).with_notes(
            f"The server's prefix cache hit {self.hit_rate:.0%} of tokens, so that share of each prompt is "
            "one shared prefix. Real prefixes take more memory. To share nothing, set "
            '`columns: {hash_ids: ""}`.'
        )
        return Rows(rows.columns, max(int(hashed.max()), 1), notes=rows.notes)


def is_scrape(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(1 << 14)
    except OSError:
        return False  # Whoever reads it as a table will say why.
    return bool(_SCRAPE.search(head.decode(detect_encoding(head), "replace").replace("\r", "\n")))


def read_scrapes(paths: Sequence[Path], options: ReadOptions) -> Scraped:
    interval_s = options.scrape_interval_s
    if len(paths) > 2:
        raise InputError(f"these are {len(paths)} scrapes. Give two of one server: the first and the last.")
    if len(paths) == 2 and interval_s is None:
        raise InputError("two scrapes need the seconds between them. Add this key.", ("scrape_interval_s",))
    if len(paths) == 1 and interval_s is not None:
        mend = "Give `trace: [FIRST, SECOND]`, or replace this key by `arrivals`."
        raise InputError(
            f"this is the time between two scrapes, and there is one. {mend}", ("scrape_interval_s",)
        )
    *earlier, samples = (_select(dict(_read(path)), options, path) for path in paths)
    if earlier:
        samples = _since(earlier[0], samples, paths)
    busy = {
        dict(labels).get("model_name")
        for (name, _, labels), n in samples.items()
        if n and name.endswith("_count")
    }
    if not busy:
        when = "between the two scrapes" if earlier else f"before {paths[0]} was saved"
        raise InputError(f"no request ended {when}. Scrape a server that has traffic.")
    if len(busy) > 1:
        names = ", ".join(sorted(map(repr, busy)))
        raise InputError(
            f"{paths[-1]} has several models: {names}. Choose one: `where: {{model_name: NAME}}`."
        )
    sums: Counter[tuple[str, float]] = Counter()
    for (name, bound, _), value in samples.items():
        sums[name, bound] += value  # type: ignore[assignment]
    histograms = {column: _histogram(sums, name, paths[-1]) for column, name in _HISTOGRAMS.items()}
    queries = (
        0 if options.columns and options.columns.hash_ids == "" else sums["prefix_cache_queries_total", 0]
    )
    rate = interval_s and sums["request_prompt_tokens_count", 0] / interval_s
    return Scraped(histograms, rate, queries and min(sums["prefix_cache_hits_total", 0] / queries, 1))


def _read(path: Path) -> Iterator[tuple[tuple[str, float, _Labels], float]]:
    """Line by line, so that what a terminal added is passed over, and a fault has its line."""
    from prometheus_client.parser import text_string_to_metric_families

    seen: dict[object, float] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (wanted := _WANTED.match(line)):
            continue
        try:
            ((sample,),) = (family.samples for family in text_string_to_metric_families(line))
            key = (wanted[1], float(sample.labels.pop("le", 0)), tuple(sorted(sample.labels.items())))
            if not (isfinite(sample.value) and sample.value >= 0):
                raise ValueError
        except (ValueError, IndexError):
            message = "this is not a metric with a count. Save the scrape again."
            raise InputError(message, place=f"{path}, line {number}") from None
        if seen.setdefault(key, sample.value) != sample.value:
            message = "this metric comes twice. Save each scrape in a file of its own."
            raise InputError(message, place=f"{path}, line {number}")
        yield key, sample.value


def _select(samples: _Samples, options: ReadOptions, path: Path) -> _Samples:
    """Those that `where` asks for, after a check that none of their histograms is cut off."""
    series = {labels for name, _, labels in samples if name.startswith("request_")}
    if not series:
        raise InputError(
            f"{path} has no vllm:request_prompt_tokens. Save the whole of a vLLM server's /metrics, as text."
        )
    for labels in series:
        for name in _HISTOGRAMS.values():
            for part, bound in (("bucket", inf), ("count", 0), ("sum", 0)):
                if (f"{name}_{part}", bound, labels) not in samples:
                    raise InputError(f"{path} lacks part of vllm:{name}_{part}. Save the whole scrape.")
    for label, wanted in (options.where or {}).items():
        values = {str(each).casefold() for each in (wanted if isinstance(wanted, list) else [wanted])}
        if not (kept := {each for each in series if dict(each).get(label, "").casefold() in values}):
            found = ", ".join(sorted({f"{name}: {value}" for each in series for name, value in each}))
            raise InputError(f"no metric of {path} matches. Its labels are {found}.", ("where", label))
        series = kept
    return {key: value for key, value in samples.items() if key[2] in series}


def _since(first: _Samples, second: _Samples, paths: Sequence[Path]) -> _Samples:
    for key, value in first.items():
        is_start = key[0].endswith("_created")
        if (second.get(key, value) != value) if is_start else second.get(key, 0) < value:
            raise InputError(
                f"the counts of {paths[1]} do not carry on from those of {paths[0]}. List the earlier scrape "
                "first. If the server restarted between them, or they are of two servers, use just one."
            )
    return {key: value - first.get(key, 0) for key, value in second.items()}


def _histogram(sums: Mapping[tuple[str, float], float], name: str, path: Path) -> Histogram:
    bounds = np.array(sorted(bound for part, bound in sums if part == f"{name}_bucket" and bound >= 1))
    counts = np.diff([sums[f"{name}_bucket", bound] for bound in bounds], prepend=0)
    total = sums[f"{name}_sum", 0]
    least, most = counts @ np.append(0, bounds[:-1]), counts @ np.minimum(bounds, MAX_TOKENS)
    if counts.min() < 0 or not counts.any() or not least <= total <= most:
        raise InputError(
            f"in {path}, the buckets of vllm:{name} contradict its sum or each other. Save it again."
        )
    return Histogram(bounds, counts, total)
