"""Draws the chart of docs/performance.md from the file that `throughput --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.recipes import RECIPES

OURS = "#1f6fb2"
OTHERS = "#b4b9bf"


def draw_panel(axes, title, ratios, colour_of):
    names = sorted(ratios, key=ratios.get)
    bars = axes.barh(names, [ratios[name] for name in names], color=[colour_of(name) for name in names])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(title=title, xlabel="Speed, where a DataLoader is 1", xlim=(0, max(ratios.values()) * 1.15))
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_panel(left, "A crop and a flip, by loader", results["files"], lambda name: OURS if "ours" in name else OTHERS)
    recipes = {recipe.title: results[name]["ours"] for name, recipe in RECIPES.items()}
    draw_panel(right, "Unchanged recipes in lit_loaders", recipes, lambda _: OURS)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
