"""Draw the README's chart from the output of `peers --json`, on the headline suite."""

import argparse
import json
import os
import sys
from pathlib import Path

import cache

PANELS = ((512, "Prefill, M = 512", "GOPS"), (1, "Decoding from memory, M = 1", "GB/s"))


def draw(results: Path, chart: Path, title: str) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rows = [json.loads(line) for line in results.read_text(encoding="utf-8").splitlines()]
    # Text stays text, and the same results give the same file.
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qgemm", "font.size": 9})
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (m, name, unit) in zip(figure.subplots(1, 2), PANELS, strict=True):
        cells = [row for row in rows if row["m"] == m and unit in row["unit"] and row["peers"]]
        if not cells:
            sys.exit(f"{results} has no comparison in {unit} at M = {m}")
        places = range(len(cells))
        ours = [cell["qgemm"] for cell in cells]
        theirs = [max(cell["peers"].values()) for cell in cells]
        bars = axes.barh([y - 0.2 for y in places], ours, 0.4, color="#0b6bcb", label="qgemm")
        axes.barh([y + 0.2 for y in places], theirs, 0.4, color="#a8b0b8", label="fastest peer")
        axes.bar_label(bars, [f"{cell['ratio']:.2f}×" for cell in cells], padding=3)
        axes.set_yticks(places, [cell["format"] for cell in cells])
        axes.set(title=name, xlabel=unit, xlim=(0, 1.15 * max(ours + theirs)))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", frameon=False)
    figure.suptitle(title)
    figure.savefig(chart, metadata={"Date": None} if chart.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="one JSON object a line")
    parser.add_argument("chart", type=Path, help="an .svg or .png file to write")
    parser.add_argument("title", help="say which CPU and threads")
    arguments = parser.parse_args()
    python = cache.python("requirements-chart.txt")
    if Path(sys.prefix) != python.parents[1]:
        os.execv(python, [str(python), *sys.argv])
    draw(arguments.results, arguments.chart, arguments.title)


if __name__ == "__main__":
    main()
