"""A delivery that stays unacknowledged for too long closes its channel."""

import time

import pytest
from pika.spec import Basic, Channel

from harness.client import (
    HOUR_MS,
    assert_reply,
    await_ready_count,
    declare,
    drain,
    marked,
    now_ms,
    publish,
    x_arguments,
)
from harness.cluster import declare_on
from harness.wire import Wire, fill

pytestmark = pytest.mark.leveret_only  # RabbitMQ looks once a minute

TIMEOUT_MS = 200


def hold(wire, queue, **features):
    """Subscribes, and returns the tag of the first delivery."""
    wire.call(Basic.Consume(queue=queue, arguments=x_arguments(**features)), Basic.ConsumeOk)
    tag = wire.expect(Basic.Deliver).delivery_tag
    wire.content()
    return tag


def await_timeout(wire):
    assert_reply(wire.expect(Channel.Close), 406, "delivery acknowledgement on channel 1 timed out")
    wire.send(Channel.CloseOk())


def test_a_timeout_returns_all_that_the_channel_held_and_spares_the_connection(channel, wire, new_queue, queue_type):
    patient, strict = new_queue(queue_type), new_queue(queue_type, consumer_timeout=TIMEOUT_MS)
    began = now_ms()
    for queue in (patient, strict):
        publish(channel, queue, "a")
        hold(wire, queue)
    await_timeout(wire)
    assert now_ms() >= began + TIMEOUT_MS
    wire.call(Channel.Open(), Channel.OpenOk)
    for queue in (patient, strict):
        await_ready_count(channel, queue, 1)
        assert marked(drain(channel, queue)) == ["a*"]


def test_a_consumer_may_ask_for_a_shorter_timeout_than_its_queues(channel, wire, new_queue, queue_type):
    queue = new_queue(queue_type, consumer_timeout=HOUR_MS)
    publish(channel, queue, "a")
    hold(wire, queue, consumer_timeout=TIMEOUT_MS)
    await_timeout(wire)


def test_a_get_times_out_too(channel, wire, new_queue):
    queue = new_queue(consumer_timeout=TIMEOUT_MS)
    publish(channel, queue, "a")
    wire.call(Basic.Get(queue=queue), Basic.GetOk)
    wire.content()
    await_timeout(wire)


def test_a_consumer_that_holds_nothing_may_idle(channel, wire, new_queue):
    queue = new_queue(consumer_timeout=2 * TIMEOUT_MS)
    publish(channel, queue, "a")
    wire.send(Basic.Ack(hold(wire, queue)))
    time.sleep(3 * TIMEOUT_MS / 1000)
    began = now_ms()
    publish(channel, queue, "b")
    wire.expect(Basic.Deliver)
    wire.content()
    await_timeout(wire)
    assert now_ms() >= began + 2 * TIMEOUT_MS


def test_the_configured_timeout_covers_queues_without_their_own(new_node):
    node = new_node("shards = 1", f"consumer_timeout = {TIMEOUT_MS}")
    node.start()
    queue = declare_on(node, "classic")
    fill(node.url(), queue, ["a"])
    with Wire.opened(node.url()) as wire:
        hold(wire, queue)
        await_timeout(wire)


def test_a_queue_can_be_declared_again_with_a_timeout_that_it_lacks(channel, target):
    assert declare(channel, target, consumer_timeout=60_000) == target
