"""Draws a calibration's reliability plot as SVG: how often the answer was right, against how sure it was."""

import math

from runlane.decisions.tools.calibrate import Calibration

_LEFT, _TOP, _SIDE = 64, 64, 360


def _at(confidence: float, accuracy: float) -> tuple[float, float]:
    return round(_LEFT + confidence * _SIDE, 1), round(_TOP + (1 - accuracy) * _SIDE, 1)


def _line(start: tuple[float, float], end: tuple[float, float], style: str) -> str:
    return f'<line x1="{start[0]}" y1="{start[1]}" x2="{end[0]}" y2="{end[1]}" {style}/>'


def reliability_svg(result: Calibration) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 450 480" font-family="sans-serif" font-size="12">',
        f"<title>Reliability of {result.rows:,} labelled rows</title>",
        '<rect width="450" height="480" fill="white"/>',
    ]
    for tick in (0, 0.2, 0.4, 0.6, 0.8, 1):
        x, y = _at(tick, tick)
        parts += [
            _line(_at(tick, 0), _at(tick, 1), 'stroke="#ddd"'),
            _line(_at(0, tick), _at(1, tick), 'stroke="#ddd"'),
            f'<text x="{x}" y="{_TOP + _SIDE + 18}" text-anchor="middle">{tick}</text>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{tick}</text>',
        ]
    parts += [
        _line(_at(0, 0), _at(1, 1), 'stroke="#555" stroke-dasharray="4 4"'),
        f'<text x="{_LEFT + _SIDE / 2}" y="466" text-anchor="middle">Confidence (a dot\'s area is its rows)</text>',
        f'<text transform="translate(22 {_TOP + _SIDE / 2}) rotate(-90)" text-anchor="middle">Share right</text>',
    ]
    curves = (
        ("As given", "#b35900", result.reliability_before, result.calibration_error_before),
        (f"At temperature {result.temperature:g}", "#0063a6", result.reliability_after, result.calibration_error_after),
    )
    for row, (name, colour, bins, error) in enumerate(curves):
        points = [_at(it.confidence, it.accuracy) for it in bins]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(
            f'<text x="{_LEFT}" y="{22 + 18 * row}" fill="{colour}">{name}: calibration error {error:.3f}</text>'
        )
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}"/>')
        for (x, y), it in zip(points, bins, strict=True):
            radius = max(1.5, 14 * math.sqrt(it.rows / result.rows))
            parts.append(f'<circle cx="{x}" cy="{y}" r="{radius:.1f}" fill="{colour}" fill-opacity="0.7"/>')
    return "\n".join([*parts, "</svg>\n"])
