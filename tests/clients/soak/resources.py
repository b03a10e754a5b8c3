"""Each node's memory, descriptors and disk over time, and what counts as growth.

The first third of a run is its warm-up. A figure has grown if the lower quartile of the last third is above the upper
quartile of the middle third by more than its allowance. So neither the backlog of an outage nor the saw-tooth of
compaction counts, while a steady leak does once it comes to six allowances over the run.
"""

import contextlib
import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from harness.node import Node
from harness.relay import in_background

SAMPLE_SECONDS = 1.0
ROWS = 15


class Usage(NamedTuple):
    memory_mib: float
    descriptors: float
    disk_mib: float


ALLOWANCES = Usage(memory_mib=8, descriptors=3, disk_mib=8)
Samples = Sequence[tuple[float, Usage]]  # by seconds since the start


def measure(node: Node) -> Usage:
    disk_bytes = 0
    for path in node.data_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            disk_bytes += path.stat().st_blocks * 512
    return Usage(node.resident_mib(), len(list(Path(f"/proc/{node.pid}/fd").iterdir())), disk_bytes / (1 << 20))


def between(samples: Samples, start: float, end: float) -> list[tuple[float, ...]]:
    """The values of each figure."""
    return list(zip(*(usage for at, usage in samples if start <= at < end), strict=True))


def rise(samples: Samples, seconds: float) -> Usage:
    """From the middle third's upper quartile to the last third's lower one."""
    middle, last = between(samples, seconds / 3, seconds * 2 / 3), between(samples, seconds * 2 / 3, seconds)
    pairs = zip(middle, last, strict=True)
    return Usage(*(statistics.quantiles(later)[0] - statistics.quantiles(earlier)[2] for earlier, later in pairs))


def grown(samples: Samples, seconds: float) -> list[str]:
    figures = zip(Usage._fields, rise(samples, seconds), ALLOWANCES, strict=True)
    return [f"{figure} by {amount:.1f}" for figure, amount, allowance in figures if amount > allowance]


def print_row(label: str, cells: Sequence[str]) -> None:
    print(f"{label:>7}", *(f"{cell:>15}" for cell in cells))


class Watch:
    """Samples for that many seconds, and prints the medians of each interval as it ends."""

    def __init__(self, nodes: Mapping[str, Node], seconds: float) -> None:
        self._nodes, self._seconds = nodes, seconds
        self._samples: dict[str, list[tuple[float, Usage]]] = {label: [] for label in nodes}
        self._should_end = threading.Event()

    def __enter__(self) -> Self:
        print("Memory in MiB, descriptors, and disk in MiB:")
        print_row("minute", list(self._nodes))
        self._thread = in_background(self._watch)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._should_end.set()
        self._thread.join()

    def growth(self) -> list[str]:
        rises = [rise(samples, self._seconds) for samples in self._samples.values()]
        print_row("rise", ["{:+4.0f} {:+4.0f} {:+4.0f}".format(*usage) for usage in rises])
        return [f"{label}: {it}" for label, samples in self._samples.items() for it in grown(samples, self._seconds)]

    def _watch(self) -> None:
        began, interval = time.monotonic(), self._seconds / ROWS
        for row in range(1, ROWS + 1):
            while (now := time.monotonic() - began) < row * interval:
                for label, node in self._nodes.items():
                    with contextlib.suppress(OSError, KeyError):  # it is down, or dying
                        self._samples[label].append((now, measure(node)))
                if self._should_end.wait(SAMPLE_SECONDS):
                    return
            columns = [between(samples, (row - 1) * interval, now) for samples in self._samples.values()]
            cells = [" ".join(f"{statistics.median(values):4.0f}" for values in column) for column in columns]
            print_row(f"{row * interval / 60:.1f}", [cell or "down" for cell in cells])
