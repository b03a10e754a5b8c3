"""A node's Prometheus endpoint."""

import re
from collections import defaultdict

from harness.api import fetch
from harness.node import Node

LABEL = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'
SAMPLE = re.compile(rf"(?P<name>\w+)(?:\{{(?P<labels>{LABEL}(?:,{LABEL})*)\}})? (?P<value>[\d.]+)")


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)


class Scrape:
    """Every line must be well formed, and no series may come twice."""

    def __init__(self, node: Node, subpath: str = "") -> None:
        reply = fetch("GET", f"{node.metrics_url()}/metrics{subpath}")
        assert reply.status == 200, reply.text
        self.text = reply.text
        self.series: dict[str, list[tuple[dict[str, str], float]]] = defaultdict(list)
        for line in self.text.removesuffix("\n").split("\n"):
            if not line.startswith(("# HELP ", "# TYPE ")):
                sample = SAMPLE.fullmatch(line)
                assert sample, f"malformed: {line!r}"
                labels = {name: unescaped(text) for name, text in re.findall(LABEL, sample["labels"] or "")}
                assert labels not in self.labels(sample["name"]), f"repeated: {line!r}"
                self.series[sample["name"]].append((labels, float(sample["value"])))

    def labels(self, name: str) -> list[dict[str, str]]:
        return [labels for labels, _ in self.series.get(name, [])]

    def values(self, name: str, **wanted: str) -> list[float]:
        """Of the series that have at least those labels."""
        return [value for labels, value in self.series.get(name, []) if wanted.items() <= labels.items()]

    def value(self, name: str, **wanted: str) -> float:
        values = self.values(name, **wanted)
        assert len(values) == 1, f"{name} has {len(values)} series with {wanted}"
        return values[0]
