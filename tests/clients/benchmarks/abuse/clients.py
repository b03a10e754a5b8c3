"""Well-behaved clients. A body begins with its message's number, and the rest cannot be compressed."""

import random
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from pika.spec import Basic, Channel, Connection

from harness import bench
from harness.cluster import declare_on
from harness.node import Node
from harness.wire import BODY, FRAME_MAX_BYTES, FRAME_OVERHEAD_BYTES, Wire, header_frame, method_frame, raw_frame

LARGEST_BYTES = 16 << 20
SMALL_BYTES = 4 << 10
# Back-pressure may hold a client up for long. This only detects a deadlock.
HELD_UP_SECONDS = 120

MARK = b"number:"
_NUMBER_BYTES = 8
_FILLER = memoryview(random.Random(0).randbytes(LARGEST_BYTES))


def pieces(number: int, size: int, step: int) -> Iterator[bytes]:
    start = MARK + number.to_bytes(_NUMBER_BYTES)
    yield start + _FILLER[len(start) : min(step, size)]
    for at in range(step, size, step):
        yield bytes(_FILLER[at : min(at + step, size)])


def publish_frames(number: int, size: int, key: str, exchange: str = "") -> Iterator[bytes]:
    yield method_frame(Basic.Publish(exchange=exchange, routing_key=key)) + header_frame(size)
    for piece in pieces(number, size, FRAME_MAX_BYTES - FRAME_OVERHEAD_BYTES):
        yield raw_frame(BODY, 1, piece)


class _BlockableWire(Wire):
    def next_method(self) -> Any:
        while isinstance(method := super().next_method(), Connection.Blocked | Connection.Unblocked):
            pass
        return method


def patient_wire(node: Node) -> Wire:
    wire = _BlockableWire.opened(node.url(), confirms=True)
    wire.socket.settimeout(HELD_UP_SECONDS)
    return wire


def fill(node: Node, queue: str, numbers: range, size: int) -> None:
    """Returns once all are confirmed."""
    batch = max(1, (4 << 20) // size)
    with patient_wire(node) as wire:
        for at in range(0, len(numbers), batch):
            wire.send(*(frame for number in numbers[at : at + batch] for frame in publish_frames(number, size, queue)))
        confirmed = 0
        while confirmed < len(numbers):
            ack = wire.expect(Basic.Ack)
            confirmed = ack.delivery_tag if ack.multiple else confirmed + 1


def subscribe(wire: Wire, queue: str, prefetch: int, offset: int | None = None, no_ack: bool = False) -> None:
    wire.call(Basic.Qos(prefetch_count=prefetch), Basic.QosOk)
    arguments = {} if offset is None else {"x-stream-offset": offset}
    wire.call(Basic.Consume(queue=queue, no_ack=no_ack, arguments=arguments), Basic.ConsumeOk)


def take(wire: Wire) -> int:
    """Acknowledges the next delivery, and returns its number."""
    tag = wire.expect(Basic.Deliver).delivery_tag
    body = wire.content().body
    at = body.index(MARK) + len(MARK)
    assert body[at + _NUMBER_BYTES :] == _FILLER[len(MARK) + _NUMBER_BYTES : len(body) - at + len(MARK)].tobytes()
    wire.send(Basic.Ack(tag))
    return int.from_bytes(body[at : at + _NUMBER_BYTES])


def drain(node: Node, queue: str, count: int, queue_type: str) -> list[int]:
    with patient_wire(node) as wire:
        subscribe(wire, queue, 1000, 0 if queue_type == "stream" else None)
        numbers = [take(wire) for _ in range(count)]
        wire.call(Channel.Close(200, "", 0, 0), Channel.CloseOk)
    return numbers


def require_served(node: Node, when: str, sizes: tuple[int, ...] = (SMALL_BYTES, LARGEST_BYTES)) -> None:
    seconds = []
    for size in sizes:
        queue, began = declare_on(node, "quorum"), time.monotonic()
        fill(node, queue, range(3), size)
        assert drain(node, queue, 3, "quorum") == [0, 1, 2]
        seconds.append(f"of {size >> 10} KiB in {time.monotonic() - began:.2f} s")
    print(f"  {when}, a newcomer sends and receives three messages {', '.join(seconds)}")


def start_load(url: str, *options: str) -> subprocess.Popen[bytes]:
    return bench.start_load(url, f"--stall-timeout={HELD_UP_SECONDS}s", *options)
