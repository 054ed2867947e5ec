"""The figure of a run: a scatter plot for each set of positions, colored by label, and the loss curve."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps, font_manager
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dgl_infomax.errors import format_items
from dgl_infomax.evaluation.labels import Labels
from dgl_infomax.runs.run import Run

log = logging.getLogger(__name__)

# The ten saturated colors come first. The grays are reserved for the remaining nodes.
COLORS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i not in (14, 15)]
GRAY = (0.78, 0.78, 0.78, 1.0)
MAX_NAME_LENGTH = 30

Legend = list[tuple[str, Any]]  # a name and a color for each entry


def plot_panels(
    run: Run,
    positions: dict[str, np.ndarray],
    labels: Labels | None,
    rows: torch.Tensor,
    node_type: str | None = None,
) -> Figure:
    """Plot `positions`, which maps each panel's title to the (n, 2) points of the run's `rows` of `node_type`."""
    losses = run.report.get("losses") or []
    count = len(positions) + bool(losses)
    figure = Figure(figsize=(4 * count, 4.8), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    colors = np.tile(COLORS[0], (len(rows), 1))
    legend: Legend = []
    if labels and labels.continuous:
        colors = _color_by_value(figure, list(axes[: len(positions)]), labels.values[rows].numpy())
    elif labels and not labels.multilabel:
        colors, legend = _color_by_class(labels.values[rows].numpy(), labels.class_names)
    order = np.argsort((colors != GRAY).any(1), kind="stable")  # gray goes underneath
    for axis, (title, xy) in zip(axes, positions.items(), strict=False):
        axis.scatter(*xy[order].T, c=colors[order], s=np.clip(15_000 / len(xy), 1, 40), linewidths=0)
        axis.set(title=title, xticks=[], yticks=[])
    if losses:
        axes[-1].plot(range(1, len(losses) + 1), losses, marker="." if len(losses) < 20 else "", linewidth=1)
        axes[-1].set(title="Training loss", xlabel="step")
    total, noun = len(run.graph_schema.get_row_range(node_type)), f"{node_type or ''} nodes".lstrip()
    nodes = f"{total:,} {noun}" if len(rows) == total else f"{len(rows):,} of {total:,} {noun}"
    title = f"{run.report['dataset']}, {run.report['method']}: t-SNE of {nodes}"
    texts = [figure.suptitle("-")]
    if legend:
        handles = [Line2D([], [], marker="o", linestyle="", color=color) for _, color in legend]
        box = figure.legend(
            handles, ["-"] * len(legend), loc="outside lower center", ncols=2 * count, frameon=False
        )
        texts += box.get_texts()
    # Users' text is set afterwards, since Matplotlib gives a meaning to dollar signs and a leading underscore.
    names = [title, *(name for name, _ in legend)]
    families, escape_missing = _select_fonts(names)
    for text, name in zip(texts, names, strict=True):
        text.set(text=escape_missing(name), parse_math=False, family=families)
    return figure


def _color_by_class(classes: np.ndarray, names: list[str] | None) -> tuple[np.ndarray, Legend]:
    """Return the (n, 4) colors of the (n,) `classes`, and the legend. The largest classes get a color each."""
    present, counts = np.unique(classes[classes >= 0], return_counts=True)
    colored = np.sort(present[np.argsort(-counts, kind="stable")[: len(COLORS)]])
    colors = np.tile(GRAY, (len(classes), 1))
    legend: Legend = []
    for value, color in zip(colored, COLORS, strict=False):
        colors[classes == value] = color
        legend.append((names[value][:MAX_NAME_LENGTH] if names else f"class {value}", color))
    gray_names = ["other"] * (len(present) > len(colored)) + ["no label"] * bool((classes < 0).any())
    return colors, legend + [(" or ".join(gray_names), GRAY)] * bool(gray_names)


def _color_by_value(figure: Figure, axes: list[Any], values: np.ndarray) -> np.ndarray:
    """Return the (n, 4) colors of the (n,) `values`, whose scale is drawn under `axes`. Outliers do not stretch it."""
    low, high = np.nanpercentile(values, [2, 98])
    scale = ScalarMappable(Normalize(low, high) if low < high else None, "viridis")
    colors = np.where(np.isnan(values)[:, None], GRAY, scale.to_rgba(np.ma.masked_invalid(values)))
    figure.colorbar(scale, ax=axes, location="bottom", extend="both", shrink=0.6, aspect=40)
    return colors


def _select_fonts(texts: list[str]) -> tuple[list[str], Callable[[str], str]]:
    """Return the installed font families that cover `texts`, and a function that escapes characters that none has."""
    default = font_manager.FontProperties()
    families, missing = list(default.get_family()), set("".join(texts))
    # Matplotlib's Last Resort font claims every character, and draws a box for it.
    fallback_fonts = [
        (font.name, font.fname)
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    ]
    for family, file in [(None, font_manager.findfont(default)), *sorted(fallback_fonts)]:
        try:
            font = font_manager.get_font(file)
        except (OSError, RuntimeError):  # removed since Matplotlib listed it
            continue
        if covered := {character for character in missing if font.get_char_index(ord(character))}:
            families += [family] if family else []
            missing -= covered
        if not missing:
            break
    if missing:
        log.warning(
            "No installed font can draw %s, so the figure shows character codes. Install one, such as Noto "
            "Sans for that script, and delete Matplotlib's cached list of fonts.",
            format_items([text for text in texts if missing & set(text)]),
        )
    codes = {ord(character): character.encode("unicode_escape").decode() for character in missing}
    return families, lambda text: text.translate(codes)
