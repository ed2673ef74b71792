"""Usage: plot.py RESULTS.json. Draws an SVG for each scenario beside it, with a panel for each measure."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

# Text stays text, which keeps a file small, and equal figures give equal files.
rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "wadi"})

COLOURS = {None: "#8a9bb0", "NOT JUDGED": "#8a9bb0", "met": "#2f855a", "MISSED": "#c53030"}


def draw_panel(axes, figures: list[dict]) -> None:
    first, rows = figures[0], range(len(figures))
    values = [figure["value"] for figure in figures]
    bars = axes.barh(rows, values, color=[COLOURS[figure["verdict"]] for figure in figures])
    axes.bar_label(bars, [f"{it['value']:,.4g} {it['verdict'] or ''}" for it in figures], padding=4, fontsize=8)
    for row, figure in enumerate(figures):
        if figure["target"] and figure["target"]["bound"] is not None:
            axes.vlines(figure["target"]["bound"], row - 0.45, row + 0.45, color="black")
    axes.set_yticks(rows, [figure["system"] + ", modelled" * figure["modelled"] for figure in figures])
    axes.set_title(f"{first['measure']} ({first['unit']})", loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)


def main(file: Path) -> None:
    results, scenarios = json.loads(file.read_text()), defaultdict(lambda: defaultdict(list))
    for figure in results["figures"]:
        scenarios[figure["scenario"]][figure["measure"]].append(figure)
    for scenario, measures in scenarios.items():
        heights = [0.8 + 0.25 * len(figures) for figures in measures.values()]
        page = Figure(figsize=(9, 0.5 + sum(heights)), layout="constrained")
        page.suptitle(f"{scenario}, {results['setting']['size']} size. A black line is a target.", fontsize=11)
        panels = page.subplots(len(measures), height_ratios=[height - 0.6 for height in heights], squeeze=False)
        for (axes,), figures in zip(panels, measures.values(), strict=True):
            draw_panel(axes, figures)
        page.savefig(file.with_name(f"{scenario}.svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
