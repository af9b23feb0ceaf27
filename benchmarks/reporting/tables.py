"""Figures as a Markdown table: a row for each piece of work, and a column for each side."""

_WORDS = {"<=": "at most", "<": "under", ">=": "at least"}


def table(figures):
    sides = list(dict.fromkeys(figure.side for figure in figures))
    rows = [["", *sides, "Target", "Runs", "Note"]]
    for what in dict.fromkeys(figure.what for figure in figures):
        rows.append(_row([figure for figure in figures if figure.what == what], sides))
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])


def number(value):
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def amount(value, unit):
    return number(value) + ("" if unit in ("", "x") or unit[0] in "/%" else " ") + unit


def _row(figures, sides):
    cells = [[_cell(figure) for figure in figures if figure.side == side] for side in sides]
    targets = [_target(figure) for figure in figures if figure.target]
    runs = [str(len(figure.samples)) for figure in figures if figure.samples]
    notes = [figure.note for figure in figures if figure.note]
    rest = ["; ".join(dict.fromkeys(texts)) for texts in (targets, runs, notes)]
    return [figures[0].what, *map("; ".join, cells), *rest]


def _cell(figure):
    text = amount(figure.value, figure.unit)
    if len(figure.samples) > 1:
        text += f" ({number(min(figure.samples))} to {number(max(figure.samples))})"
    return text


def _target(figure):
    comparison, bound = figure.target
    verdict = "" if figure.is_met else ", **missed**"
    return f"{_WORDS[comparison]} {amount(bound, figure.unit)}{verdict}"
