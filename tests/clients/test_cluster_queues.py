"""Any node serves any queue, though each has a different number of shards."""

import contextlib

import pytest
from pika.exceptions import NackError

from harness.client import (
    QUEUE_TYPES,
    Consumer,
    bodies,
    closes_channel,
    drain,
    eventually,
    exists,
    numbered,
    publish,
    pump,
    stream_reader,
    unique,
)
from harness.cluster import channel_on, declare_on
from harness.traffic import Traffic
from harness.wire import fill

CLUSTER = {"configs": [{"shards": 1}, {"shards": 2}, {"shards": 3}]}


def test_every_node_knows_of_a_change_once_it_is_acknowledged(cluster):
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(channel_on(node)) for node in cluster.nodes]
        for turn in range(9):
            first, second, third = (channels[(turn + step) % 3] for step in range(3))
            exchange, queue = unique("exchange"), unique("queue")
            first.exchange_declare(exchange, "direct", durable=True)
            second.queue_declare(queue, durable=True, arguments={"x-queue-type": QUEUE_TYPES[turn % 2]})
            third.queue_bind(queue, exchange, "key")
            publish(first, "key", ["bound"], exchange)
            second.queue_unbind(queue, exchange, "key")
            publish(third, "key", ["unbound"], exchange)
            assert bodies(drain(first, queue)) == ["bound"]
            second.queue_delete(queue)
            assert not exists(third.connection, queue=queue)


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_every_node_publishes_to_and_consumes_from_one_queue(cluster, queue_type):
    with Traffic(declare_on(cluster.nodes[2], queue_type), queue_type) as traffic:
        traffic.consume_on(*cluster.nodes)
        traffic.publish_on(*cluster.nodes)
        traffic.await_progress(300)
        traffic.settle(cluster.nodes[0])


def test_a_classic_queue_is_away_with_its_node_and_returns_with_its_messages(cluster):
    home, near, far = cluster.nodes
    queue = declare_on(home, "classic")
    with channel_on(near) as publisher, channel_on(far) as channel:
        publish(publisher, queue, "abc")
        cancels = []
        channel.add_on_cancel_callback(cancels.append)
        channel.basic_qos(prefetch_count=1)
        assert bodies(Consumer(channel, queue).take(1)) == ["a"]
        home.kill()
        with pytest.raises(NackError):
            publish(publisher, queue, ["refused"])
        pump(channel.connection, lambda: cancels, "basic.cancel")
    for use in (
        lambda channel: channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "classic"}),
        lambda channel: channel.basic_get(queue),
        lambda channel: Consumer(channel, queue),
    ):
        with channel_on(near) as channel, closes_channel(404, home.name):
            use(channel)
    cluster.restore()
    with channel_on(far) as channel:
        eventually(lambda: exists(channel.connection, queue=queue), "the queue to return")
        messages = drain(channel, queue)
        assert bodies(messages) == list("abc")
        assert messages[0].redelivered


def test_a_stream_has_the_same_offsets_on_every_node(cluster):
    stream = declare_on(cluster.nodes[0], "stream")
    fill(cluster.nodes[1].url(), stream, numbered(500))
    for node in cluster.nodes:
        with channel_on(node) as channel:
            messages = stream_reader(channel.connection, stream, 123).take(377)
            assert bodies(messages) == numbered(377, 123)
            assert [message.headers["x-stream-offset"] for message in messages] == list(range(123, 500))
