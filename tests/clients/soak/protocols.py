"""One connection that publishes or consumes, in each of the three protocols.

The ways in which a fault may end one all raise `ConnectionError`. Any other surprise fails the soak.
"""

import socket
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pika.amqp_object import Method
from pika.spec import Basic, BasicProperties, Channel, Connection

from harness import amqp10_wire, stream_wire
from harness.amqp10_wire import ANNOTATIONS, DATA, HEADER, WINDOW, Amqp10Wire, Code, Frame, Outcome, Raw
from harness.load import PREFETCH
from harness.node import Node
from harness.stream_wire import Status, StreamWire
from harness.traffic import NO_MAJORITY, NOT_FOUND, SHUTDOWN
from harness.wire import Wire, publish_frames
from soak.estate import STREAM_PORTS

OFFSET = "x-stream-offset"
MAX_TRANSFER_BYTES = 100_000
SERIAL_END = 1 << 32


@dataclass(frozen=True)
class Route:
    key: str
    exchange: str = ""


@dataclass(frozen=True)
class Delivery:
    body: bytes
    is_redelivered: bool
    offset: int | None


class Session(Protocol):
    socket: socket.socket

    def __init__(self, node: Node, *, home_may_fail: bool) -> None:
        """`home_may_fail` is for a classic queue, which is out of reach while its node is."""

    def close(self) -> None: ...

    def send_burst(self, route: Route, series: int, bodies: Mapping[int, bytes]) -> Iterator[tuple[int, bool]]:
        """Sends them all, and then yields each one's number and whether it was confirmed, as the answers come."""

    def consume(self, queue: str, offset: int | None) -> Iterator[Delivery]:
        """Acknowledges a delivery when the next is asked for. `offset` is for streams."""


class Amqp091(Wire):
    def __init__(self, node: Node, *, home_may_fail: bool) -> None:
        self._home_may_fail = home_may_fail
        super().__init__(node.url())
        self.start(confirms=True)

    def close(self) -> None:
        self.drop()

    def next_method(self) -> Any:
        method: Method = super().next_method()
        match method:
            case Connection.Close(reply_code=code) if code in (SHUTDOWN, NO_MAJORITY):
                raise ConnectionError(method)
            case Channel.Close(reply_code=code, reply_text=text) if code == NOT_FOUND and "is down" in str(text):
                assert self._home_may_fail, method
                raise ConnectionError(method)
            case Basic.Cancel() if self._home_may_fail:
                raise ConnectionError(method)
        return method

    def send_burst(self, route: Route, series: int, bodies: Mapping[int, bytes]) -> Iterator[tuple[int, bool]]:
        self.send(*(publish_frames(route.key, body, exchange=route.exchange) for body in bodies.values()))
        unanswered = set(bodies)
        while unanswered:
            answer: Any = self.next_method()
            assert type(answer) in (Basic.Ack, Basic.Nack), f"expected a confirm, got {answer}"
            tag = answer.delivery_tag
            assert tag in unanswered, f"{answer} answers a tag that is not outstanding"
            covered = {number for number in unanswered if number <= tag} if answer.multiple else {tag}
            unanswered -= covered
            yield from ((number, isinstance(answer, Basic.Ack)) for number in covered)

    def consume(self, queue: str, offset: int | None) -> Iterator[Delivery]:
        self.call(Basic.Qos(prefetch_count=PREFETCH), Basic.QosOk)
        self.call(Basic.Consume(queue=queue, arguments={} if offset is None else {OFFSET: offset}), Basic.ConsumeOk)
        while True:
            deliver, content = self.expect(Basic.Deliver), self.content()
            headers = {} if offset is None else BasicProperties().decode(content.properties).headers or {}
            yield Delivery(content.body, deliver.redelivered, headers.get(OFFSET))
            self.send(Basic.Ack(deliver.delivery_tag))


