"""Draws the chart of throughput in docs/performance.md."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

COLOURS = ["#1f6feb", "#d29922"]


def draw(gains: dict[int, dict[str, list[list[float]]]], peers: list[str], path: Path) -> None:
    """`gains[clients][workload][peer]` has one ratio for each round."""
    matplotlib.rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(gains), sharex=True, sharey=True)
    for panel, (clients, workloads) in zip(panels, gains.items(), strict=True):
        for index, peer in enumerate(peers):
            rounds = [each[index] for each in workloads.values()]
            errors = [[median(r) - min(r) for r in rounds], [max(r) - median(r) for r in rounds]]
            bar_positions = [row + 0.38 * index - 0.19 for row in range(len(rounds))]
            panel.barh(
                bar_positions,
                list(map(median, rounds)),
                0.36,
                xerr=errors,
                color=COLOURS[index],
                label=f"against {peer}",
            )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_yticks(range(len(workloads)), list(workloads))
        panel.set(title=f"{clients} at a time", xlabel="valid documents a second, times stock's")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, metadata={"Date": None, "Creator": None})
