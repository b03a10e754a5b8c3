"""Messages that outlive their TTL, and queues that nobody uses."""

import time

import pytest

from harness.client import (
    HOUR_MS,
    await_ready_count,
    bodies,
    closes_channel,
    dead_letters_to,
    declare,
    drain,
    eventually,
    exists,
    get,
    is_routable,
    marked,
    now_ms,
    numbered,
    offer,
    publish,
    ready_count,
    stream_reader,
    subscribe,
)
from harness.wire import fill


def test_a_backlog_expires_in_order_and_none_of_it_early(url, connection, new_queue, queue_type, target):
    queue, watcher = new_queue(queue_type, message_ttl=100, **dead_letters_to(target)), subscribe(connection, target)
    began = now_ms()
    fill(url, queue, numbered(500))
    dead = watcher.take(500)
    assert bodies(dead) == numbered(500)
    assert dead[0].received_ms >= began + 100
    assert dead[-1].deaths == [(queue, "expired", 1)]


def test_a_queue_that_has_emptied_expires_its_next_message_too(connection, channel, new_queue, queue_type, target):
    queue, watcher = new_queue(queue_type, **dead_letters_to(target)), subscribe(connection, target)
    publish(channel, queue, ["purged"], expiration=str(HOUR_MS))
    channel.queue_purge(queue)
    for body in "ab":
        publish(channel, queue, [body], expiration="20")
        assert bodies(watcher.take(1)) == [body]


def test_a_message_expires_once_the_one_ahead_is_taken(connection, channel, new_queue, queue_type, target):
    queue = new_queue(queue_type, **dead_letters_to(target))
    for body, expiration in [("ahead", None), ("brief", "20"), ("behind", None)]:
        publish(channel, queue, [body], expiration=expiration)
    time.sleep(0.05)
    assert bodies(drain(channel, queue)) == ["ahead", "behind"]
    assert bodies(subscribe(connection, target).take(1)) == ["brief"]


def test_a_held_message_that_is_acknowledged_late_is_no_dead_letter(connection, channel, new_queue, queue_type, target):
    queue = new_queue(queue_type, message_ttl=100, **dead_letters_to(target))
    holder, watcher = subscribe(connection, queue, prefetch=1), subscribe(connection, target)
    publish(channel, queue, ["held", "waiting"])
    assert bodies(watcher.take(1)) == ["waiting"]
    holder.channel.basic_ack(holder.take(1)[0].tag)
    assert watcher.is_idle()


def test_a_message_requeued_within_its_ttl_comes_back(channel, new_queue, queue_type):
    queue = new_queue(queue_type, message_ttl=2**32 + 1)
    publish(channel, queue, "a")
    channel.basic_reject(get(channel, queue).tag)
    await_ready_count(channel, queue, 1)
    assert marked(drain(channel, queue)) == ["a*"]


def test_expiry_makes_room_under_a_length_limit(channel, new_queue, queue_type):
    queue = new_queue(queue_type, max_length=1, overflow="reject-publish")
    offer(channel, queue, "abc", expiration="50")
    eventually(lambda: offer(channel, queue, "d"), "room in the queue")
    assert bodies(drain(channel, queue))[-1] == "d"


def test_a_stream_ignores_expiration(connection, channel, new_queue):
    stream = new_queue("stream")
    publish(channel, stream, "a", expiration="0")
    assert bodies(stream_reader(connection, stream, "first").take(1)) == ["a"]


@pytest.mark.parametrize("expiration", ["", "1e3", "10 ", "-5", "9" * 30])
def test_a_bad_expiration_is_refused(connection, channel, target, expiration):
    with closes_channel(406, "invalid expiration"):
        publish(channel, target, "a", expiration=expiration)
    assert ready_count(connection.channel(), target) == 0


def test_an_expired_queue_takes_its_messages_and_bindings_with_it(connection, channel, new_queue, queue_type):
    queue = new_queue(queue_type, expires=300)
    keeper = subscribe(connection, queue)
    channel.queue_bind(queue, "amq.direct", queue)
    keeper.cancel()
    eventually(lambda: not is_routable(channel, queue, "amq.direct"), "the queue to expire")
    eventually(lambda: not exists(connection, queue=queue), "the queue to go")
    declare(channel, queue, queue_type)
    assert not is_routable(channel, queue, "amq.direct")
    assert ready_count(channel, queue) == 0


def test_a_deleted_queues_lease_does_not_end_its_namesake(channel, new_queue, queue_type):
    queue = new_queue(queue_type, expires=150)
    channel.queue_delete(queue)
    declare(channel, queue, queue_type)
    time.sleep(0.25)
    assert is_routable(channel, queue)
