"""Reads counters while the generator runs, so that each phase of its report can be charged with its own part."""

import bisect
import threading
import time
from collections.abc import Callable, Mapping
from typing import Self

INTERVAL_SECONDS = 0.025
# A phase, as the generator reports it.
Span = Mapping[str, float]


class Recorder:
    def __init__(self, read: Callable[[], Mapping[str, float]]) -> None:
        self._read = read
        self._times: list[float] = []
        self._readings: list[Mapping[str, float]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_reading)

    def __enter__(self) -> Self:
        self._take_reading()
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if failure is None:
            self._take_reading()

    def growth(self, counter: str, span: Span) -> float:
        start = span["start_unix_seconds"]
        return self._at(counter, start + span["seconds"]) - self._at(counter, start)

    def within(self, counter: str, span: Span) -> list[float]:
        """Only the readings that were taken during the span."""
        start = span["start_unix_seconds"]
        first, end = (bisect.bisect(self._times, edge) for edge in (start, start + span["seconds"]))
        return [reading[counter] for reading in self._readings[first:end]]

    def rise(self, counter: str, span: Span) -> float:
        """How far above its first reading the counter was when the span ended."""
        return self._at(counter, span["start_unix_seconds"] + span["seconds"]) - self._readings[0][counter]

    def _at(self, counter: str, moment: float) -> float:
        after = min(max(bisect.bisect(self._times, moment), 1), len(self._times) - 1)
        earlier, later = self._times[after - 1 : after + 1]
        low, high = (reading[counter] for reading in self._readings[after - 1 : after + 1])
        return low + (high - low) * (moment - earlier) / (later - earlier)

    def _keep_reading(self) -> None:
        while not self._done.wait(INTERVAL_SECONDS):
            self._take_reading()

    def _take_reading(self) -> None:
        self._readings.append(self._read())
        self._times.append(time.time())
