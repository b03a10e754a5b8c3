"""What one channel sends takes effect in the order sent, even when it does not wait for replies."""

import pytest
from pika.spec import Basic, Channel, Connection, Exchange, Queue

from harness.client import await_ready_count, bodies, drain, marked, numbered, publish
from harness.wire import method_frame, publish_frames

CLOSES = {
    "channel": (method_frame(Channel.Close(200, "", 0, 0)), Channel.CloseOk),
    "connection": (method_frame(Connection.Close(200, "", 0, 0), channel=0), Connection.CloseOk),
}

# RabbitMQ lets a get overtake an unconfirmed publish to a quorum queue.
QUEUE_TYPES = ["classic", pytest.param("quorum", marks=pytest.mark.leveret_only)]


@pytest.fixture(params=QUEUE_TYPES)
def queue(request, new_queue):
    return new_queue(request.param)


def test_a_get_finds_the_publish_just_before_it(wire, queue):
    for body in numbered(20):
        wire.send(publish_frames(queue, body.encode()), Basic.Get(queue=queue, no_ack=True))
    for body in numbered(20):
        wire.expect(Basic.GetOk)
        assert wire.content().body == body.encode()


def test_a_get_does_not_find_the_publish_just_after_it(wire, queue):
    wire.send(Basic.Get(queue=queue), publish_frames(queue, b"late"))
    wire.expect(Basic.GetEmpty)


def test_a_purge_takes_what_came_before_it_and_nothing_after(wire, queue):
    wire.send(
        *[publish_frames(queue, b"before")] * 10,
        Queue.Purge(queue=queue),
        publish_frames(queue, b"after"),
        Basic.Get(queue=queue),
    )
    assert wire.expect(Queue.PurgeOk).message_count == 10
    assert wire.expect(Basic.GetOk).message_count == 0
    assert wire.content().body == b"after"


def test_transient_messages_do_not_overtake_persistent_ones(connection, queue):
    channel = connection.channel()
    for number in range(60):
        publish(channel, queue, [str(number)], delivery_mode=2 if number % 3 == 0 else 1)
    assert bodies(drain(channel, queue)) == numbered(60)


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_a_whole_topology_can_be_built_and_used_in_one_write(wire, name, queue_type):
    exchange, queue = name(), name()
    wire.send(
        Exchange.Declare(exchange=exchange, type="direct", nowait=True),
        Queue.Declare(queue=queue, durable=True, nowait=True, arguments={"x-queue-type": queue_type}),
        publish_frames("key", b"too early", exchange=exchange),
        Queue.Bind(queue=queue, exchange=exchange, routing_key="key", nowait=True),
        publish_frames("key", b"in time", exchange=exchange),
        Queue.Unbind(queue=queue, exchange=exchange, routing_key="key"),
        publish_frames("key", b"too late", exchange=exchange),
        Basic.Get(queue=queue),
    )
    wire.expect(Queue.UnbindOk)
    assert wire.expect(Basic.GetOk).message_count == 0
    assert wire.content().body == b"in time"


@pytest.mark.parametrize("closing", CLOSES)
def test_publishes_just_before_a_close_are_kept(wire, channel, queue, closing):
    close, close_ok = CLOSES[closing]
    wire.send(*(publish_frames(queue, body.encode()) for body in numbered(50)), close)
    wire.expect(close_ok)
    await_ready_count(channel, queue, 50)
    assert bodies(drain(channel, queue)) == numbered(50)


@pytest.mark.parametrize("closing", CLOSES)
def test_an_ack_just_before_a_close_counts(wire, channel, queue, closing):
    close, close_ok = CLOSES[closing]
    publish(channel, queue, "ab")
    for _ in range(2):
        wire.call(Basic.Get(queue=queue), Basic.GetOk)
        wire.content()
    wire.send(Basic.Ack(1), close)
    wire.expect(close_ok)
    await_ready_count(channel, queue, 1)
    assert marked(drain(channel, queue)) == ["b*"]


@pytest.mark.leveret_only
def test_an_auto_delete_is_done_by_the_time_of_the_cancel_that_caused_it(channel, name):
    exchange, queue = name(), name()
    for _ in range(20):
        channel.exchange_declare(exchange, auto_delete=True)
        assert channel.queue_declare(queue, auto_delete=True).method.consumer_count == 0
        channel.queue_bind(queue, exchange)
        channel.basic_cancel(channel.basic_consume(queue, print))
