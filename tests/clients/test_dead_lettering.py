"""Where messages go that a queue gives up on, and what they say of their past."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from harness.client import (
    Consumer,
    await_ready_count,
    bodies,
    connected,
    dead_letters_to,
    declare,
    eventually,
    get,
    offer,
    publish,
    ready_count,
    subscribe,
    x_arguments,
)


def discard(channel, queue, messages):
    for body in messages:
        publish(channel, queue, [body])
        channel.basic_reject(get(channel, queue).tag, requeue=False)


def test_a_dead_letter_names_its_first_and_its_last_death(connection, channel, new_queue, queue_type, target):
    second = new_queue(queue_type, message_ttl=1, **dead_letters_to(target))
    first = new_queue(queue_type, **dead_letters_to(second))
    channel.queue_bind(first, "amq.direct", first)
    publish(channel, first, "a", "amq.direct")
    channel.basic_reject(get(channel, first).tag, requeue=False)
    [dead] = subscribe(connection, target).take(1)
    assert (dead.redelivered, dead.exchange, dead.routing_key) == (False, "", target)
    assert dead.deaths == [(second, "expired", 1), (first, "rejected", 1)]
    for which, expected in [("first", [first, "rejected", "amq.direct"]), ("last", [second, "expired", ""])]:
        assert [dead.headers[f"x-{which}-death-{part}"] for part in ("queue", "reason", "exchange")] == expected
    for death, key in zip(dead.headers["x-death"], [second, first], strict=True):
        assert death["routing-keys"] == [key]
        assert abs(death["time"].replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=5)


def test_a_body_of_several_frames_is_dead_lettered_whole(connection, channel, new_queue, queue_type, target):
    body = "0123456789" * 40_000
    discard(channel, new_queue(queue_type, **dead_letters_to(target)), [body])
    assert bodies(subscribe(connection, target).take(1)) == [body]


def test_an_unrouted_dead_letter_takes_the_alternate_exchange(
    connection, channel, new_queue, new_exchange, queue_type, target
):
    fallback = new_exchange("fanout")
    channel.queue_bind(target, fallback)
    exchange = new_exchange(arguments={"alternate-exchange": fallback})
    discard(channel, new_queue(queue_type, dead_letter_exchange=exchange), "a")
    assert bodies(subscribe(connection, target).take(1)) == ["a"]


def test_a_headers_exchange_can_sort_dead_letters_by_reason(connection, channel, new_queue, new_exchange, target):
    exchange = new_exchange("headers")
    channel.queue_bind(target, exchange, arguments={"x-match": "all-with-x", "x-first-death-reason": "expired"})
    queue = new_queue(dead_letter_exchange=exchange)
    discard(channel, queue, ["rejected"])
    publish(channel, queue, ["expired"], expiration="1")
    assert bodies(subscribe(connection, target).take(1)) == ["expired"]


@pytest.mark.parametrize("forged", ["text", [1, "two"], [{"count": "many"}]], ids=str)
def test_a_malformed_history_does_not_stop_a_dead_letter(connection, channel, new_queue, target, forged):
    queue = new_queue(message_ttl=1, **dead_letters_to(target))
    publish(channel, queue, "a", headers={"x-death": forged})
    [dead] = subscribe(connection, target).take(1)
    assert dead.headers["x-death"][0]["queue"] == queue


def test_two_full_queues_do_not_pass_a_message_back_and_forth(
    connection, channel, new_queue, new_exchange, queue_type, target
):
    exchange = new_exchange("topic")
    channel.queue_bind(target, exchange, "#")
    for own, other in [("ping", "pong"), ("pong", "ping")]:
        queue = new_queue(queue_type, max_length=0, dead_letter_exchange=exchange, dead_letter_routing_key=other)
        channel.queue_bind(queue, exchange, own)
    watcher = subscribe(connection, target)
    publish(channel, "ping", "a", exchange)
    assert sorted(len(message.deaths) for message in watcher.take(3)) == [0, 1, 2]
    assert watcher.is_idle()


def test_at_least_once_covers_expiry_and_frees_the_room_afterwards(connection, channel, new_queue, target):
    queue = new_queue("quorum", message_ttl=1, max_length=1, **dead_letters_to(target, at_least_once=True))
    watcher = subscribe(connection, target)
    for body in "abcd":
        eventually(lambda body=body: offer(channel, queue, body), "room in the queue")
        assert [(dead.body, dead.deaths) for dead in watcher.take(1)] == [(body, [(queue, "expired", 1)])]


@pytest.mark.leveret_only  # RabbitMQ tries again only after minutes
def test_at_least_once_waits_for_room_in_a_full_target(connection, channel, new_queue, queue_type):
    full = new_queue(queue_type, max_length=1, overflow="reject-publish")
    publish(channel, full, ["blocker"])
    queue = new_queue("quorum", **dead_letters_to(full, at_least_once=True))
    discard(channel, queue, "ab")
    time.sleep(0.1)
    assert (ready_count(channel, queue), ready_count(channel, full)) == (0, 1)
    assert sorted(bodies(subscribe(connection, full).take(3))) == ["a", "b", "blocker"]


@pytest.mark.leveret_only  # as above
def test_at_least_once_waits_for_a_queue_or_an_exchange_that_is_missing(connection, channel, new_queue, name):
    late_queue, late_exchange = name(), name()
    features = dead_letters_to(late_queue, at_least_once=True)
    discard(channel, new_queue("quorum", **features), ["no queue"])
    discard(channel, new_queue("quorum", **features | {"dead_letter_exchange": late_exchange}), ["no exchange"])
    time.sleep(0.1)
    channel.exchange_declare(late_exchange, "fanout")
    channel.queue_bind(declare(channel, late_queue), late_exchange)
    dead = subscribe(connection, late_queue).take(2)
    assert sorted(bodies(dead)) == ["no exchange", "no queue"]
    assert [count for message in dead for _, _, count in message.deaths] == [1, 1]


@pytest.mark.parametrize("ending", ["delete", "auto_delete", "exclusive"])
def test_dead_letters_leave_before_their_queue_goes(url, channel, name, target, ending):
    queue, count = name(), 60
    with connected(url) as connection:
        own, options = connection.channel(), {} if ending == "delete" else {ending: True}
        own.queue_declare(queue, durable=True, arguments=x_arguments(**dead_letters_to(target)), **options)
        publish(own, queue, ["x" * 200_000] * count)
        consumer = Consumer(own, queue)
        own.basic_nack(consumer.take(count)[-1].tag, multiple=True, requeue=False)
        if ending == "delete":
            own.queue_delete(queue)
    await_ready_count(channel, target, count)
