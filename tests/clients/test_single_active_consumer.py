"""One consumer at a time, while the others stand by."""

import pytest
from pika.spec import Basic

from harness.client import bodies, eventually, exists, marked, offer, publish, pump, subscribe


@pytest.fixture
def queue(new_queue, queue_type):
    return new_queue(queue_type, single_active_consumer=True)


def test_a_standby_takes_over_from_a_dropped_connection(connection, channel, wire, queue):
    wire.call(Basic.Consume(queue=queue), Basic.ConsumeOk)
    publish(channel, queue, "a")
    wire.expect(Basic.Deliver)
    standby = subscribe(connection, queue)
    wire.drop()
    assert marked(standby.take(1)) == ["a*"]


def test_a_requeued_message_stays_with_the_active_consumer(connection, channel, queue):
    active, standby = subscribe(connection, queue), subscribe(connection, queue)
    publish(channel, queue, "a")
    active.channel.basic_reject(active.take(1)[0].tag)
    assert marked(active.take(1)) == ["a*"]
    assert standby.is_idle()


def test_a_consumer_that_returns_waits_behind_its_successor(connection, channel, queue):
    first, second = subscribe(connection, queue), subscribe(connection, queue)
    first.cancel()
    returned = subscribe(connection, queue)
    publish(channel, queue, "ab")
    assert bodies(second.take(2)) == ["a", "b"]
    assert returned.is_idle()


def test_a_backlog_waits_for_the_next_consumer_after_the_last_has_left(connection, channel, queue):
    subscribe(connection, queue).cancel()
    publish(channel, queue, "ab")
    assert marked(subscribe(connection, queue).take(2)) == ["a", "b"]


def test_standbys_are_told_of_a_deletion(connection, channel, queue):
    consumers, cancels = [subscribe(connection, queue) for _ in range(3)], []
    for consumer in consumers:
        consumer.channel.add_on_cancel_callback(cancels.append)
    channel.queue_delete(queue)
    pump(connection, lambda: len(cancels) == 3, "basic.cancel for each")


def test_a_standby_keeps_an_auto_delete_queue(connection, channel, name):
    queue = name()
    channel.queue_declare(queue, durable=True, auto_delete=True, arguments={"x-single-active-consumer": True})
    active, standby = subscribe(connection, queue), subscribe(connection, queue)
    active.cancel()
    publish(channel, queue, "a")
    assert bodies(standby.take(1)) == ["a"]
    standby.cancel()
    eventually(lambda: not exists(connection, queue=queue), "the queue to go")


def test_the_highest_standby_inherits_a_quorum_queue(connection, channel, new_queue):
    queue = new_queue("quorum", single_active_consumer=True)
    active, _, heir = (subscribe(connection, queue, priority=priority) for priority in (9, 1, 5))
    active.cancel()
    publish(channel, queue, "a")
    assert bodies(heir.take(1)) == ["a"]


def test_priority_does_not_unseat_a_classic_queues_consumer(connection, channel, new_queue):
    queue = new_queue("classic", single_active_consumer=True)
    active = subscribe(connection, queue)
    subscribe(connection, queue, priority=9)
    publish(channel, queue, "a")
    assert bodies(active.take(1)) == ["a"]


@pytest.mark.leveret_only
def test_a_consumer_that_waits_to_take_over_makes_no_room_in_a_full_queue(connection, channel, new_queue):
    queue = new_queue("quorum", single_active_consumer=True, max_length=2, overflow="reject-publish")
    publish(channel, queue, "a")
    subscribe(connection, queue).take(1)
    subscribe(connection, queue, priority=5)
    assert offer(channel, queue, "bcde") == ["b", "c"]
