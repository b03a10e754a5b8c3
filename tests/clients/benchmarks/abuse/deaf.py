"""Consumers that subscribe to a backlog, each on a connection of its own, and never read."""

import contextlib
import socket
import time
from collections.abc import Callable
from unittest import mock

from benchmarks.abuse.clients import LARGEST_BYTES, SMALL_BYTES, drain, fill, require_served, subscribe
from harness import PATIENCE_SECONDS
from harness.amqp10_wire import Amqp10Wire
from harness.client import ready_count
from harness.cluster import channel_on, declare_on
from harness.node import Node
from harness.stream_wire import StreamWire, at_offset
from harness.wire import Wire

BACKLOG_BYTES = 1 << 30
MOST_CREDIT = 65535
ETHERNET_SEGMENT_BYTES = 1460

# Takes the node, the queue and, in a stream, the offset to start at.
Consumer = Callable[[Node, str, int], contextlib.AbstractContextManager[object]]


def no_ack(node: Node, queue: str, _: int) -> Wire:
    subscribe(wire := Wire.opened(node.url()), queue, 0, no_ack=True)
    return wire


def unlimited_prefetch(node: Node, queue: str, _: int) -> Wire:
    subscribe(wire := Wire.opened(node.url()), queue, 0)
    return wire


def stream_reader(node: Node, queue: str, offset: int) -> Wire:
    subscribe(wire := Wire.opened(node.url()), queue, MOST_CREDIT, offset)
    return wire


def amqp10(node: Node, queue: str, _: int) -> Amqp10Wire:
    wire = Amqp10Wire(node.url()).begin()
    wire.attach_receiver(f"/queues/{queue}", MOST_CREDIT)
    return wire


def stream_protocol(node: Node, queue: str, offset: int) -> StreamWire:
    wire = StreamWire.opened(node.stream_port())
    wire.subscribe(queue, at_offset(offset), MOST_CREDIT)
    return wire


def _connect_as_over_ethernet(address: tuple[str, int], timeout: float) -> socket.socket:
    """With loopback's large segments the kernel would take megabytes for each, and spare the node."""
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, ETHERNET_SEGMENT_BYTES)
    connection.settimeout(timeout)
    connection.connect(address)
    return connection


def _await_steady_memory(nodes: list[Node]) -> None:
    before, deadline = None, time.monotonic() + PATIENCE_SECONDS
    while before != (before := [node.resident_mib(peak=True) for node in nodes]) and time.monotonic() < deadline:
        time.sleep(2)


def run(nodes: list[Node], consumer: Consumer, queue_type: str, size: int, consumers: int, queue_count: int) -> None:
    count = BACKLOG_BYTES // size // queue_count
    queues = [declare_on(nodes[0], queue_type) for _ in range(queue_count)]
    for queue in queues:
        fill(nodes[0], queue, range(count), size)

    with contextlib.ExitStack() as deaf:
        with mock.patch("socket.create_connection", _connect_as_over_ethernet):
            for number in range(consumers):
                node, queue = nodes[number % len(nodes)], queues[number % queue_count]
                deaf.enter_context(consumer(node, queue, number * count // consumers))
        _await_steady_memory(nodes)
        # Behind many queues with deaf consumers, a large delivery waits until those have been closed.
        sizes = (SMALL_BYTES, LARGEST_BYTES) if queue_count == 1 else (SMALL_BYTES,)
        require_served(nodes[0], f"beside {consumers} that do not read", sizes)

    for queue in queues:
        left = count
        if consumer is no_ack:
            # What was sent without need of an ack is gone, as its consumer has asked.
            time.sleep(2)
            with channel_on(nodes[0]) as channel:
                left = ready_count(channel, queue)
        assert sorted(drain(nodes[0], queue, left, queue_type)) == list(range(count - left, count)), "messages are lost"
    print(f"  once they have hung up, {left * queue_count} of {count * queue_count} messages are there and come once")
