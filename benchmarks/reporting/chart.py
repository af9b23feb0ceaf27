"""The README's chart: a bar for each side of each comparison, times beside rates."""

from html import escape

from benchmarks.harness import SYNCED, UNSYNCED
from benchmarks.reporting.tables import amount

_COLUMNS = {"s": "Whole commands: shorter is better", "/s": "Steps a second: longer is better"}
_COLUMN_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _LINE = 440, 150, 210, 17
# The page behind it may be white or black, and an image cannot tell which. These show on both.
_TEXT, _PEER, _OURS = "#767d86", "#959da6", {UNSYNCED: "#2f81f7", SYNCED: "#1a9c8c"}


def chart(figures, caption):
    shapes, bottom = [], 0
    for number, (unit, heading) in enumerate(_COLUMNS.items()):
        x, y = number * _COLUMN_WIDTH + 4, 20
        shapes.append(_text(x, y, heading, 'font-size="16" font-weight="bold"'))
        for what in dict.fromkeys(figure.what for figure in figures if figure.unit == unit):
            sides = [figure for figure in figures if (figure.what, figure.unit) == (what, unit)]
            y += _LINE + 12
            shapes.append(_text(x, y, what.replace("`", ""), 'font-size="13" font-weight="bold"'))
            for figure in sides:
                y += _LINE
                shapes += _bar(x, y, figure, max(side.value for side in sides))
        bottom = max(bottom, y)
    shapes.append(_text(4, bottom + 30, f"Medians; each group has its own scale. {caption}"))
    size = f'viewBox="0 0 {len(_COLUMNS) * _COLUMN_WIDTH} {bottom + 38}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_TEXT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img">'
    return "\n".join([opening, "<title>acpq beside its peers</title>", *shapes, "</svg>\n"])


def _bar(x, y, figure, most):
    left, width = x + _LABEL_WIDTH, max(round(_BAR_WIDTH * figure.value / most), 1)
    colour = _OURS.get(figure.side, _PEER)
    return [
        _text(left - 8, y, figure.side, 'text-anchor="end"'),
        f'<rect x="{left}" y="{y - 10}" width="{width}" height="12" rx="2" fill="{colour}"/>',
        _text(left + width + 6, y, amount(figure.value, figure.unit)),
    ]


def _text(x, y, text, style=""):
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
