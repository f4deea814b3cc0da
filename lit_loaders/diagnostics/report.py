"""The stall report: where the loading time went, and which setting to try."""

import html
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import printable
from lit_loaders.diagnostics.columns import aligned
from lit_loaders.diagnostics.stats import SLOWEST, LoaderStats, Span
from lit_loaders.kernel.library import kernel, why_no_kernel
from lit_loaders.pool.cores import CoreShare, auto_workers

_WORTH_ACTING_ON = 0.1
# A sample is listed as slow if it takes this many times the mean, and at least these seconds.
_SLOW_FACTOR, _SLOW_WHILE_WAITING, _SLOW_ANYWAY = 5, 0.1, 0.5
_HEADINGS = ["split", "batches", "images/s", "waiting", "at boundaries", "reading", "decoding", "transforming"]
_STAGES = ("reading", "decoding", "transforming")
_TOTALS = ("batches", "samples", "passes", "starting", "waiting", "waiting_at_boundaries", "delivering", "consuming")
_DEVICE_TOTALS = ("device_busy", "device_idle")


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
    """

    bottleneck: str | None
    verdict: str
    splits: dict[str, dict[str, float]]
    slowest: list[tuple[str, float]]
    _spans: dict[str, list[Span]]
    workers: str = ""
    kernel: str = ""
    advice: str = ""

    def __str__(self) -> str:
        if not self.splits:
            return self.verdict
        return "\n".join([*aligned([_HEADINGS, *self._rows()]), *self._notes(), self.verdict])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        verdict = f"<p><b>{html.escape(self.verdict)}</b></p>"
        table = f"<table>{row('th', _HEADINGS)}{''.join(row('td', cells) for cells in self._rows())}</table>"
        return f"{verdict}{table}<p>{'<br>'.join(map(html.escape, self._notes()))}</p>" if self.splits else verdict

    def _rows(self) -> Iterator[list[str]]:
        for split, figures in self.splits.items():
            work = sum(figures[stage] for stage in _STAGES) or 1
            yield [
                split,
                f"{figures['batches']:.0f}",
                f"{figures['images_per_second']:.0f}",
                f"{figures['waiting_share']:.0%}" if lost_and_used(figures)[1] else "-",  # no pass had a second batch
                f"{figures['waiting_at_boundaries']:.2f} s",
                *(f"{figures[stage] / work:.0%}" for stage in _STAGES),
            ]

    def _notes(self) -> list[str]:
        work = sum(figures[stage] for figures in self.splits.values() for stage in _STAGES)
        usual = work / sum(figures["samples"] for figures in self.splits.values())
        least = _SLOW_ANYWAY if self.bottleneck in ("model", None) else _SLOW_WHILE_WAITING
        slow = [(name, seconds) for name, seconds in self.slowest if seconds >= max(least, _SLOW_FACTOR * usual)]
        return [
            *(f"slow: {seconds * 1000:7.1f} ms  {printable(name)}" for name, seconds in slow),
            self.workers,
            self.kernel,
        ]

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the latest waits and tasks as a trace for chrome://tracing or Perfetto.

        Args:
            path: The JSON file to write.
        """
        events = [
            {"name": f"{span.name} {split}", "ph": "X", "pid": span.process, "tid": 0}
            | {"ts": span.began * 1e6, "dur": (span.ended - span.began) * 1e6}
            for split, spans in self._spans.items()
            for span in spans
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))


def lost_and_used(figures: Mapping[str, float]) -> tuple[float, float]:
    """The seconds lost to loading, and those used by the model: the GPU's where there is one, and else the host's."""
    if figures["device_busy"] or figures["device_idle"]:
        return figures["device_idle"], figures["device_busy"]
    return figures["waiting"] + figures["delivering"], figures["consuming"]


def _figures(stats: list[LoaderStats]) -> dict[str, float]:
    figures = {
        name: sum(getattr(one, name) for one in stats) for name in (*_TOTALS, *_DEVICE_TOTALS, *_STAGES, "declined")
    }
    lost, used = lost_and_used(figures)
    elapsed, batches = lost + used, figures["batches"]
    figures["waiting_share"] = lost / elapsed if elapsed else 0.0
    timed = batches - sum(one.starts for one in stats)
    figures["images_per_second"] = figures["samples"] * timed / batches / elapsed if elapsed else 0.0
    return figures


