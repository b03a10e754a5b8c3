"""Ack, nack, reject and recover."""

import pytest
from pika.spec import Basic, Channel

from harness.client import Consumer, assert_reply, await_ready_count, drain, get, marked, publish


def test_closing_a_channel_returns_exactly_the_gaps_between_its_acks(connection, channel, queue):
    publish(channel, queue, "abcdef")
    worker = connection.channel()
    messages = Consumer(worker, queue).take(6)
    for index in (4, 0, 2):
        worker.basic_ack(messages[index].tag)
    worker.close()
    await_ready_count(channel, queue, 3)
    assert marked(drain(channel, queue)) == ["b*", "d*", "f*"]


def test_a_multiple_ack_spans_queues_and_skips_what_is_settled(connection, channel, new_queue):
    classic, quorum, worker = new_queue("classic"), new_queue("quorum"), connection.channel()
    publish(channel, classic, "ace")
    publish(channel, quorum, "bdf")
    tags = [get(worker, queue).tag for queue in [classic, quorum] * 3]
    worker.basic_ack(tags[1])
    worker.basic_ack(tags[3], multiple=True)
    worker.close()
    for queue, left in [(classic, "e*"), (quorum, "f*")]:
        await_ready_count(channel, queue, 1)
        assert marked(drain(channel, queue)) == [left]


def test_messages_requeued_in_any_order_regain_their_places(channel, new_queue):
    queue = new_queue("classic")
    publish(channel, queue, "abcd")
    a, b, c = (get(channel, queue) for _ in range(3))
    for message in (c, a, b):
        channel.basic_reject(message.tag)
    assert marked(drain(channel, queue)) == ["a*", "b*", "c*", "d"]


def test_a_nack_drops_or_requeues_a_range(channel, queue):
    publish(channel, queue, "abcde")
    tags = [get(channel, queue).tag for _ in range(4)]
    channel.basic_nack(tags[1], multiple=True, requeue=False)
    channel.basic_nack(0, multiple=True, requeue=True)
    assert marked(drain(channel, queue)) == ["c*", "d*", "e"]


def test_a_rejected_message_returns_to_the_same_consumer_until_it_is_dropped(channel, queue):
    publish(channel, queue, "ab")
    channel.basic_qos(prefetch_count=1)
    consumer, seen = Consumer(channel, queue), []
    for requeue in (True, True, False, False):
        seen += consumer.take(1)
        channel.basic_reject(seen[-1].tag, requeue=requeue)
    assert marked(seen) == ["a", "a*", "a*", "b"]


def test_recover_returns_this_channels_gets_and_no_others(connection, channel, queue):
    publish(channel, queue, "abc")
    get(connection.channel(), queue)
    get(channel, queue)
    channel.basic_recover(requeue=True)
    assert marked(drain(channel, queue)) == ["b*", "c"]


def test_redelivery_from_one_queue_does_not_mark_the_copy_in_another(channel, new_exchange, new_queue):
    exchange, first, second = new_exchange("fanout"), new_queue(), new_queue()
    for queue in (first, second):
        channel.queue_bind(queue, exchange)
    publish(channel, "", "a", exchange)
    channel.basic_reject(get(channel, first).tag)
    assert marked(drain(channel, first) + drain(channel, second)) == ["a*", "a"]


@pytest.mark.parametrize(
    ("methods", "tag"),
    [
        ([Basic.Ack(0)], 0),
        ([Basic.Ack(3, multiple=True)], 3),
        ([Basic.Ack(2), Basic.Ack(2, multiple=True)], 2),
        ([Basic.Reject(1), Basic.Nack(1)], 1),
        ([Basic.Reject(2**64 - 1)], 2**64 - 1),
    ],
    ids=["zero alone", "range past the end", "range up to a settled tag", "already rejected", "largest"],
)
def test_settling_a_tag_that_is_not_outstanding_closes_the_channel(wire, channel, new_queue, methods, tag):
    queue = new_queue()
    publish(channel, queue, "ab")
    for _ in range(2):
        wire.call(Basic.Get(queue=queue), Basic.GetOk)
        wire.content()
    wire.send(*methods)
    close = wire.expect(Channel.Close)
    assert_reply(close, 406, f"PRECONDITION_FAILED - unknown delivery tag {tag}")
    assert close.class_id << 16 | close.method_id == methods[-1].INDEX
