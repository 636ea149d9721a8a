"""Plots the time of one gradient for each workload and implementation.

    python benchmarks/chart.py

As a script, it draws docs/gradients.svg from the first table of docs/performance.md.
"""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

COLORS = ["#b2001d", "#2f6f9f", "#e0a030", "#5a9a5a", "#777777"]
DOCS = Path(__file__).parents[1] / "docs"


def draw_chart(times, title, path):
    """`times` maps a workload and an implementation (stanopencl first) to microseconds."""
    implementations = list(
        dict.fromkeys(implementation for row in times.values() for implementation in row)
    )
    figure = Figure((7.5, 0.33 * len(times) + 1.3), layout="constrained")
    axes = figure.subplots()
    for implementation, color, marker in zip(implementations, COLORS, "osD^v", strict=False):
        points = [
            (row[implementation], n)
            for n, row in enumerate(times.values())
            if implementation in row
        ]
        axes.scatter(
            *zip(*points, strict=True), color=color, marker=marker, label=implementation, zorder=2
        )
    axes.set_yticks(range(len(times)), times)
    axes.set(xscale="log", xlabel="microseconds for a density and gradient, float64", title=title)
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside right upper", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def read_published_times():
    page = (DOCS / "performance.md").read_text(encoding="utf-8").partition("## One gradient")[2]
    header, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-1]]
        for line in re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0].splitlines()
    )
    columns = ("stanopencl", "Best peer", "Stan, one core")
    return {
        row[0]: {column: int(row[header.index(column)].replace(",", "")) for column in columns}
        for row in rows
    }


if __name__ == "__main__":
    draw_chart(read_published_times(), "NVIDIA H100 80GB", DOCS / "gradients.svg")
