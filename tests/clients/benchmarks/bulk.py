"""Publishes and consumes millions of messages, without pika's cost for each.

A body holds the message's number and one value of the caller's, such as its priority.
"""

import struct
from collections.abc import Callable, Iterator

from pika.spec import Basic, Channel

from harness.wire import BODY, METHOD, Wire, header_frame, method_frame

BODY_BYTES = 64
BATCH = 1000
MAX_UNCONFIRMED = 10_000
PREFETCH = 10_000

_FRAME_START = struct.Struct(">BxxI")  # kind and size
_BODY_FRAME = struct.Struct(f">BHIQQ{BODY_BYTES - 16}xB")
_BODY = struct.Struct(">QQ")
_DELIVER = Basic.Deliver.INDEX.to_bytes(4)


def preamble(queue: str, properties: bytes) -> bytes:
    """The frames of a publish that come before its body."""
    return method_frame(Basic.Publish(routing_key=queue)) + header_frame(BODY_BYTES, properties)


def publish(url: str, count: int, draw: Callable[[], int], preamble_for: Callable[[int], bytes]) -> None:
    """Draws a value for each message. Returns once all are confirmed."""
    body_frame, confirmed = _BODY_FRAME.pack, 0
    with Wire.opened(url, confirms=True) as wire:
        for first in range(0, count, BATCH):
            sent, frames = min(first + BATCH, count), []
            for number in range(first, sent):
                value = draw()
                frames.append(preamble_for(value) + body_frame(BODY, 1, BODY_BYTES, number, value, 0xCE))
            wire.send(b"".join(frames))
            while sent - confirmed > (MAX_UNCONFIRMED - BATCH if sent < count else 0):
                ack = wire.expect(Basic.Ack)
                confirmed = ack.delivery_tag if ack.multiple else confirmed + 1


def consume(wire: Wire, queue: str, count: int) -> Iterator[list[tuple[int, int]]]:
    """Yields the numbers and values in each read from the socket, already acknowledged. Each message must come once."""
    wire.call(Basic.Qos(prefetch_count=PREFETCH), Basic.QosOk)
    wire.call(Basic.Consume(queue=queue), Basic.ConsumeOk)
    seen, received, data = bytearray(count), 0, b""
    frame_start, body = _FRAME_START.unpack_from, _BODY.unpack_from
    while received < count:
        try:
            data += wire.receive()
        except TimeoutError:
            raise SystemExit(f"error: {count - received} of {count} messages never came") from None
        messages, at, end = [], 0, len(data)
        while at + 7 <= end:
            kind, size = frame_start(data, at)
            if at + size + 8 > end:
                break
            if kind == BODY:
                messages.append(body(data, at + 7))
            elif kind == METHOD:
                assert data.startswith(_DELIVER, at + 7), f"expected a delivery, got {data[at + 7 : at + 7 + size]!r}"
            at += size + 8
        data = data[at:]
        for number, _ in messages:
            assert not seen[number], f"message {number} came twice"
            seen[number] = 1
        if messages:
            received += len(messages)
            wire.send(Basic.Ack(received, multiple=True))  # delivery tags count from 1
            yield messages
    assert not data, "more messages came than were sent"
    wire.call(Channel.Close(200, "", 0, 0), Channel.CloseOk)  # a bare hang-up could lose the last acks
