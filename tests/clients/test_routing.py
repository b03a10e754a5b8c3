"""Which queues a message reaches."""

import itertools

import pytest
from pika.data import LongLong

from harness.client import bodies, declare, drain, publish


def topic_matches(pattern, key):
    """The specification's rule, on lists of words."""
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(topic_matches(pattern[1:], key[skipped:]) for skipped in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and topic_matches(pattern[1:], key[1:])


def words(key):
    return key.split(".") if key else []


def dotted(alphabet, max_words):
    sequences = (itertools.product(alphabet, repeat=length) for length in range(1, max_words + 1))
    return [".".join(sequence) for sequence in itertools.chain(*sequences)]


def test_a_direct_exchange_feeds_every_queue_with_the_key(channel, new_exchange, new_queue):
    exchange, first, second = new_exchange("direct"), new_queue(), new_queue("quorum")
    for queue, key in [(first, "red"), (first, "blue"), (second, "red")]:
        channel.queue_bind(queue, exchange, key)
    for key in ["red", "Red", "blue", ""]:
        publish(channel, key, [key], exchange)
    assert bodies(drain(channel, first)) == ["red", "blue"]
    assert bodies(drain(channel, second)) == ["red"]


def test_a_fanout_queue_stays_bound_until_its_last_key_goes(channel, new_exchange, new_queue):
    exchange, queue = new_exchange("fanout"), new_queue()
    for key in "ab":
        channel.queue_bind(queue, exchange, key)
    publish(channel, "", ["two bindings"], exchange)
    for key, state in [("a", "one binding"), ("b", "none")]:
        channel.queue_unbind(queue, exchange, key)
        publish(channel, "", [state], exchange)
    assert bodies(drain(channel, queue)) == ["two bindings", "one binding"]


def test_topic_patterns_match_as_the_specification_says(connection, new_exchange, name):
    exchange, channel = new_exchange("topic"), connection.channel()
    patterns = ["", "a.", ".", "a*", "#.a.#", "#.*.#", "*.#.*", "a.#.a", *dotted(["a", "*", "#"], 2)]
    keys = ["a*", "*", "#", "a.b.a.a", *dotted(["a", "b", ""], 3)]
    queues = {pattern: declare(channel, name()) for pattern in patterns}
    for pattern, queue in queues.items():
        channel.queue_bind(queue, exchange, pattern)
    for key in keys:
        publish(channel, key, [key], exchange)
    routed = {pattern: bodies(drain(channel, queue)) for pattern, queue in queues.items()}
    assert routed == {p: [key for key in keys if topic_matches(words(p), words(key))] for p in patterns}


def test_a_topic_key_may_have_as_many_words_as_fit(channel, new_exchange, new_queue):
    exchange, queue = new_exchange("topic"), new_queue()
    channel.queue_bind(queue, exchange, "*." * 126 + "1.#")
    for word in "01":
        publish(channel, "0." * 126 + word + ".z", [word], exchange)
    assert bodies(drain(channel, queue)) == ["1"]


def test_unbinding_a_topic_pattern_spares_those_that_share_its_prefix(channel, new_exchange, new_queue):
    exchange, queue, keys = new_exchange("topic"), new_queue(), ["a", "a.b", "a.b.c"]
    for key in keys:
        channel.queue_bind(queue, exchange, key)
    channel.queue_unbind(queue, exchange, "a.b")
    for key in keys:
        publish(channel, key, [key], exchange)
    assert bodies(drain(channel, queue)) == ["a", "a.b.c"]


@pytest.mark.parametrize(
    ("binding", "headers", "matches"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1, "c": 3}, True),
        ({"a": 1, "b": 2}, {"a": 1}, False),
        ({"x-match": "any", "a": 1, "b": 2}, {"a": 0, "b": 2}, True),
        ({"x-match": "any", "a": 1}, None, False),
        ({"x-match": "all", "x-kind": 1}, None, True),
        ({"x-match": "any", "x-kind": 1}, {"x-kind": 1}, False),
        ({"x-match": "all-with-x", "x-kind": 1}, {"x-kind": 2}, False),
        ({"x-match": "any-with-x", "x-kind": 1}, {"x-kind": 1}, True),
        ({"present": None}, {"present": "anything"}, True),
        ({"present": None}, {"other": 1}, False),
        ({"width": 7}, {"width": LongLong(7)}, True),
        ({"number": 7}, {"number": "7"}, False),
        ({"text": "seven"}, {"text": b"seven"}, True),
    ],
    ids=str,
)
def test_headers_are_matched_by_value(channel, new_exchange, new_queue, binding, headers, matches):
    exchange, queue = new_exchange("headers"), new_queue()
    channel.queue_bind(queue, exchange, "ignored", binding)
    publish(channel, "also ignored", ["message"], exchange, headers=headers)
    assert len(drain(channel, queue)) == matches


def test_the_order_of_a_bindings_arguments_does_not_matter(channel, new_exchange, new_queue):
    exchange, queue = new_exchange("headers"), new_queue()
    channel.queue_bind(queue, exchange, "", {"a": 1, "b": 2})
    channel.queue_unbind(queue, exchange, "", {"b": 2, "a": 1})
    publish(channel, "", ["message"], exchange, headers={"a": 1, "b": 2})
    assert drain(channel, queue) == []


def test_each_exchange_on_the_way_applies_its_own_rule(channel, new_exchange, new_queue):
    front, back, queue = new_exchange("topic"), new_exchange("headers", internal=True), new_queue()
    channel.exchange_bind(back, front, "order.*")
    channel.exchange_bind(front, back)  # a cycle
    channel.queue_bind(queue, back, arguments={"paid": True})
    for key, paid in [("order.1", True), ("order.2", False), ("refund.3", True)]:
        publish(channel, key, [key], front, headers={"paid": paid})
    channel.exchange_unbind(back, front, "order.*")
    publish(channel, "order.4", ["order.4"], front, headers={"paid": True})
    assert [(message.exchange, message.routing_key) for message in drain(channel, queue)] == [(front, "order.1")]


def test_a_route_in_use_follows_changes_made_on_another_channel(connection, channel, new_exchange, queue):
    exchange, other = new_exchange(), connection.channel()
    publish(channel, "key", ["before"], exchange)
    other.queue_bind(queue, exchange, "key")
    publish(channel, "key", ["bound"], exchange)
    other.exchange_delete(exchange)
    other.exchange_declare(exchange)
    publish(channel, "key", ["after"], exchange)
    assert bodies(drain(channel, queue)) == ["bound"]
