"""Draws a document as one HTML page, with no scripts and nothing to fetch."""

import base64
import io
from collections.abc import Sequence

import jinja2
import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from gate.analysis.document import Block, Scores, Timeline

_BLUE, _ORANGE, _GREY, _GREEN = "#2f6db3", "#d9730d", "#8a939e", "#2e8555"
_BINS = 60


def render(title: str, blocks: Sequence[Block]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gate.analysis", "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "picture": _picture}
    return environment.get_template("page.html").render(title=title, blocks=blocks)


def _picture(chart: Timeline | Scores) -> str:
    figure = Figure(figsize=(10, 2.6 if isinstance(chart, Timeline) else 3.6), layout="constrained")
    if isinstance(chart, Timeline):
        _draw_timeline(figure.subplots(), chart)
    else:
        _draw_scores(figure, chart)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderaxespad=0)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw_timeline(axes: Axes, chart: Timeline) -> None:
    starts, bottom = np.array(chart.starts), np.zeros(len(chart.starts))
    for (name, values), colour in zip(chart.series.items(), (_ORANGE, _BLUE, _GREY), strict=False):
        axes.bar(starts, values, np.array(chart.step * 0.9), bottom, align="edge", label=name, color=colour)
        bottom += values
    axes.set_xlim(np.array([starts[0] - chart.step, starts[-1] + 2 * chart.step]))  # type: ignore[arg-type]
    axes.set_ylim(0, max(1, bottom.max()) * 1.05)
    dates = matplotlib.dates.ConciseDateFormatter(axes.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(dates)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_title(chart.title, loc="left")


def _draw_scores(figure: Figure, chart: Scores) -> None:
    low = min(chart.before, chart.after) / 8
    high = max(chart.before, chart.after, *chart.finished[-1:], *chart.capped[-1:]) * 1.3
    bins = np.geomspace(low, high, _BINS).tolist()
    groups = (("finished", chart.finished, _BLUE), ("hit the cap", chart.capped, _ORANGE))
    for axes, (name, scores, colour) in zip(figure.subplots(2, sharex=True), groups, strict=True):
        counts, _, _ = axes.hist(np.maximum(scores, low), bins, color=colour)
        if chart.gap:
            axes.axvspan(max(low, chart.gap[0]), chart.gap[1], color=_GREEN, alpha=0.12, lw=0, label="gap")
        axes.axvline(chart.before, color="black", linestyle="--", label=f"now: {chart.before:,}")
        if chart.after != chart.before:
            axes.axvline(chart.after, color=_GREEN, linewidth=2, label=f"proposed: {chart.after:,}")
        axes.set(ylabel=name, xlim=(low, high), ylim=(0.5, max(10, 2 * np.max(counts))))
        axes.set(xscale="log", yscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(EngFormatter(sep="") if low >= 1 else "{x:g}")
            axis.set_minor_formatter(NullFormatter())
    figure.axes[0].set_title(chart.title, loc="left")
    figure.axes[1].set_xlabel("peak score (the first bar holds all lower ones)")
