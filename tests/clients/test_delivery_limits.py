"""Quorum queues count how often a message has come back, and give up on it at a limit."""

import pytest
from pika.spec import Basic

from harness.client import await_ready_count, bodies, dead_letters_to, drain, get, publish, subscribe
from harness.wire import Wire


@pytest.mark.parametrize(
    "giving_back",
    [Basic.Reject(1, requeue=True), Basic.Nack(1, requeue=True), Basic.Recover(requeue=True), None],
    ids=["reject", "nack", "recover", "dropped socket"],
)
def test_every_way_of_giving_back_counts_towards_the_limit(url, connection, channel, new_queue, target, giving_back):
    queue = new_queue("quorum", delivery_limit=1, **dead_letters_to(target))
    publish(channel, queue, "a")
    with Wire.opened(url) as first:
        first.call(Basic.Get(queue=queue), Basic.GetOk)
        first.send(giving_back) if giving_back else first.drop()
        await_ready_count(channel, queue, 1)
    again = get(channel, queue)
    assert again.headers["x-delivery-count"] == 1
    channel.basic_reject(again.tag)
    assert subscribe(connection, target).take(1)[0].deaths == [(queue, "delivery_limit", 1)]


def test_each_message_has_its_own_count(connection, channel, new_queue, target):
    queue = new_queue("quorum", delivery_limit=1, **dead_letters_to(target))
    publish(channel, queue, "ab")
    consumer = subscribe(connection, queue)
    consumer.channel.basic_reject(consumer.take(2)[0].tag)
    consumer.channel.basic_nack(consumer.take(1)[0].tag, multiple=True)
    assert [(message.body, message.headers["x-delivery-count"]) for message in consumer.take(1)] == [("b", 1)]
    assert bodies(subscribe(connection, target).take(1)) == ["a"]


def test_the_count_starts_again_in_the_next_queue(connection, channel, new_queue, target):
    second = new_queue("quorum", delivery_limit=2, **dead_letters_to(target))
    first = new_queue("quorum", delivery_limit=2, **dead_letters_to(second, at_least_once=True))
    publish(channel, first, "a")
    for queue in (first, second):
        consumer = subscribe(connection, queue)
        for _ in range(3):
            consumer.channel.basic_reject(consumer.take(1)[0].tag)
    [dead] = subscribe(connection, target).take(1)
    assert dead.deaths == [(second, "delivery_limit", 1), (first, "delivery_limit", 1)]


def test_a_publisher_cannot_use_up_the_limit(channel, new_queue):
    queue = new_queue("quorum", delivery_limit=3)
    publish(channel, queue, "a", headers={"x-delivery-count": 99})
    channel.basic_reject(get(channel, queue).tag)
    await_ready_count(channel, queue, 1)
    assert drain(channel, queue)[0].headers["x-delivery-count"] == 1


def test_a_classic_queue_neither_counts_nor_gives_up(connection, channel, new_queue):
    queue = new_queue("classic")
    publish(channel, queue, "a")
    consumer = subscribe(connection, queue)
    for _ in range(30):
        [message] = consumer.take(1)
        assert "x-delivery-count" not in message.headers
        consumer.channel.basic_reject(message.tag)