def make_report(
    stats: Iterable[LoaderStats], asked: Mapping[str, int | None], share: CoreShare, cache: str | None, on_cpu: bool
) -> Report:
    """The report on some loaders. `asked` has their worker counts, and None for "auto"."""
    everything = [one for one in stats if one.batches]
    used = {split: found for split in SPLITS if (found := [one for one in everything if one.split == split])}
    splits = {split: _figures(found) for split, found in used.items()}
    slowest = sorted((pair for one in everything for pair in one.slowest.items()), key=lambda pair: -pair[1])[:SLOWEST]
    spans = {split: [span for one in found for span in one.spans] for split, found in used.items()}
    auto = auto_workers(share.cores)
    workers = {split: auto if count is None else count for split, count in asked.items()}
    counts = ", ".join(f"{split} {workers[split]}" + (" (auto)" if asked[split] is None else "") for split in splits)
    counted = f"Workers: {counts}. Auto is {auto}, given {share.reason}."
    total = _figures(everything)
    report = Report(None, "", splits, slowest, spans, counted, _kernel_status(total, cache))
    if not total["consuming"]:
        return replace(report, verdict="Too few batches have been loaded to judge.")
    on_gpu = total["device_busy"] > 0
    waiting = f"Waiting {total['waiting_share']:.0%} of the " + ("GPU's time" if on_gpu else "time")
    if total["waiting_share"] < _WORTH_ACTING_ON:
        verdict = f"{waiting}; the loader keeps up, and the model is the bottleneck."
        return replace(report, bottleneck="model", verdict=verdict)
    split = max(splits, key=lambda name: lost_and_used(splits[name])[0])
    if splits[split]["delivering"] > splits[split]["waiting"]:
        bottleneck, advice = "delivering", _delivery_advice(on_cpu, on_gpu)
    else:
        bottleneck, advice = _diagnose(splits[split], used[split], cache)
        advice += f", and data.num_workers.{split}={auto}" if workers[split] < auto else ""
    return replace(report, bottleneck=bottleneck, verdict=f"{waiting}, mostly in {split}; {advice}.", advice=advice)


def _kernel_status(total: dict[str, float], cache: str | None) -> str:
    if (found := kernel()) is None:
        return f"The native kernel is not in use, so decoding and resizing are slower: {why_no_kernel()}."
    status = f"The native kernel is in use ({found.variant})."
    if found.variant == "portable":
        status += " That one uses no vector instructions, so LIT_LOADERS_KERNEL=off is likely to be faster."
    if total["declined"]:
        status += (
            f" It declined {total['declined']:,} of {total['samples']:,} samples, which are progressive, CMYK "
            "or irregular JPEGs, and took the slower decoder."
        )
        status += "" if cache else " data.cache=disk converts most of those."
    return status


def _delivery_advice(on_cpu: bool, on_gpu: bool) -> str:
    if not on_cpu:
        return "copying in the trainer's process costs most; try data.pin_memory=true, and transforms that give uint8"
    remedy = "data.device=cuda" if on_gpu else "data.normalize=false"
    return f"copying and normalising in the trainer's process costs most; try {remedy}"


def _diagnose(figures: dict[str, float], stats: list[LoaderStats], cache: str | None) -> tuple[str, str]:
    stage = max(_STAGES, key=figures.__getitem__)
    share = f"{figures[stage] / sum(figures[name] for name in _STAGES):.0%} of the work"
    in_dataset = stage == "reading" and any(one.is_opaque for one in stats)
    if (reason := next((one.why_not_fused for one in stats if one.why_not_fused), "")) and (
        stage != "reading" or in_dataset
    ):
        where = ", in the Dataset's __getitem__," if in_dataset else ""
        return stage, f"{stage}{where} is {share}, and the crop is not fused: {reason}"
    if stage == "transforming":
        return stage, f"transforming is {share}; try fewer steps after the crop, or data.batch_transform on the GPU"
    if stage == "reading":
        remedy = "a faster disk for LIT_LOADERS_CACHE, or data.cache={max_side:500}" if cache else "data.cache=disk"
    elif cache == "raw":
        remedy = "data.cache={mode:raw,max_side:500}"
    elif cache is None and (kernel() is None or 2 * figures["declined"] > figures["samples"]):
        remedy = "data.cache=disk"
    else:  # with the kernel, tiles alone save little
        remedy = "data.cache=raw, or data.cache={max_side:500,quality:90} where space is short"
    return stage, f"{stage} is {share}; try {remedy}"
