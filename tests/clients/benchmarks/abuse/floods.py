"""Many connections send messages of the largest size at once, and every tenth stops half-way through one."""

import contextlib
import itertools
import socket
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.abuse import clients
from benchmarks.abuse.clients import HELD_UP_SECONDS, LARGEST_BYTES, SMALL_BYTES, drain, pieces, require_served
from harness.amqp10_wire import Amqp10Wire, Outcome, transfer
from harness.client import eventually
from harness.cluster import channel_on, declare_on
from harness.node import Node
from harness.relay import hang_up
from harness.stream_wire import Key, StreamWire

PIECE_BYTES = 120 << 10
# The other protocols count a message's sections in its size.
DATA_BYTES = LARGEST_BYTES - 8
DATA_SECTION = b"\x00\x53\x75\xb0" + DATA_BYTES.to_bytes(4)


@dataclass
class Publisher:
    socket: socket.socket
    frames: Callable[[int], Iterator[bytes]]
    await_confirms: Callable[[int], object]


# Takes the node and the queues. With several, they are all bound to `amq.fanout`.
Protocol = Callable[[Node, list[str]], contextlib.AbstractContextManager[Publisher]]


@contextlib.contextmanager
def amqp091(node: Node, queues: list[str]) -> Iterator[Publisher]:
    exchange = "amq.fanout" if len(queues) > 1 else ""
    with clients.patient_wire(node) as wire:
        yield Publisher(
            wire.socket, lambda it: clients.publish_frames(it, LARGEST_BYTES, queues[0], exchange), wire.await_confirms
        )


@contextlib.contextmanager
def amqp10(node: Node, queues: list[str]) -> Iterator[Publisher]:
    ids = itertools.count()

    def frames(number: int) -> Iterator[bytes]:
        delivery = next(ids)
        for piece in itertools.chain([DATA_SECTION], pieces(number, DATA_BYTES, PIECE_BYTES)):
            yield transfer(delivery, piece, more=True)
        yield transfer(delivery, b"")

    def await_confirms(count: int) -> None:
        assert [wire.outcome() for _ in range(count)] == [Outcome.ACCEPTED] * count

    with Amqp10Wire(node.url()).begin() as wire:
        wire.attach_sender(f"/queues/{queues[0]}")
        yield Publisher(wire.socket, frames, await_confirms)


@contextlib.contextmanager
def stream_protocol(node: Node, queues: list[str]) -> Iterator[Publisher]:
    def frames(number: int) -> Iterator[bytes]:
        fields = struct.pack(">HHBIQI", Key.PUBLISH, 1, 0, 1, number, LARGEST_BYTES)
        yield (len(fields) + LARGEST_BYTES).to_bytes(4) + fields + DATA_SECTION
        yield from pieces(number, DATA_BYTES, PIECE_BYTES)

    with StreamWire.opened(node.stream_port()) as wire:
        wire.declare(queues[0])
        yield Publisher(wire.socket, frames, wire.confirms)


def _send(publisher: Publisher, numbers: range) -> None:
    for number in numbers:
        for frame in publisher.frames(number):
            publisher.socket.sendall(frame)
    publisher.await_confirms(len(numbers))


def _stop_half_way(publisher: Publisher) -> None:
    with contextlib.suppress(OSError):
        for frame in itertools.islice(publisher.frames(0), LARGEST_BYTES // PIECE_BYTES // 2):
            publisher.socket.sendall(frame)


def _consume(node: Node, queue: str, taken: list[int], threads: ThreadPoolExecutor, ends: contextlib.ExitStack) -> None:
    wire = ends.enter_context(clients.patient_wire(node))
    ends.callback(hang_up, wire.socket)
    clients.subscribe(wire, queue, 0)

    def take_all() -> None:
        while True:
            taken.append(clients.take(wire))

    threads.submit(take_all)


def run(nodes: list[Node], protocol: Protocol, types: list[str], connections: int, each: int, consumers: int) -> None:
    queues = [declare_on(nodes[0], queue_type) for queue_type in types]
    with channel_on(nodes[0]) as channel:
        for queue in queues:
            channel.queue_bind(queue, "amq.fanout")
    taken: list[int] = []
    with ThreadPoolExecutor(connections + consumers) as threads, contextlib.ExitStack() as ends:
        for number in range(consumers):
            _consume(nodes[number % len(nodes)], queues[0], taken, threads, ends)
        publishers = [ends.enter_context(protocol(nodes[at % len(nodes)], queues)) for at in range(connections)]
        began, count, sending = time.monotonic(), 0, []
        for at, publisher in enumerate(publishers):
            publisher.socket.settimeout(HELD_UP_SECONDS)
            ends.callback(hang_up, publisher.socket)
            # In pairs, so that they fall on different shards.
            if at % 20 in (4, 5):
                threads.submit(_stop_half_way, publisher)
            else:
                sending.append(threads.submit(_send, publisher, range(count, count := count + each)))
        time.sleep(1)
        require_served(nodes[0], "during the flood", (SMALL_BYTES,))
        for sender in sending:
            sender.result()
        print(f"  {count} messages of {LARGEST_BYTES >> 20} MiB are confirmed in {time.monotonic() - began:.1f} s")
        require_served(nodes[0], "while some are still half-way")
        eventually(lambda: not consumers or len(taken) >= count, "the consumers to catch up")

    for at, (queue, queue_type) in enumerate(zip(queues, types, strict=True)):
        numbers = taken if consumers and at == 0 else drain(nodes[-1], queue, count, queue_type)
        assert sorted(numbers) == list(range(count)), "messages are lost or repeated"
    print("  each of them comes once")
