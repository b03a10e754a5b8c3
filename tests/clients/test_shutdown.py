"""SIGTERM. `Node.stop` and `Node.finish_stop` check for status 0."""

import contextlib
import os
import signal

import pytest
from pika.spec import Basic, Connection

from harness.client import assert_reply, connected, declare, drain, marked, numbered
from harness.wire import Wire, fill, header_frame


def stop_with_client(node, wire):
    node.begin_stop()
    assert_reply(wire.expect(Connection.Close), 320, "CONNECTION_FORCED")
    with contextlib.suppress(ConnectionError):  # a broker need not wait for the reply
        wire.send(Connection.CloseOk(), channel=0)
    wire.await_hang_up()
    node.finish_stop()


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_clean_stop_tells_clients_and_remembers_exactly_what_they_saw(node, queue_type):
    with connected(node.url()) as connection:
        declare(connection.channel(), "work", queue_type)
    fill(node.url(), "work", numbered(10))
    with Wire.opened(node.url()) as wire:
        wire.call(Basic.Qos(prefetch_count=3), Basic.QosOk)
        wire.call(Basic.Consume(queue="work"), Basic.ConsumeOk)
        # The two deliveries that follow the acks show that the node has taken the acks in.
        for acks, deliveries in [([], 3), ([Basic.Ack(1), Basic.Ack(3)], 2)]:
            wire.send(*acks)
            for _ in range(deliveries):
                wire.expect(Basic.Deliver)
                wire.content()
        stop_with_client(node, wire)
    node.start()
    with connected(node.url()) as connection:
        assert marked(drain(connection.channel(), "work")) == ["1*", "3*", "4*", *numbered(5, start=5)]
    node.stop()
    node.start()
    with connected(node.url()) as connection:
        assert drain(connection.channel(), "work") == []


def test_clients_that_never_answer_cannot_prevent_a_stop(node):
    with Wire(node.url()), Wire(node.url()) as in_handshake, Wire.opened(node.url()) as in_publish:
        in_handshake.greet()
        in_publish.send(Basic.Publish(routing_key="nowhere"), header_frame(100))
        node.stop()


def test_a_signal_that_comes_twice_at_once_still_stops_cleanly(node):
    with Wire.opened(node.url()) as wire:
        os.kill(node.pid, signal.SIGINT)  # two of one kind could merge on the way
        stop_with_client(node, wire)
