"""Publishers and a consumer for one queue, and the ledger that accounts for every message between them.

A body names its publisher and its place in that publisher's sequence, and the rest of it follows from those two.
Each publisher and the consumer run on threads of their own, and each writes only its own part of the ledger.
"""

import contextlib
import random
from dataclasses import dataclass, field

from pika.spec import Basic, BasicProperties

from harness.wire import Wire, fill, publish_frames

MAX_UNCONFIRMED = 100
PREFETCH = 100
END_MARK = "end"

MessageId = tuple[int, int]  # publisher, sequence number from 1


def body_of(publisher: int, number: int) -> bytes:
    """Mostly short; now and then longer than a frame."""
    chance = random.Random(publisher << 32 | number)
    padding_bytes = 150_000 if number % 251 == 0 else chance.randrange(1000)
    return b"%d %d " % (publisher, number) + chance.randbytes(padding_bytes)


@dataclass
class Publisher:
    index: int
    sent: int = 0
    confirmed: set[int] = field(default_factory=set)


class Ledger:
    def __init__(self, queue: str, queue_type: str) -> None:
        self.queue = queue
        self.is_stream = queue_type == "stream"
        self.publishers: list[Publisher] = []
        self.seen: set[MessageId] = set()
        self._highest_seen: dict[int, int] = {}
        self._by_offset: list[MessageId] = []

    def add_publisher(self) -> Publisher:
        self.publishers.append(Publisher(len(self.publishers)))
        return self.publishers[-1]

    def publish_until_cut_off(self, url: str, publisher: Publisher) -> None:
        unconfirmed: set[int] = set()
        with contextlib.suppress(ConnectionError), Wire.opened(url, confirms=True) as wire:
            while True:
                while len(unconfirmed) < MAX_UNCONFIRMED:
                    publisher.sent += 1
                    unconfirmed.add(publisher.sent)
                    wire.send(publish_frames(self.queue, body_of(publisher.index, publisher.sent)))
                publisher.confirmed |= wire.settle_confirm(unconfirmed)

    def consume_until_cut_off(self, url: str) -> None:
        with contextlib.suppress(ConnectionError):
            self._consume(url, offset=len(self._by_offset))

    def close(self, url: str) -> None:
        """Reads what is left, or a stream once more from its start. By then nothing confirmed may be missing."""
        fill(url, self.queue, [END_MARK])
        reached = self._consume(url, offset=0)
        if self.is_stream:
            assert reached == len(self._by_offset), f"{self.queue} has shrunk to {reached} messages"
        confirmed = {(publisher.index, number) for publisher in self.publishers for number in publisher.confirmed}
        lost = sorted(confirmed - self.seen)
        assert not lost, f"{self.queue} lost {len(lost)} confirmed messages, starting with {lost[:10]}"

    def _consume(self, url: str, offset: int) -> int:
        """Acknowledges everything up to the end mark, and returns the mark's offset."""
        previous: dict[int, int] = {}
        with Wire.opened(url) as wire:
            wire.call(Basic.Qos(prefetch_count=PREFETCH), Basic.QosOk)
            arguments = {"x-stream-offset": offset} if self.is_stream else {}
            wire.call(Basic.Consume(queue=self.queue, arguments=arguments), Basic.ConsumeOk)
            while True:
                deliver, content = wire.expect(Basic.Deliver), wire.content()
                if content.body == END_MARK.encode():
                    return offset
                publisher, number = message = self._identify(content.body)
                assert number > previous.get(publisher, 0), f"{self.queue}: {message} is repeated or out of order"
                previous[publisher] = number
                if self.is_stream:
                    self._check_offset(message, content.properties, offset)
                elif message in self.seen:
                    assert deliver.redelivered, f"{self.queue}: {message} came back without the redelivered flag"
                self._record(message)
                offset += 1
                wire.send(Basic.Ack(deliver.delivery_tag))

    def _identify(self, body: bytes) -> MessageId:
        publisher, number = map(int, body.split(b" ", 2)[:2])
        assert 1 <= number <= self.publishers[publisher].sent, f"{self.queue}: nobody sent {publisher, number}"
        assert body == body_of(publisher, number), f"{self.queue}: the body of {publisher, number} has changed"
        return publisher, number

    def _check_offset(self, message: MessageId, encoded_properties: bytes, offset: int) -> None:
        headers = BasicProperties().decode(encoded_properties).headers or {}
        assert headers.get("x-stream-offset") == offset, f"{self.queue}: expected offset {offset}, got {headers}"
        if offset == len(self._by_offset):
            assert message not in self.seen, f"{self.queue}: {message} is stored twice"
            self._by_offset.append(message)
        assert self._by_offset[offset] == message, f"{self.queue}: offset {offset} now holds another message"

    def _record(self, message: MessageId) -> None:
        if message not in self.seen:
            publisher, number = message
            assert number > self._highest_seen.get(publisher, 0), f"{self.queue}: {message} was overtaken"
            self._highest_seen[publisher] = number
            self.seen.add(message)
