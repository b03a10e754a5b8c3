"""The headline figures as SVG: a pair of bars each, to a scale of their own."""

from collections.abc import Iterator
from html import escape

from benchmarks.compare.results import LEVERET, RABBITMQ, Results, advantage, rounded
from benchmarks.compare.workloads import HEADLINE

# Each bar's workload, figure and label, under its heading.
SECTIONS = {
    "Messages a second": [
        (name, "msg/s", workload.title) for name, workload in HEADLINE.items() if "msg/s" in workload.targets
    ]
    + [("backlog-2M", "drain msg/s", "Draining a backlog")],
    "Less is better": [
        ("cluster-latency", "p99 ms", "Three nodes, p99 latency"),
        ("backlog-2M", "full MiB", "Memory under a backlog"),
        ("backlog-2M", "restart ms", "Restart with a backlog"),
    ],
}
# Middle tones, which can be read on white and on black. A page's theme need not be the one that an image is told of.
INK, COLOURS = "#757e89", {LEVERET: "#1f9a6d", RABBITMQ: "#8c959f"}
WIDTH, BARS_X, BARS_WIDTH, ROW_HEIGHT, BAR_HEIGHT = 680, 190, 350, 34, 12


def draw(results: Results) -> str | None:
    """None if no headline workload ran on both brokers."""
    shapes, y = [], 0
    for heading, rows in SECTIONS.items():
        pairs = [(label, figure, _pair(results, name, figure)) for name, figure, label in rows]
        if measured := [(label, figure, pair) for label, figure, pair in pairs if pair]:
            shapes.append(f'<text y="{y + 16}" font-weight="600">{heading}</text>')
            y += 28
            for label, figure, pair in measured:
                shapes += _row(y, label, figure, pair)
                y += ROW_HEIGHT
    if not shapes:
        return None
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"',
            f' role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
            "<title>Leveret beside RabbitMQ</title>",
            *_bar(BARS_X, 5, BAR_HEIGHT, LEVERET, LEVERET),
            *_bar(BARS_X + 80, 5, BAR_HEIGHT, RABBITMQ, results.products[RABBITMQ]),
            *shapes,
            "</svg>\n",
        ]
    )


def _pair(results: Results, name: str, figure: str) -> dict[str, float] | None:
    medians = {broker: results.medians(name, broker) for broker in COLOURS}
    return {broker: figures[figure] for broker, figures in medians.items()} if all(medians.values()) else None


def _row(y: int, label: str, figure: str, pair: dict[str, float]) -> Iterator[str]:
    unit = "" if figure.endswith("/s") else f" {figure.split()[-1]}"
    ratio = advantage(figure, pair[LEVERET], pair[RABBITMQ])
    yield f'<text y="{y + 17}">{escape(label)}</text>'
    for place, (broker, value) in enumerate(pair.items()):
        width = max(1, round(BARS_WIDTH * value / max(pair.values())))
        yield from _bar(BARS_X, y + place * (BAR_HEIGHT + 1), width, broker, rounded(value) + unit)
    style = f'text-anchor="end" font-size="15" font-weight="600" fill="{COLOURS[LEVERET]}"'
    yield f'<text x="{WIDTH - 2}" y="{y + 18}" {style}>{ratio:.{0 if ratio >= 10 else 1}f}&#215;</text>'


def _bar(x: int, y: int, width: int, broker: str, caption: str) -> Iterator[str]:
    yield f'<rect x="{x}" y="{y}" width="{width}" height="{BAR_HEIGHT}" rx="2" fill="{COLOURS[broker]}"/>'
    yield f'<text x="{x + width + 5}" y="{y + 10}" font-size="12">{escape(caption)}</text>'
