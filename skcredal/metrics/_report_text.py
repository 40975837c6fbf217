"""The layout of the calibration report, for terminals and notebooks."""

from html import escape
from itertools import groupby
from math import isnan
from typing import Any, NamedTuple

_LINE_WIDTH = 100
_LEGEND = (
    "O/E is the observed over the expected frequency of the second class. Calibrated "
    "probabilities have an O/E of 1, a slope of 1 and an intercept of 0."
)


class Row(NamedTuple):
    """The metrics of one model on one segment."""

    model: Any
    segment: Any
    values: dict[str, float]


class ReportText(str):
    """Text that shows as a table at a prompt and in a notebook, without ``print``."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html

    def __reduce__(self) -> tuple:
        """Pickle as a plain string, which loads without this package."""
        return str, (str(self),)


def _cells(values: dict[str, float], n_classes: int, digits: int) -> dict[str, str]:
    """Return the text under each heading. Ratios are less precise than losses."""

    def number(key: str, decimals: int = digits) -> str:
        value = values[key]
        if isnan(value):
            return "-"
        return f"{value:z.{decimals}f}" if abs(value) < 1000 else f"{value:.0e}"

    cells = {"accuracy": number("accuracy")}
    if n_classes > 5:
        cells["top-5"] = number("top_5_accuracy")
    cells |= {"log loss": number("log_loss"), "Brier": number("brier")}
    if n_classes > 2:
        return cells | {
            "top-label ECE": number("top_label_ece"),
            "class-wise ECE": number("classwise_ece"),
        }
    few = max(digits - 2, min(digits, 2))
    ratio = "observed_over_expected"
    return cells | {
        "ECE": number("classwise_ece"),
        "AUC": number("auc"),
        "O/E": number(ratio, few),
        "95% CI": f"{number(f'{ratio}_low', few)}-{number(f'{ratio}_high', few)}",
        "slope": number("calibration_slope", few),
        "intercept": number("calibration_intercept", few),
    }


def _as_text(table: list[tuple[list[str], list[str]]]) -> str:
    """Align the cells. A name that would push them past the line stands above them."""
    columns = zip(*(cells for _, cells in table), strict=True)
    widths = [max(map(len, column)) for column in columns]
    room = max(_LINE_WIDTH - sum(widths) - 2 * len(widths), 12)
    entries: list[tuple[str, list[str]]] = []
    for headings, group in groupby(table, key=lambda line: line[0][:-1]):
        entries += [(heading, []) for heading in headings if heading]
        entries += [("  " * len(headings) + names[-1], cells) for names, cells in group]
    first = max(len(name) for name, cells in entries if cells and len(name) <= room)
    lines = []
    for name, cells in entries:
        if len(name) > first or not cells:
            lines.append(name)
            name = ""
        if cells:
            lines.append("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))
    return "\n".join(lines)


def _as_html(table: list[tuple[list[str], list[str]]], caption: str) -> str:
    def line(names: list[str], cells: list[str], tag: str) -> str:
        left = (f'<th style="text-align:left">{escape(name)}</th>' for name in names)
        right = (f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in cells)
        return f"<tr>{''.join([*left, *right])}</tr>"

    note = f'<caption style="caption-side:bottom">{caption}</caption>' * bool(caption)
    body = "\n".join(line(*entry, "td") for entry in table[1:])
    # These classes keep MathJax from typesetting a name that holds dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{note}\n'
        f"<thead>{line(*table[0], 'th')}</thead>\n<tbody>{body}</tbody></table>"
    )


def format_report(
    parts: list[Row], totals: list[Row], n_classes: int, digits: int, has_names: bool
) -> ReportText:
    """Lay out the rows of the segments, if any, and those of all the data."""
    table = []
    for model, segment, values in parts + totals:
        names = [str(model)] if has_names or not parts else []
        cells = _cells(values, n_classes, digits)
        if parts:
            names.insert(0, "(missing)" if segment is None else str(segment))
            cells = {"rows": f"{values['n_rows']:,}"} | cells
        table.append((names, list(cells.values())))
    table.insert(0, ([""] * len(names), list(cells)))
    text = ReportText(_as_text(table))
    text.html = _as_html(table, _LEGEND if n_classes == 2 else "")
    return text
