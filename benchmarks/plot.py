"""Draws series side by side, each from zero, as an SVG that reads on a light or a dark page."""

from collections.abc import Mapping, Sequence
from html import escape

WIDTH, HEIGHT, LEFT, TOP = 400, 170, 56, 28


def panels(series: Mapping[str, Sequence[float]], unit: str) -> str:
    drawn = "".join(
        f'<g transform="translate({number % 2 * WIDTH},{number // 2 * HEIGHT})">{_panel(title, values, unit)}</g>\n'
        for number, (title, values) in enumerate(series.items())
    )
    size = f'viewBox="0 0 {2 * WIDTH} {(len(series) + 1) // 2 * HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return f'{head}\n<rect width="100%" height="100%" fill="white"/>\n{drawn}</svg>\n'


def _panel(title: str, values: Sequence[float], unit: str) -> str:
    right, bottom, most = WIDTH - 20, HEIGHT - 30, max(values)
    points = " ".join(
        f"{LEFT + (right - LEFT) * number / len(values):.0f},{bottom - (bottom - TOP) * value / most:.0f}"
        for number, value in enumerate(values, 1)
    )
    return (
        f'<text x="{LEFT}" y="16" font-weight="bold">{escape(title)}</text>'
        f'<path d="M{LEFT} {TOP}V{bottom}H{right}" fill="none" stroke="#999"/>'
        f'<g text-anchor="end"><text x="{LEFT - 6}" y="{TOP + 4}">{most:,.0f}</text>'
        f'<text x="{LEFT - 6}" y="{bottom + 4}">0</text>'
        f'<text x="{right}" y="{bottom + 16}">{len(values)} {unit}</text></g>'
        f'<polyline points="{points}" fill="none" stroke="#1f6feb" stroke-width="2"/>'
    )
