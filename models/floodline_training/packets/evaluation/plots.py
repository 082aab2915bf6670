"""The packet witness's plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from floodline_training.packets.evaluation.windows import PREVALENCES, Windows
from floodline_training.packets.fitting import THRESHOLDS, threshold_costs


def plot_scores(sets: Mapping[str, Windows], threshold: float, path: Path) -> None:
    figure = Figure(figsize=(13, 4), layout="constrained")
    roc, precision, cost = figure.subplots(1, 3)
    rarest = PREVALENCES[-1]
    for name, windows in sets.items():
        if not windows.has_both:
            continue
        false_rate, recall, _ = roc_curve(windows.is_flood, windows.scores)
        roc.plot(np.maximum(false_rate, 1e-4), recall, label=f"{name} (AUC {windows.auc:.4f})")
        points = np.array([windows.precision_and_recall(cut, rarest) for cut in np.linspace(0.01, 0.99, 99)])
        precision.plot(points[:, 1], points[:, 0])
        cost.plot(THRESHOLDS, threshold_costs(windows.scores, windows.is_flood))
    roc.set(
        title="ROC", xscale="log", xlabel="Honest windows accused", ylabel="Flooded windows found", ylim=(0.5, 1.01)
    )
    roc.legend(loc="lower right", fontsize="small")
    precision.set(title=f"Precision and recall at {rarest:.0%} floods", xlabel="Recall", ylabel="Precision")
    cost.axvline(threshold, color="black", linestyle=":")
    cost.set(title="The threshold (dotted) and its cost", xlabel="Threshold", ylabel="Misses + weighted false alarms")
    figure.savefig(path, dpi=90)


def plot_delays(delays: Mapping[str, Sequence[float]], path: Path) -> None:
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, seconds in delays.items():
        if seconds:
            axes.ecdf(np.maximum(seconds, 0.02), label=name)
    axes.set(xscale="log", xlabel="Seconds from the first packet", ylabel="Share of the floods found")
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=90)
