"""The stall report: where the loading time went, and which setting to try."""

import html
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import printable
from lit_loaders.diagnostics.advice import delivery_advice, kernel_status, stage_advice, step_totals
from lit_loaders.diagnostics.columns import aligned
from lit_loaders.diagnostics.stats import STAGES, LoaderStats, Span, slowest_few
from lit_loaders.pool.cores import CoreShare, auto_workers

# Below this share of waiting, the loader is said to keep up.
_MIN_WAITING_SHARE = 0.1
# A sample is listed as slow if it takes this many times the mean, and also a minimum of seconds. That minimum is
# lower if loading is the bottleneck.
_SLOW_FACTOR = 5
_SLOW_SECONDS = 0.5
_SLOW_SECONDS_IF_BOTTLENECK = 0.1
_HEADINGS = ["split", "batches", "images/s", "waiting", "at boundaries", *STAGES]
# The fields of LoaderStats that are summed over loaders.
_SUMMED_FIELDS = (
    "batches",
    "samples",
    "passes",
    "starting",
    "waiting",
    "waiting_at_boundaries",
    "delivering",
    "consuming",
    "device_busy",
    "device_idle",
    *STAGES,
    "declined",
)
_MICROSECONDS_PER_SECOND = 1e6


@dataclass(frozen=True, repr=False)
class Report:
    """A summary of where one rank's loading time went. Printing it, or a notebook, shows a table and the verdict.

    Attributes:
        bottleneck: "model", "reading", "decoding", "transforming" or "delivering". It is None before the second batch.
        verdict: A sentence that names the cause, and the override to try.
        splits: Each split's counts and seconds, by name.
        slowest: The name and the seconds of each of the slowest samples. The table shows those that stand out.
        workers: A sentence that gives each split's worker count, and how "auto" is reached.
        kernel: A sentence that says whether the native kernel is in use, and how many JPEGs it declined.
        advice: The part of the verdict that says what to try. It is empty where the loader keeps up.
        steps: For each split whose transform has steps, the sentences that say which of them were native.
    """

    bottleneck: str | None
    verdict: str
    splits: dict[str, dict[str, float]]
    slowest: list[tuple[str, float]]
    _spans: dict[str, list[Span]]
    workers: str = ""
    kernel: str = ""
    advice: str = ""
    steps: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        if not self.splits:
            return self.verdict
        table = aligned([_HEADINGS, *self._table_rows()])
        return "\n".join([*table, *self._notes(), self.verdict])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        verdict = f"<p><b>{html.escape(self.verdict)}</b></p>"
        if not self.splits:
            return verdict
        headings = _html_row("th", _HEADINGS)
        rows = "".join(_html_row("td", cells) for cells in self._table_rows())
        notes = "<br>".join(map(html.escape, self._notes()))
        return f"{verdict}<table>{headings}{rows}</table><p>{notes}</p>"

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the latest waits and tasks as a trace for chrome://tracing or Perfetto.

        Args:
            path: The JSON file to write.
        """
        events = []
        for split, spans in self._spans.items():
            events += [_trace_event(span, split) for span in spans]
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def _table_rows(self) -> list[list[str]]:
        return [_table_row(split, figures) for split, figures in self.splits.items()]

    def _notes(self) -> list[str]:
        """The lines below the table: the samples that stand out as slow, the steps, the workers, and the kernel."""
        work = sum(map(_seconds_of_work, self.splits.values()))
        num_samples = sum(figures["samples"] for figures in self.splits.values())
        mean_seconds = work / num_samples
        is_loading_the_bottleneck = self.bottleneck not in ("model", None)
        min_seconds = _SLOW_SECONDS_IF_BOTTLENECK if is_loading_the_bottleneck else _SLOW_SECONDS
        threshold = max(min_seconds, _SLOW_FACTOR * mean_seconds)
        notes = []
        for name, seconds in self.slowest:
            if seconds >= threshold:
                notes.append(f"slow: {seconds * 1000:7.1f} ms  {printable(name)}")
        notes += [f"In {split}: {sentences}" for split, sentences in self.steps.items()]
        return [*notes, self.workers, self.kernel]


def make_report(
    stats: Iterable[LoaderStats], asked: Mapping[str, int | None], share: CoreShare, cache: str | None, on_cpu: bool
) -> Report:
    """Makes the report on some loaders.

    Args:
        stats: The statistics of each loader. Loaders that have delivered no batch are left out.
        asked: The worker count that the user set for each split, with None for "auto".
        share: This rank's share of the CPU cores.
        cache: The mode of the cache, or None without one.
        on_cpu: Whether batches are delivered on the CPU.
    """
    loaders = [loader for loader in stats if loader.batches]
    loaders_by_split = _group_by_split(loaders)
    total = _figures(loaders)
    report = Report(
        bottleneck=None,
        verdict="Too few batches have been loaded to judge.",
        splits={split: _figures(group) for split, group in loaders_by_split.items()},
        slowest=_slowest_samples(loaders),
        _spans={split: _all_spans(group) for split, group in loaders_by_split.items()},
        workers=_describe_workers(loaders_by_split.keys(), asked, share),
        kernel=kernel_status(total, cache),
        steps=_describe_steps(loaders_by_split),
    )
    if not total["consuming"]:
        return report

    on_gpu = total["device_busy"] > 0
    whose_time = "the GPU's time" if on_gpu else "the time"
    waiting = f"Waiting {total['waiting_share']:.0%} of {whose_time}"
    if total["waiting_share"] < _MIN_WAITING_SHARE:
        verdict = f"{waiting}; the loader keeps up, and the model is the bottleneck."
        return replace(report, bottleneck="model", verdict=verdict)

    split = _slowest_split(report.splits)
    figures = report.splits[split]
    if figures["delivering"] > figures["waiting"]:
        bottleneck = "delivering"
        advice = delivery_advice(batches_on_cpu=on_cpu, model_on_gpu=on_gpu)
    else:
        bottleneck = max(STAGES, key=lambda stage: figures[stage])
        advice = stage_advice(bottleneck, figures, loaders_by_split[split], cache)
        num_workers = asked[split]
        auto = auto_workers(share.cores)
        if num_workers is not None and num_workers < auto:
            advice += f", and data.num_workers.{split}={auto}"
    return replace(report, bottleneck=bottleneck, verdict=f"{waiting}, mostly in {split}; {advice}.", advice=advice)


def lost_and_used(figures: Mapping[str, float]) -> tuple[float, float]:
    """The seconds lost to loading, and those used by the model: the GPU's if there is one, and otherwise the host's."""
    if figures["device_busy"] or figures["device_idle"]:
        return figures["device_idle"], figures["device_busy"]
    return figures["waiting"] + figures["delivering"], figures["consuming"]


def _group_by_split(loaders: list[LoaderStats]) -> dict[str, list[LoaderStats]]:
    """The loaders of each split that has any, in the order of SPLITS."""
    groups = {}
    for split in SPLITS:
        group = [loader for loader in loaders if loader.split == split]
        if group:
            groups[split] = group
    return groups


def _figures(loaders: list[LoaderStats]) -> dict[str, float]:
    """The summed counts and seconds of some loaders, with their "waiting_share" and "images_per_second"."""
    figures: dict[str, float] = {}
    for name in _SUMMED_FIELDS:
        figures[name] = sum(getattr(loader, name) for loader in loaders)
    lost, used = lost_and_used(figures)
    elapsed = lost + used
    if not elapsed:
        return figures | {"waiting_share": 0.0, "images_per_second": 0.0}
    # The first batch after each start is not part of `elapsed`, so its samples do not count either.
    timed_batches = figures["batches"] - sum(loader.starts for loader in loaders)
    timed_samples = figures["samples"] * timed_batches / figures["batches"]
    return figures | {"waiting_share": lost / elapsed, "images_per_second": timed_samples / elapsed}


def _seconds_of_work(figures: Mapping[str, float]) -> float:
    return sum(figures[stage] for stage in STAGES)


def _slowest_split(splits: dict[str, dict[str, float]]) -> str:
    """The split that lost the most seconds to loading."""

    def seconds_lost(split: str) -> float:
        lost, _ = lost_and_used(splits[split])
        return lost

    return max(splits, key=seconds_lost)


def _slowest_samples(loaders: list[LoaderStats]) -> list[tuple[str, float]]:
    timings: list[tuple[str, float]] = []
    for loader in loaders:
        timings.extend(loader.slowest.items())
    return slowest_few(timings)


def _all_spans(loaders: list[LoaderStats]) -> list[Span]:
    spans: list[Span] = []
    for loader in loaders:
        spans.extend(loader.spans)
    return spans


def _describe_steps(loaders_by_split: Mapping[str, list[LoaderStats]]) -> dict[str, str]:
    descriptions = {}
    for split, loaders in loaders_by_split.items():
        sentences = step_totals(loaders).describe()
        if sentences:
            descriptions[split] = " ".join(sentences)
    return descriptions


def _describe_workers(splits: Iterable[str], asked: Mapping[str, int | None], share: CoreShare) -> str:
    auto = auto_workers(share.cores)
    counts = []
    for split in splits:
        if asked[split] is None:
            counts.append(f"{split} {auto} (auto)")
        else:
            counts.append(f"{split} {asked[split]}")
    return f"Workers: {', '.join(counts)}. Auto is {auto}, given {share.reason}."


def _table_row(split: str, figures: Mapping[str, float]) -> list[str]:
    """A split's cell under each of _HEADINGS."""
    # The model's time is known only once a pass has had a second batch.
    _, model_seconds = lost_and_used(figures)
    waiting = f"{figures['waiting_share']:.0%}" if model_seconds else "-"
    work = _seconds_of_work(figures) or 1
    stage_shares = [f"{figures[stage] / work:.0%}" for stage in STAGES]
    return [
        split,
        f"{figures['batches']:.0f}",
        f"{figures['images_per_second']:.0f}",
        waiting,
        f"{figures['waiting_at_boundaries']:.2f} s",
        *stage_shares,
    ]


def _html_row(tag: str, cells: Iterable[str]) -> str:
    elements = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{elements}</tr>"


def _trace_event(span: Span, split: str) -> dict[str, Any]:
    """A span as a "complete event" of the Trace Event Format."""
    return {
        "name": f"{span.name} {split}",
        "ph": "X",
        "pid": span.process,
        "tid": 0,
        "ts": span.began * _MICROSECONDS_PER_SECOND,
        "dur": (span.ended - span.began) * _MICROSECONDS_PER_SECOND,
    }
