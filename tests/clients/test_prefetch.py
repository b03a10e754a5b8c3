"""Prefetch, per consumer and per channel ("global").

That a limit holds is read from the queue: what was not delivered is still ready.
"""

import pytest

from harness.client import Consumer, bodies, get, marked, numbered, publish, pump, ready_count
from harness.wire import fill

BACKLOG = 20


@pytest.fixture
def backlog(url, new_queue):
    def make(queue_type="classic"):
        queue = new_queue(queue_type)
        fill(url, queue, numbered(BACKLOG))
        return queue

    return make


def taken(channel, *queues):
    """How many messages have left these backlogs."""
    return sum(BACKLOG - ready_count(channel, queue) for queue in queues)


def take_from_any(consumers, count):
    """Returns (consumer, message) pairs in the order of delivery."""
    connection = consumers[0].channel.connection
    pump(connection, lambda: sum(len(c.waiting) for c in consumers) >= count, f"{count} deliveries")
    pairs = [(consumer, message) for consumer in consumers for message in consumer.take(len(consumer.waiting))]
    assert len(pairs) == count
    return sorted(pairs, key=lambda pair: pair[1].tag)


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_every_way_of_settling_frees_as_many_slots_as_it_settles(channel, backlog, queue_type):
    queue = backlog(queue_type)
    channel.basic_qos(prefetch_count=4)
    consumer = Consumer(channel, queue)
    held = consumer.take(4)
    assert taken(channel, queue) == 4
    channel.basic_ack(held[3].tag)
    assert bodies(consumer.take(1)) == ["4"]
    channel.basic_nack(held[1].tag, multiple=True, requeue=False)
    assert bodies(consumer.take(2)) == ["5", "6"]
    channel.basic_reject(held[2].tag)
    assert marked(consumer.take(1)) == ["2*"]
    assert taken(channel, queue) == 7


def test_each_consumer_keeps_the_limit_it_subscribed_with(channel, backlog):
    queues, consumers = [], []
    for limit in (1, 3, 0):
        queues.append(backlog())
        channel.basic_qos(prefetch_count=limit)
        consumers.append(Consumer(channel, queues[-1]))
    take_from_any(consumers, 1 + 3 + BACKLOG)
    assert [taken(channel, queue) for queue in queues] == [1, 3, BACKLOG]


@pytest.mark.parametrize("is_global", [False, True], ids=["per consumer", "global"])
def test_gets_neither_obey_the_limit_nor_free_a_slot(channel, backlog, is_global):
    queue = backlog()
    channel.basic_qos(prefetch_count=1, global_qos=is_global)
    Consumer(channel, queue).take(1)
    channel.basic_ack(get(channel, queue).tag)
    assert taken(channel, queue) == 2


def test_raising_the_global_limit_delivers_at_once(channel, backlog):
    queue = backlog()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    consumer = Consumer(channel, queue)
    consumer.take(2)
    for limit, more in [(3, 1), (7, 4), (0, BACKLOG - 7)]:
        channel.basic_qos(prefetch_count=limit, global_qos=True)
        consumer.take(more)
        assert taken(channel, queue) == (limit or BACKLOG)


def test_lowering_the_global_limit_pauses_until_enough_is_acknowledged(channel, backlog):
    queue = backlog()
    channel.basic_qos(prefetch_count=5, global_qos=True)
    consumer = Consumer(channel, queue)
    held = consumer.take(5)
    channel.basic_qos(prefetch_count=2, global_qos=True)
    channel.basic_ack(held[2].tag, multiple=True)
    assert taken(channel, queue) == 5
    channel.basic_ack(held[3].tag)
    assert bodies(consumer.take(1)) == ["5"]
    assert taken(channel, queue) == 6


def test_a_first_global_limit_binds_existing_consumers_and_counts_what_they_hold(channel, new_queue):
    queue = new_queue()
    consumer = Consumer(channel, queue)
    publish(channel, queue, "ab")
    consumer.take(2)
    channel.basic_qos(prefetch_count=3, global_qos=True)
    publish(channel, queue, "cdef")
    assert bodies(consumer.take(1)) == ["c"]
    assert ready_count(channel, queue) == 3


def test_both_limits_apply_when_the_global_one_is_set_last(channel, backlog):
    first, second = backlog(), backlog()
    channel.basic_qos(prefetch_count=3)
    channel.basic_qos(prefetch_count=5, global_qos=True)
    Consumer(channel, first).take(3)
    Consumer(channel, second).take(2)
    assert (taken(channel, first), taken(channel, second)) == (3, 2)


def test_setting_a_per_consumer_limit_lifts_the_global_one(channel, backlog):
    queue = backlog()
    channel.basic_qos(prefetch_count=1, global_qos=True)
    channel.basic_qos(prefetch_count=3)
    Consumer(channel, queue).take(3)
    assert taken(channel, queue) == 3


def test_a_cancelled_consumers_deliveries_still_count_against_the_global_limit(channel, backlog):
    first, second = backlog(), backlog()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    cancelled = Consumer(channel, first)
    held = cancelled.take(2)
    cancelled.cancel()
    successor = Consumer(channel, second)
    assert taken(channel, second) == 0
    channel.basic_ack(held[0].tag)
    successor.take(1)
    assert taken(channel, second) == 1


def test_deliveries_that_need_no_ack_use_no_global_slots(channel, backlog):
    channel.basic_qos(prefetch_count=1, global_qos=True)
    Consumer(channel, backlog(), auto_ack=True).take(BACKLOG)
    Consumer(channel, backlog()).take(1)


def test_consumers_of_empty_queues_hold_no_global_slots(channel, new_queue, backlog):
    channel.basic_qos(prefetch_count=3, global_qos=True)
    for _ in range(4):
        Consumer(channel, new_queue())
    Consumer(channel, backlog()).take(3)


def test_a_queue_held_up_by_one_channels_global_limit_serves_another_channel(connection, channel, backlog):
    queue = backlog()
    channel.basic_qos(prefetch_count=1, global_qos=True)
    Consumer(channel, backlog()).take(1)
    Consumer(channel, queue)
    assert marked(Consumer(connection.channel(), queue).take(BACKLOG)) == numbered(BACKLOG)


def test_consumers_on_several_queues_share_the_global_limit_and_none_starves(url, channel, new_queue):
    queues, length = [new_queue() for _ in range(3)], 300
    for queue in queues:
        fill(url, queue, numbered(length))
    channel.basic_qos(prefetch_count=2, global_qos=True)
    consumers = [Consumer(channel, queue) for queue in queues * 2]
    held, served = take_from_any(consumers, 2), set()
    # Too few turns for any queue to run dry, which would give the others their chance anyway.
    for _ in range(length - 3):
        consumer, message = held.pop(0)
        served.add(consumer)
        if len(served) == len(consumers):
            break
        channel.basic_ack(message.tag)
        held += take_from_any(consumers, 1)
    assert len(served) == len(consumers)
