"""Why is my training slow? The meters' figures, and a verdict with the override to try."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lit_loaders.errors import printable
from lit_loaders.loading.meter import Meter, Span
from lit_loaders.sources.samples import Samples

_WORTH_ACTING_ON = 0.1
_STAGES = ("reading", "decoding", "transforming")
_TOTALS = ("batches", "samples", "passes", "starting", "waiting", "waiting_at_boundaries", "delivering", "consuming")


@dataclass(frozen=True)
class Report:
    """`bottleneck` is "model", "reading", "decoding", "transforming", "delivering", or None before two batches."""

    bottleneck: str | None
    verdict: str
    splits: dict[str, dict[str, float]]
    slowest: list[tuple[str, float]]
    _spans: dict[str, list[Span]] = field(repr=False)

    def __str__(self) -> str:
        lines = ["split      batches  images/s  waiting  at boundaries  reading  decoding  transforming"]
        for split, figures in self.splits.items():
            work = sum(figures[stage] for stage in _STAGES) or 1
            reading, decoding, transforming = (figures[stage] / work for stage in _STAGES)
            lines.append(
                f"{split:<9} {figures['batches']:>8.0f} {figures['images_per_second']:>9.0f} "
                f"{figures['waiting_share']:>8.0%} {figures['waiting_at_boundaries']:>12.2f} s "
                f"{reading:>8.0%} {decoding:>9.0%} {transforming:>13.0%}"
            )
        lines += [f"slow: {seconds * 1000:7.1f} ms  {printable(name)}" for name, seconds in self.slowest]
        return "\n".join([*lines, self.verdict] if self.splits else [self.verdict])

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """The latest waits and tasks as a Chrome trace, for chrome://tracing or Perfetto."""
        events = [
            {"name": f"{span.name} {split}", "ph": "X", "pid": span.process, "tid": 0}
            | {"ts": span.began * 1e6, "dur": (span.ended - span.began) * 1e6}
            for split, spans in self._spans.items()
            for span in spans
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))


def figures_of(meters: list[Meter]) -> dict[str, float]:
    figures = {name: sum(getattr(meter, name) for meter in meters) for name in (*_TOTALS, *_STAGES)}
    lost = figures["waiting"] + figures["delivering"]
    elapsed, batches = lost + figures["consuming"], figures["batches"]
    figures["waiting_share"] = lost / elapsed if elapsed else 0.0
    figures["images_per_second"] = figures["samples"] * (batches - len(meters)) / batches / elapsed if elapsed else 0.0
    return figures


def make_report(
    meters: Mapping[str, list[tuple[Meter, Samples]]], workers: Mapping[str, int], auto: int, cache: str | None
) -> Report:
    used = {split: [pair for pair in pairs if pair[0].batches] for split, pairs in meters.items()}
    used = {split: pairs for split, pairs in used.items() if pairs}
    splits = {split: figures_of([meter for meter, _ in pairs]) for split, pairs in used.items()}
    everything = [pair for pairs in used.values() for pair in pairs]
    slow = [
        (samples.name(index), seconds) for meter, samples in everything for index, seconds in meter.slowest_samples()
    ]
    slowest = sorted(slow, key=lambda pair: -pair[1])[:5]
    spans = {split: [span for meter, _ in pairs for span in meter.spans] for split, pairs in used.items()}
    if not any(figures["consuming"] for figures in splits.values()):
        return Report(None, "Too few batches have been loaded to judge.", splits, slowest, spans)
    share = figures_of([meter for meter, _ in everything])["waiting_share"]
    if share < _WORTH_ACTING_ON:
        verdict = f"Waiting {share:.0%} of the time; the loader keeps up, and the model is the bottleneck."
        return Report("model", verdict, splits, slowest, spans)
    split = max(splits, key=lambda name: splits[name]["waiting"] + splits[name]["delivering"])
    opaque = any(part.opaque and part.pack is None for _, samples in used[split] for part in samples.parts)
    bottleneck, advice = _diagnose(splits[split], opaque, cache)
    if workers[split] < auto and bottleneck != "delivering":
        advice += f", and data.num_workers.{split}={auto}"
    return Report(bottleneck, f"Waiting {share:.0%} of the time, mostly in {split}; {advice}.", splits, slowest, spans)


def _diagnose(figures: dict[str, float], opaque: bool, cache: str | None) -> tuple[str, str]:
    if figures["delivering"] > figures["waiting"]:
        return "delivering", "copying and normalising in the trainer's process costs most; try data.normalize=false"
    stage = max(_STAGES, key=figures.__getitem__)
    share = f"{figures[stage] / sum(figures[name] for name in _STAGES):.0%} of the work"
    if stage == "transforming":
        return stage, f"transforming is {share}; try a lighter data.train_transform, or data.batch_transform on the GPU"
    if stage == "reading" and opaque:
        return stage, f"reading, in the Dataset's __getitem__, is {share}; try returning the encoded bytes from it"
    if stage == "reading":
        remedy = "a faster disk for LIT_LOADERS_CACHE, or data.cache={max_side:500}" if cache else "data.cache=disk"
    else:
        remedy = {None: "data.cache=disk", "disk": "data.cache=raw"}.get(cache, "data.cache={mode:raw,max_side:500}")
    return stage, f"{stage} is {share}; try {remedy}"
