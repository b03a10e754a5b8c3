"""Numbered messages through one queue, with a record of when each was sent, confirmed and acknowledged."""

import contextlib
import threading
from bisect import bisect_right
from typing import Self

from pika.spec import Basic, BasicProperties

from harness.client import eventually, now_ms
from harness.load import body_of
from harness.relay import in_background
from harness.wire import Wire, publish_frames

WINDOW = 50
# The consumer stays this far behind, so that the queue is never empty.
BACKLOG = 200
END_MARK = b"end"


def number_of(body: bytes) -> int:
    number = int(body.split(b" ", 2)[1])
    assert body == body_of(0, number), f"the body of message {number} has changed"
    return number


def read_all(url: str, queue: str, is_stream: bool) -> list[int]:
    """Empties a queue. A stream's offsets must be its messages' numbers."""
    numbers: list[int] = []
    with Wire.opened(url) as wire:
        wire.send(publish_frames(queue, END_MARK))
        wire.call(Basic.Qos(prefetch_count=1000), Basic.QosOk)
        wire.call(Basic.Consume(queue=queue, arguments={"x-stream-offset": 0} if is_stream else {}), Basic.ConsumeOk)
        while True:
            deliver, content = wire.expect(Basic.Deliver), wire.content()
            wire.send(Basic.Ack(deliver.delivery_tag))
            if content.body == END_MARK:
                return numbers
            numbers.append(number_of(content.body))
            if is_stream:
                assert (BasicProperties().decode(content.properties).headers or {})["x-stream-offset"] == numbers[-1]


class Sequence:
    """One publisher and, unless it is a stream, one consumer, until they are cut off or the block ends."""

    def __init__(self, url: str, queue: str, is_stream: bool, first: int = 0) -> None:
        self.queue, self.is_stream, self._url, self._first = queue, is_stream, url, first
        self.sent_end = self.confirmed_end = first
        self.acked: list[int] = []
        self._confirms: list[tuple[int, int]] = []
        self._should_end = threading.Event()

    def __enter__(self) -> Self:
        self._threads = [in_background(self._publish)] + ([] if self.is_stream else [in_background(self._consume)])
        return self

    def __exit__(self, *_: object) -> None:
        self._should_end.set()
        for thread in self._threads:
            thread.join()

    def await_more(self, count: int = 2 * BACKLOG) -> None:
        goal = self.confirmed_end + count
        eventually(lambda: self.confirmed_end >= goal, f"confirms from {self.queue}")

    def confirmed_by(self, time_ms: int) -> int:
        at = bisect_right(self._confirms, time_ms, key=lambda confirm: confirm[0])
        return self._confirms[at - 1][1] if at else self._first

    def check_state(self, numbers: list[int], as_of_ms: int) -> None:
        """That the queue was once just so, at that time or later."""
        assert numbers == list(range(numbers[0], numbers[-1] + 1)), f"{self.queue} has a gap or is out of order"
        assert self.confirmed_by(as_of_ms - 1) <= numbers[-1] + 1 <= self.sent_end, f"{self.queue} is not that recent"
        assert numbers[0] <= (self.acked[-1] + 1 if self.acked else 0), f"{self.queue} lacks what nobody took"

    def _publish(self) -> None:
        unconfirmed: set[int] = set()
        with contextlib.suppress(ConnectionError, AssertionError), Wire.opened(self._url, confirms=True) as wire:
            while not self._should_end.wait(0.005):
                while len(unconfirmed) < WINDOW:
                    self.sent_end += 1
                    unconfirmed.add(self.sent_end - self._first)
                    wire.send(publish_frames(self.queue, body_of(0, self.sent_end - 1)))
                self.confirmed_end = max(wire.settle_confirm(unconfirmed)) + self._first
                self._confirms.append((now_ms(), self.confirmed_end))

    def _consume(self) -> None:
        with contextlib.suppress(ConnectionError, AssertionError), Wire.opened(self._url) as wire:
            wire.call(Basic.Qos(prefetch_count=WINDOW), Basic.QosOk)
            wire.call(Basic.Consume(queue=self.queue), Basic.ConsumeOk)
            while not self._should_end.is_set():
                deliver, number = wire.expect(Basic.Deliver), number_of(wire.content().body)
                while number + BACKLOG > self.confirmed_end:
                    if self._should_end.wait(0.01):
                        return
                self.acked.append(number)
                wire.send(Basic.Ack(deliver.delivery_tag))
