"""The page's chart: a bar for each contender, in a panel for each size of context."""

from html import escape

_WIDTH, _LEFT, _LONGEST, _ROW = 740, 190, 470, 24
_OURS, _OTHERS = "#0969da", "#afb8c1"


def bar_chart(panels: dict[str, dict[str, float]]) -> str:
    title = "Median time for a step, with tool calls. Shorter is better; each panel has its own scale."
    shapes, y = [f'<text x="16" y="26">{title}</text>'], 26
    for heading, seconds in panels.items():
        y += 36
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(heading)}</text>')
        for name in sorted(seconds, key=seconds.__getitem__):
            y += _ROW
            length = round(_LONGEST * seconds[name] / max(seconds.values()))
            colour = _OURS if name.startswith("memstore") else _OTHERS
            shapes += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LEFT}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{_LEFT + length + 6}" y="{y}">{seconds[name] * 1e3:.2f} ms</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + 20}"'
    font = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    start = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', f'<rect {size} fill="#fff"/>']
    return "\n".join([*start, *shapes, "</svg>\n"])
