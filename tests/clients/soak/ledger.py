"""The account of the messages that take one way, by the rules of docs/guarantees.md and docs/links.md.

A *series* is what one channel, or one named producer, publishes. Each delivery is judged as it comes, so all that is
kept is a byte for each message, and eight more in a stream.
"""

import threading
from array import array
from collections.abc import Iterable

from harness.load import MessageId, body_of

CONFIRMED, DELIVERED, DELIVERED_AS_NEW = 1, 2, 4
# The last number of each series that one reader has seen.
Order = dict[int, int]


class Ledger:
    """`may_repeat` is for a way on which the broker itself sends messages on, which keeps no order across a fault."""

    def __init__(self, name: str, *, may_repeat: bool = False) -> None:
        self.name = name
        self.may_repeat = may_repeat
        self.confirmed = self.redelivered = self.repeated = 0
        self._lock = threading.Lock()
        self._series: list[bytearray] = []
        self._by_offset = array("Q")
        self._stream_order: Order = {}

    @property
    def stream_end(self) -> int:
        return len(self._by_offset)

    def begin_series(self) -> int:
        with self._lock:
            self._series.append(bytearray())
            return len(self._series) - 1

    def issue(self, series: int, count: int) -> dict[int, bytes]:
        """The series' next bodies, by their numbers."""
        with self._lock:
            first = len(self._series[series]) + 1
            self._series[series] += bytes(count)
        return {number: body_of(series, number) for number in range(first, first + count)}

    def confirm(self, series: int, number: int) -> None:
        with self._lock:
            self._mark((series, number), CONFIRMED)
            self.confirmed += 1

    def deliver(self, body: bytes, is_redelivered: bool, channel: Order) -> None:
        """From a classic or quorum queue."""
        message = self._identify(body)
        with self._lock:
            earlier = self._mark(message, DELIVERED if is_redelivered else DELIVERED | DELIVERED_AS_NEW)
            if is_redelivered:
                self.redelivered += 1
            elif earlier & DELIVERED_AS_NEW:
                assert self.may_repeat, f"{self.name}: {message} came twice without the redelivered flag"
                self.repeated += 1
            elif not self.may_repeat:
                self._follow(message, channel)

    def read(self, body: bytes, offset: int) -> None:
        """From a stream. The first reader to reach an offset says what all the others must find there."""
        series, number = message = self._identify(body)
        with self._lock:
            assert offset <= self.stream_end, f"{self.name}: offset {offset} came before {self.stream_end}"
            if offset == self.stream_end:
                self._follow(message, self._stream_order)
                self._mark(message, DELIVERED)
                self._by_offset.append(series << 32 | number)
            first_seen = divmod(self._by_offset[offset], 1 << 32)
            assert message == first_seen, f"{self.name}: offset {offset} had {first_seen}, and now has {message}"

    def check_stored(self, bodies: Iterable[bytes]) -> None:
        """What a queue holds at one moment is in order and there once, whatever its flags say."""
        order: Order = {}
        for body in bodies:
            self._follow(self._identify(body), order)

    def missing(self) -> list[MessageId]:
        """Confirmed, and not delivered so far."""
        with self._lock:
            return [
                (series, at + 1)
                for series, marks in enumerate(self._series)
                if CONFIRMED in marks
                for at, mark in enumerate(marks)
                if mark == CONFIRMED
            ]

    def close(self, allowed_repeats: int = 0) -> None:
        assert self.confirmed, f"{self.name}: nothing was confirmed"
        lost = self.missing()
        assert not lost, f"{self.name} lost {len(lost)} confirmed messages, starting with {lost[:10]}"
        assert self.repeated <= allowed_repeats, f"{self.name} repeated {self.repeated}, over {allowed_repeats}"

    def _identify(self, body: bytes) -> MessageId:
        words = body.split(b" ", 2)[:2]
        assert [word.isdigit() for word in words] == [True, True], f"{self.name}: nobody sent {body[:40]!r}"
        series, number = map(int, words)
        was_sent = series < len(self._series) and 1 <= number <= len(self._series[series])
        assert was_sent, f"{self.name}: nobody sent {series, number}"
        assert body == body_of(series, number), f"{self.name}: the body of {series, number} has changed"
        return series, number

    def _mark(self, message: MessageId, marks: int) -> int:
        """Returns those that it had."""
        series, number = message
        earlier = self._series[series][number - 1]
        self._series[series][number - 1] |= marks
        return earlier

    def _follow(self, message: MessageId, order: Order) -> None:
        series, number = message
        last = order.get(series, 0)
        assert number > last, f"{self.name}: {message} came after {series, last}: it is repeated or out of order"
        order[series] = number
