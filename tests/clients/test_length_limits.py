"""`x-max-length`, `x-max-length-bytes` and what `x-overflow` does at them."""

import pytest

from harness.client import (
    await_ready_count,
    bodies,
    dead_letters_to,
    drain,
    get,
    numbered,
    offer,
    publish,
    subscribe,
)
from harness.wire import fill

# RabbitMQ's quorum queues overshoot before they refuse, and lack reject-publish-dlx.
EXACT_TYPES = ["classic", pytest.param("quorum", marks=pytest.mark.leveret_only)]


def test_a_burst_leaves_the_newest_and_dead_letters_the_rest_in_order(
    url, connection, channel, new_queue, queue_type, target
):
    queue = new_queue(queue_type, max_length=10, **dead_letters_to(target))
    fill(url, queue, numbered(300))
    assert bodies(drain(channel, queue)) == numbered(10, 290)
    dead = subscribe(connection, target).take(290)
    assert bodies(dead) == numbered(290)
    assert dead[0].deaths == [(queue, "maxlen", 1)]


def test_one_large_message_displaces_as_many_small_ones_as_it_needs(channel, new_queue, queue_type):
    queue = new_queue(queue_type, max_length_bytes=6)
    publish(channel, queue, [*"abcdef", "long"])
    assert bodies(drain(channel, queue)) == ["e", "f", "long"]


def test_empty_bodies_always_fit_a_byte_limit(channel, new_queue, queue_type):
    queue = new_queue(queue_type, max_length_bytes=0)
    publish(channel, queue, [""] * 3)
    assert len(drain(channel, queue)) == 3


def test_a_message_requeued_into_a_full_classic_queue_is_the_head_that_drops(connection, channel, new_queue, target):
    queue = new_queue(max_length=2, **dead_letters_to(target))
    publish(channel, queue, "a")
    held = get(channel, queue)
    publish(channel, queue, "bc")
    channel.basic_reject(held.tag)
    assert bodies(subscribe(connection, target).take(1)) == ["a"]
    assert bodies(drain(channel, queue)) == ["b", "c"]


@pytest.mark.parametrize("queue_type", EXACT_TYPES)
@pytest.mark.parametrize("limit", ["max_length", "max_length_bytes"])
def test_reject_publish_holds_the_limit_exactly_and_a_purge_resets_it(channel, new_queue, queue_type, limit):
    queue = new_queue(queue_type, overflow="reject-publish", **{limit: 3})
    for _ in range(2):
        assert offer(channel, queue, "abcde") == list("abc")
        assert channel.queue_purge(queue).method.message_count == 3


@pytest.mark.parametrize("queue_type", EXACT_TYPES)
def test_a_small_message_fits_where_a_large_one_was_refused(channel, new_queue, queue_type):
    queue = new_queue(queue_type, max_length_bytes=5, overflow="reject-publish")
    assert offer(channel, queue, ["one", "three", "ab", "c"]) == ["one", "ab"]


@pytest.mark.parametrize("queue_type", EXACT_TYPES)
def test_reject_publish_never_drops_a_requeued_message(channel, new_queue, queue_type):
    queue = new_queue(queue_type, max_length=1, overflow="reject-publish")
    publish(channel, queue, "a")
    held = get(channel, queue)
    publish(channel, queue, "b")
    channel.basic_reject(held.tag)
    await_ready_count(channel, queue, 2)
    assert offer(channel, queue, "c") == []
    assert bodies(drain(channel, queue)) == ["a", "b"]


@pytest.mark.parametrize("queue_type", EXACT_TYPES)
def test_reject_publish_dlx_passes_on_each_refused_message(connection, channel, new_queue, queue_type, target):
    queue = new_queue(queue_type, max_length=2, overflow="reject-publish-dlx", **dead_letters_to(target))
    assert offer(channel, queue, "abcd") == ["a", "b"]
    dead = subscribe(connection, target).take(2)
    assert [(message.body, message.deaths) for message in dead] == [(body, [(queue, "maxlen", 1)]) for body in "cd"]
    assert bodies(drain(channel, queue)) == ["a", "b"]
