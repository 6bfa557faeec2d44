"""Draws the ratios as bars."""

from pathlib import Path

LEFT, UNIT, ROW, TOP = 330, 70, 22, 40


def write_chart(path: Path, caption: str, ratios: dict[str, float]) -> None:
    width, height = LEFT + UNIT * max([1, *ratios.values()]) + 60, TOP + ROW * len(ratios) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{caption}</text>',
    ]
    for row, (title, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, UNIT * ratio
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{title}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="17" fill="#3b7dd8"/>',
            f'<text x="{LEFT + length + 5:.0f}" y="{y + 13}">{ratio:.1f}</text>',
        ]
    parts.append(
        f'<path d="M{LEFT + UNIT} {TOP - 4}V{height - 10}" stroke="black" stroke-dasharray="3"/>'
    )
    path.write_text("\n".join([*parts, "</svg>\n"]))
