"""Publishers and consumers of one queue on several nodes, and the account of every message between them.

Each client runs on a thread and only writes down what it saw. Competing consumers agree on no order of events, so the
account is checked at the end, by rules that hold in any.
"""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from pika.spec import Basic, BasicProperties, Channel, Connection

from harness.client import eventually
from harness.load import END_MARK, PREFETCH, MessageId, Publisher, body_of
from harness.node import Node
from harness.relay import hang_up
from harness.wire import Wire, fill, publish_frames

MAX_CLIENTS = 32
MAX_BURST = 10
RECONNECT_SECONDS = 0.1
NOT_FOUND, SHUTDOWN, NO_MAJORITY = 404, 320, 541


@dataclass(frozen=True)
class Delivery:
    message: MessageId
    redelivered: bool
    offset: int | None


class Traffic:
    """Unless `reconnects`, a client that is cut off, cancelled or nacked fails the test."""

    def __init__(self, queue: str, queue_type: str, *, reconnects: bool = False, pause_seconds: float = 0.002) -> None:
        self.queue = queue
        self._type = queue_type
        self._reconnects = reconnects
        self._pause_seconds = pause_seconds
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(MAX_CLIENTS)
        self._publishing: list[Future[None]] = []
        self._consuming: list[Future[None]] = []
        self._wires: set[Wire] = set()
        self._stops_publishing = threading.Event()
        self._is_cut_off = threading.Event()
        self._publishers: list[Publisher] = []  # one for each channel
        self._channels: list[list[Delivery]] = []
        self._confirms: Counter[Node] = Counter()
        self._seen: set[MessageId] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cut_off()

    def publish_on(self, *nodes: Node) -> None:
        for node in nodes:
            self._confirms[node] = 0
            self._publishing.append(self._threads.submit(self._keep_up, self._publish, node, self._stops_publishing))

    def consume_on(self, *nodes: Node) -> None:
        for node in nodes:
            self._consuming.append(self._threads.submit(self._keep_up, self._consume, node, self._is_cut_off))

    def await_progress(self, messages: int = 100) -> None:
        """That many more confirms on each node that has a publisher, and new deliveries if there are consumers."""
        goals = {node: count + messages for node, count in self._confirms.items()}
        seen_goal = len(self._seen) + messages if self._consuming else 0
        self._await(
            lambda: len(self._seen) >= seen_goal and all(self._confirms[node] >= goals[node] for node in goals),
            "progress",
        )

    def settle(self, node: Node) -> None:
        """Waits for every answer, reads what is left through that node, and checks the account."""
        self._stops_publishing.set()
        self._await(lambda: all(client.done() for client in self._publishing), "the last confirms")
        confirmed = {(publisher.index, number) for publisher in self._publishers for number in publisher.confirmed}
        assert confirmed, f"{self.queue}: nothing was confirmed"
        if self._consuming:
            self._await(lambda: confirmed <= self._seen, "every confirmed message to arrive")
        self._cut_off()
        self._raise_failures()
        fill(node.url(), self.queue, [END_MARK])
        with Wire.opened(node.url()) as wire:
            rest = self._read(wire, offset=0)
        if self._type == "stream" or not self._consuming:
            self._check_contents(rest, confirmed)
        self._check_deliveries()

    def _check_contents(self, stored: list[Delivery], confirmed: set[MessageId]) -> None:
        """Nothing has been taken away, so `stored` is all that the queue ever held."""
        lost = sorted(confirmed - {delivery.message for delivery in stored})
        assert not lost, f"{self.queue} lost {len(lost)} confirmed messages, starting with {lost[:10]}"
        self._check_order(stored)
        if self._type == "stream":
            by_offset = {delivery.offset: delivery.message for delivery in stored}
            for delivery in itertools.chain(*self._channels):
                assert by_offset.get(delivery.offset) == delivery.message, f"{self.queue}: {delivery} has moved"

    def _check_deliveries(self) -> None:
        if self._type == "stream":
            return
        firsts = [[delivery for delivery in channel if not delivery.redelivered] for channel in self._channels]
        counts = Counter(delivery.message for delivery in itertools.chain(*firsts))
        twice = sorted(message for message, count in counts.items() if count > 1)
        assert not twice, f"{self.queue}: {twice[:10]} came twice without the redelivered flag"
        for channel, first_deliveries in zip(self._channels, firsts, strict=True):
            self._check_order(first_deliveries)
            earlier = set()
            for delivery in channel:
                assert delivery.redelivered or delivery.message not in earlier, f"{self.queue}: {delivery} is not new"
                earlier.add(delivery.message)

    def _check_order(self, deliveries: Iterable[Delivery]) -> None:
        previous: dict[int, int] = {}
        for delivery in deliveries:
            publisher, number = delivery.message
            assert number > previous.get(publisher, 0), f"{self.queue}: {delivery} is repeated or out of order"
            previous[publisher] = number

    def _keep_up(self, client: Callable[[Node, Wire], None], node: Node, ended: threading.Event) -> None:
        while not ended.is_set():
            try:
                with Wire.opened(node.url(), confirms=True) as wire:
                    with self._lock:
                        self._wires.add(wire)
                    if not ended.is_set():
                        client(node, wire)
            except ConnectionError:
                if not self._reconnects and not self._is_cut_off.is_set():
                    raise
                ended.wait(RECONNECT_SECONDS)

    def _publish(self, node: Node, wire: Wire) -> None:
        with self._lock:
            publisher = Publisher(len(self._publishers))
            self._publishers.append(publisher)
        chance = random.Random(publisher.index)
        while not self._stops_publishing.is_set():
            burst = range(publisher.sent + 1, publisher.sent + 1 + chance.randint(1, MAX_BURST))
            for number in burst:
                publisher.sent = number
                wire.send(publish_frames(self.queue, body_of(publisher.index, number)))
            unanswered = set(burst)
            while unanswered:
                answer = self._expect(wire, Basic.Ack, Basic.Nack)
                tag = answer.delivery_tag
                assert tag in unanswered, f"{self.queue}: {answer} answers a tag that is not outstanding"
                covered = {number for number in unanswered if number <= tag} if answer.multiple else {tag}
                unanswered -= covered
                if isinstance(answer, Basic.Ack):
                    publisher.confirmed |= covered
                    self._confirms[node] += len(covered)
                else:
                    assert self._reconnects, f"{self.queue}: {node.name} sent {answer}"
                    assert self._type == "classic", f"{self.queue}: {node.name} sent {answer}"
            time.sleep(self._pause_seconds)

    def _consume(self, _: Node, wire: Wire) -> None:
        # A little way back, so that readers on different nodes overlap.
        self._read(wire, offset=max(0, len(self._seen) - PREFETCH))

    def _read(self, wire: Wire, offset: int) -> list[Delivery]:
        """Acknowledges everything up to the end mark. `offset` is for streams."""
        deliveries: list[Delivery] = []
        self._channels.append(deliveries)
        is_stream = self._type == "stream"
        wire.send(Basic.Qos(prefetch_count=PREFETCH))
        self._expect(wire, Basic.QosOk)
        wire.send(Basic.Consume(queue=self.queue, arguments={"x-stream-offset": offset} if is_stream else {}))
        self._expect(wire, Basic.ConsumeOk)
        while True:
            deliver, content = self._expect(wire, Basic.Deliver), wire.content()
            if content.body == END_MARK.encode():
                return deliveries
            message = self._identify(content.body)
            place = (BasicProperties().decode(content.properties).headers or {}).get("x-stream-offset")
            expected = offset + len(deliveries) if is_stream else None
            assert place == expected, f"{self.queue}: expected offset {expected}, got {place}"
            deliveries.append(Delivery(message, deliver.redelivered, expected))
            self._seen.add(message)
            wire.send(Basic.Ack(deliver.delivery_tag))

    def _identify(self, body: bytes) -> MessageId:
        publisher, number = map(int, body.split(b" ", 2)[:2])
        assert 1 <= number <= self._publishers[publisher].sent, f"{self.queue}: nobody sent {publisher, number}"
        assert body == body_of(publisher, number), f"{self.queue}: the body of {publisher, number} has changed"
        return publisher, number

    def _expect(self, wire: Wire, *kinds: type) -> Any:
        """An outage may end a client in a few ways, which all count as a hang-up."""
        method = wire.next_method()
        match method:
            case Connection.Close(reply_code=code) if code in (SHUTDOWN, NO_MAJORITY):
                raise ConnectionError(f"{self.queue}: {method}")
            case Channel.Close(reply_code=code) if code == NOT_FOUND and self._type == "classic":
                raise ConnectionError(f"{self.queue}: {method}")
            case Basic.Cancel() if self._type == "classic":
                raise ConnectionError(f"{self.queue}: {method}")
        assert isinstance(method, kinds), f"{self.queue}: expected {kinds}, got {method}"
        return method

    def _await(self, condition: Callable[[], bool], what: str) -> None:
        def holds() -> bool:
            self._raise_failures()
            return condition()

        eventually(holds, f"{what} in {self.queue}")

    def _raise_failures(self) -> None:
        for client in self._publishing + self._consuming:
            if client.done():
                client.result()

    def _cut_off(self) -> None:
        self._is_cut_off.set()
        self._stops_publishing.set()
        with self._lock:
            hang_up(*(wire.socket for wire in self._wires))
        self._threads.shutdown()
