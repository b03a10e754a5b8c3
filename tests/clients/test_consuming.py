"""Consume, get and cancel, and how consumers share a queue."""

import pytest
from pika.spec import Basic

from harness.client import (
    QUEUE_TYPES,
    Consumer,
    await_ready_count,
    bodies,
    closes_channel,
    drain,
    get,
    marked,
    numbered,
    publish,
)
from harness.wire import fill


def test_a_consumer_gets_the_backlog_and_then_what_follows(url, channel, queue):
    fill(url, queue, numbered(500))
    consumer = Consumer(channel, queue, auto_ack=True)
    fill(url, queue, numbered(500, start=500))
    messages = consumer.take(1000)
    assert marked(messages) == numbered(1000)
    assert [message.tag for message in messages] == list(range(1, 1001))


def test_get_counts_down_and_an_empty_get_uses_no_tag(channel, queue):
    assert channel.basic_get(queue) == (None, None, None)
    publish(channel, queue, "ab")
    replies = [channel.basic_get(queue)[0] for _ in range(2)]
    assert [(reply.delivery_tag, reply.message_count) for reply in replies] == [(1, 1), (2, 0)]


def test_consumers_take_turns_and_close_ranks_when_one_leaves(connection, channel, queue):
    consumers = [Consumer(connection.channel(), queue) for _ in range(3)]
    publish(channel, queue, numbered(6))
    assert sorted(bodies(consumer.take(2)) for consumer in consumers) == [["0", "3"], ["1", "4"], ["2", "5"]]
    consumers.pop(1).cancel()
    publish(channel, queue, "abcd")
    assert sorted(bodies(consumer.take(2)) for consumer in consumers) == [["a", "c"], ["b", "d"]]


def test_a_full_consumer_is_passed_over(connection, channel, queue):
    channel.basic_qos(prefetch_count=1)
    slow = Consumer(channel, queue)
    publish(channel, queue, "a")
    assert bodies(slow.take(1)) == ["a"]
    free = Consumer(connection.channel(), queue)
    publish(channel, queue, "bcd")
    assert bodies(free.take(3)) == ["b", "c", "d"]


def test_deliveries_can_be_settled_after_a_cancel(channel, queue):
    publish(channel, queue, "ab")
    consumer = Consumer(channel, queue)
    a, b = consumer.take(2)
    consumer.cancel()
    channel.basic_ack(a.tag)
    channel.basic_reject(b.tag)
    await_ready_count(channel, queue, 1)
    assert marked(drain(channel, queue)) == ["b*"]


def test_no_delivery_follows_cancel_ok_and_none_is_lost_to_it(url, wire, channel, queue):
    fill(url, queue, numbered(300))
    wire.call(Basic.Consume(queue=queue, consumer_tag="brief", no_ack=True), Basic.ConsumeOk)
    wire.send(Basic.Cancel("brief"))
    delivered = []
    while isinstance(method := wire.next_method(), Basic.Deliver):
        delivered.append(wire.content().body.decode())
    assert isinstance(method, Basic.CancelOk)
    wire.call(Basic.Qos(), Basic.QosOk)
    assert delivered + bodies(drain(channel, queue)) == numbered(300)


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_deleting_a_queue_cancels_its_consumer_and_frees_the_tag(wire, channel, new_queue, queue_type):
    doomed = new_queue(queue_type)
    wire.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
    wire.call(Basic.Consume(queue=doomed, consumer_tag="worker"), Basic.ConsumeOk)
    channel.queue_delete(doomed)
    cancel = wire.expect(Basic.Cancel)
    assert (cancel.consumer_tag, cancel.nowait) == ("worker", True)
    wire.call(Basic.Consume(queue=new_queue(), consumer_tag="worker"), Basic.ConsumeOk)


def test_consumer_tags_belong_to_their_channel(connection, channel, queue):
    leaving, staying = (Consumer(connection.channel(), queue, consumer_tag="worker") for _ in range(2))
    leaving.cancel()
    publish(channel, queue, "ab")
    assert bodies(staying.take(2)) == ["a", "b"]


def test_an_exclusive_consumer_keeps_out_other_consumers_but_not_gets(connection, channel, new_queue):
    queue = new_queue()
    publish(channel, queue, "abc")
    channel.basic_qos(prefetch_count=1)
    owner = Consumer(channel, queue, exclusive=True)
    owner.take(1)
    with closes_channel(403, f"ACCESS_REFUSED - queue '{queue}' in vhost '/' in exclusive use"):
        Consumer(connection.channel(), queue)
    assert get(channel, queue).body == "b"
    owner.cancel()
    assert bodies(Consumer(connection.channel(), queue).take(1)) == ["c"]
