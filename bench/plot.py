"""The pictures in docs/performance.md."""

from pathlib import Path

import numpy as np

from .timing import Samples

_CURVES = {
    "PyTorch eager": ("#b0b0b0", "-"),
    "PyTorch graph, spinning": ("#cc79a7", "-"),
    "CuPy graph, spinning": ("#e69f00", "-"),
    "ringkernel 64 B": ("#0072b2", "-"),
    "ringkernel 64 B, lease=None": ("#0072b2", ":"),
    "C++ one word": ("#000000", "--"),
}


def plot_latency(samples: dict[str, Samples], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot()
    for name, (colour, style) in _CURVES.items():
        if name not in samples:
            continue
        rarest = min(10_000, max(len(samples[name]) / 10, 3))
        one_in = np.geomspace(2, rarest, 200)
        times = np.percentile(samples[name], 100 - 100 / one_in) / 1e3
        axes.loglog(one_in, times, color=colour, linestyle=style, label=name)
    axes.set_xticks([2, 10, 100, 1000, 10_000], ["p50", "p90", "p99", "p99.9", "p99.99"])
    axes.set_yticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
    axes.minorticks_off()
    axes.set(ylabel="round trip (µs)", title=f"16 floats there and back, {card}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def plot_load(curve: dict[int, list[float]], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot()
    for name, times in zip(
        ("p50", "p99", "p99.9"), np.transpose(list(curve.values())), strict=True
    ):
        axes.loglog(list(curve), times, marker="o", label=name)
    axes.set(xlabel="offered load (messages a second)", ylabel="latency from the due time (µs)")
    axes.set_title(f"16 floats there and back, open loop, {card}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def plot_tails(tails: dict[str, dict[str, Samples]], card: str, path: Path) -> None:
    """A panel for each neighbour. A name is that of the kernels, and after a comma another way."""
    from matplotlib.figure import Figure

    colours = {"": "#0072b2", "in turn": "#b0b0b0", "CUDA graph": "#cc79a7"}
    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(1, len(tails), sharey=True, squeeze=False)[0]
    for axes, (neighbour, rows) in zip(panels, tails.items(), strict=True):
        kernels = dict.fromkeys(name.partition(", ")[0] for name in rows)
        styles = dict(zip(kernels, ("-", "--", ":"), strict=True))
        for name, samples in rows.items():
            which, _, way = name.partition(", ")
            one_in = np.geomspace(2, max(len(samples) / 5, 3), 200)
            times = np.percentile(samples, 100 - 100 / one_in) / 1e3
            axes.loglog(one_in, times, color=colours[way], linestyle=styles[which], label=name)
        axes.set_xticks([2, 10, 100, 1000, 10_000], ["p50", "p90", "p99", "p99.9", "p99.99"])
        axes.minorticks_off()
        axes.set_title(f"beside {neighbour}")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("from the due time to the answer (µs)")
    figure.suptitle(f"Calls at 10 kHz, {card}")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
