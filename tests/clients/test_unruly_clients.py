"""A client that stalls, stops reading or floods holds up no one else, even on the same shard."""

import contextlib
import socket
import threading

import pytest
from pika.spec import Basic, Queue

from harness import PATIENCE_SECONDS
from harness.client import (
    Consumer,
    await_ready_count,
    bodies,
    confirming,
    connected,
    declare,
    exists,
    numbered,
    publish,
)
from harness.wire import PROTOCOL_HEADER, Wire, fill, method_frame, publish_frames


@pytest.fixture
def node(new_node):
    node = new_node("shards = 1")
    node.start()
    with connected(node.url()) as connection:
        declare(connection.channel(), "busy")
    return node


def assert_others_are_served(node):
    with connected(node.url()) as connection:
        channel = confirming(connection)
        consumer = Consumer(channel, declare(channel, "bystander", "quorum"), auto_ack=True)
        publish(channel, "bystander", numbered(10))
        assert bodies(consumer.take(10)) == numbered(10)


def test_a_client_that_stalls_in_the_handshake_is_dropped(new_node):
    node = new_node("shards = 1", "handshake_timeout = 500")
    node.start()
    with contextlib.ExitStack() as stack:
        established = stack.enter_context(Wire.opened(node.url()))
        stalled = [stack.enter_context(Wire(node.url())) for _ in range(4)]
        _silent, mid_header, greeted, logged_in = stalled
        mid_header.send(PROTOCOL_HEADER[:5])
        greeted.greet()
        logged_in.greet_as("guest", "guest")
        assert_others_are_served(node)
        for wire in stalled:
            wire.await_hang_up()
        established.call(Basic.Qos(), Basic.QosOk)  # older than the timeout by now


def test_a_consumer_that_stops_reading_loses_no_messages_and_stalls_no_one(node):
    count = 200
    fill(node.url(), "busy", ["x" * 100_000] * count)  # more than the sockets' buffers hold
    with connected(node.url()) as connection:
        channel = confirming(connection)
        with Wire.opened(node.url()) as deaf:
            deaf.call(Basic.Consume(queue="busy"), Basic.ConsumeOk)
            deaf.expect(Basic.Deliver)
            assert_others_are_served(node)
            publish(channel, "busy", ["its own queue still takes messages"])
        await_ready_count(channel, "busy", count + 1)


@pytest.mark.parametrize(
    "frames",
    [
        publish_frames("busy", b"stored"),
        publish_frames("nowhere", bytes(1000), mandatory=True),
        method_frame(Queue.Declare(queue="busy", passive=True)),
    ],
    ids=["publishes", "returned publishes", "requests"],
)
def test_a_client_that_floods_and_never_reads_stalls_no_one(node, frames):
    under_way = threading.Event()

    def flood():
        with contextlib.suppress(OSError):
            while True:
                wire.send(frames * 1000)
                under_way.set()

    with Wire.opened(node.url(), confirms=True) as wire:
        flooder = threading.Thread(target=flood)
        flooder.start()
        try:
            assert under_way.wait(PATIENCE_SECONDS)
            assert_others_are_served(node)
        finally:
            with contextlib.suppress(OSError):
                wire.socket.shutdown(socket.SHUT_RDWR)  # wakes the flooder if it is stuck in a send
            flooder.join()


def test_fresh_consumers_do_not_let_a_client_that_never_reads_pile_up_deliveries(node):
    with connected(node.url()) as connection, Wire.opened(node.url()) as deaf:
        fill(node.url(), declare(connection.channel(), "stream", "stream"), ["x" * 1000] * 1000)
        deaf.call(Basic.Qos(prefetch_count=1000), Basic.QosOk)
        consume = Basic.Consume(queue="stream", consumer_tag="c", arguments={"x-stream-offset": "first"})
        deaf.send(*[consume, Basic.Cancel("c")] * 400, Queue.Declare(queue="reached"))  # asks for 200 MB
        connection.sleep(2)
        assert not exists(connection, queue="reached")
        while not exists(connection, queue="reached"):
            deaf.socket.recv(8 << 20)