class Amqp10(Amqp10Wire):
    def __init__(self, node: Node, *, home_may_fail: bool) -> None:
        self._home_may_fail = home_may_fail
        self._is_attached = False
        super().__init__(node.url())
        self.begin()

    def close(self) -> None:
        self.__exit__()

    def expect(self, *codes: int) -> Frame:
        frame = super().expect(*codes, Code.DETACH, Code.CLOSE)
        if frame.code in codes:
            return frame
        is_shutdown = frame.code == Code.CLOSE and frame.error[0] == "amqp:connection:forced"
        assert is_shutdown or (frame.code == Code.DETACH and self._home_may_fail), frame
        raise ConnectionError(frame.error)

    def send_burst(self, route: Route, series: int, bodies: Mapping[int, bytes]) -> Iterator[tuple[int, bool]]:
        if not self._is_attached:
            self.attach_sender(f"/exchanges/{route.exchange}/{route.key}" if route.exchange else f"/queues/{route.key}")
            self._is_attached = True
        self.send(*(part for number, body in bodies.items() for part in transfers(number - 1, body)))
        unanswered = set(bodies)
        while unanswered:
            _, first, last, _, (outcome, _), *_ = self.expect(Code.DISPOSITION).fields
            assert outcome in (Outcome.ACCEPTED, Outcome.REJECTED), f"{route} was {Outcome(outcome).name}"
            for number in range(first + 1, (first if last is None else last) + 2):
                unanswered.remove(number)
                yield number, outcome == Outcome.ACCEPTED

    def consume(self, queue: str, offset: int | None) -> Iterator[Delivery]:
        filters = None if offset is None else offset_filter(offset)
        count = self.attach_receiver(f"/queues/{queue}", PREFETCH, filters=filters)
        next_transfer = self.first_transfer
        while True:
            parts = [self.expect(Code.TRANSFER)]
            while parts[-1].fields[5]:
                parts.append(self.expect(Code.TRANSFER))
            message = amqp10_wire.sections(b"".join(part.payload for part in parts))
            _, _, _, is_first_acquirer, *_ = message[HEADER] + [None] * 4
            annotations = dict(zip(message[ANNOTATIONS][::2], message[ANNOTATIONS][1::2], strict=True))
            yield Delivery(message[DATA], not is_first_acquirer, annotations.get(OFFSET))
            count, next_transfer = (count + 1) % SERIAL_END, (next_transfer + len(parts)) % SERIAL_END
            accepted = amqp10_wire.described(Outcome.ACCEPTED, [])
            self.send(
                amqp10_wire.frame(Code.DISPOSITION, True, parts[0].fields[1], None, True, accepted),
                amqp10_wire.frame(Code.FLOW, next_transfer, WINDOW, 0, WINDOW, 1, count, PREFETCH),
            )


def transfers(delivery: int, body: bytes) -> Iterator[bytes]:
    message = amqp10_wire.durable_message(body)
    for start in range(0, len(message), MAX_TRANSFER_BYTES):
        end = start + MAX_TRANSFER_BYTES
        yield amqp10_wire.transfer(delivery, message[start:end], more=end < len(message))


def offset_filter(offset: int) -> Raw:
    name = amqp10_wire.symbol("rabbitmq:stream-offset-spec")
    pair = name + b"\0" + name + struct.pack(">BQ", 0x80, offset)
    return Raw(struct.pack(">BBB", 0xC1, len(pair) + 1, 2) + pair)


class StreamProtocol(StreamWire):
    """It publishes under its series' name, so that it can send again through its next connection."""

    def __init__(self, node: Node, *, home_may_fail: bool) -> None:
        self._is_declared = False
        super().__init__(STREAM_PORTS[node])
        assert self.log_in("guest", "guest") == Status.OK
        assert self.open()[0] == Status.OK

    def close(self) -> None:
        self.__exit__()

    def send_burst(self, route: Route, series: int, bodies: Mapping[int, bytes]) -> Iterator[tuple[int, bool]]:
        if not self._is_declared:
            status = self.declare(route.key, f"series-{series}")
            assert status == Status.OK, status
            self._is_declared = True
        self.send_entries(stream_wire.entry(it, amqp10_wire.durable_message(body)) for it, body in bodies.items())
        unanswered = set(bodies)
        while unanswered:
            for number in self.confirms():
                unanswered.remove(number)
                yield number, True

    def consume(self, queue: str, offset: int | None) -> Iterator[Delivery]:
        status = self.subscribe(queue, stream_wire.at_offset(offset or 0))
        assert status == Status.OK, status
        while True:
            chunk = self.chunk()
            for place, message in enumerate(chunk.messages, chunk.first):
                yield Delivery(amqp10_wire.sections(message)[DATA], False, place)
            self.credit()
