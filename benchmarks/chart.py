"""Draws the chart of docs/performance.md from the file that `throughput --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {"files": "Plain JPEG files", "packs": "Converted or cached"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    for axes, (suite, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        names, ratios = zip(*sorted(results[suite].items(), key=lambda pair: pair[1]), strict=True)
        bars = axes.barh(names, ratios, color=["#1f6fb2" if name.startswith("ours") else "#b4b9bf" for name in names])
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.set(title=title, xlabel="Speed, where a stock DataLoader is 1", xlim=(0, max(ratios) * 1.15))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
