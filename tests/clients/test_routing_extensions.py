"""Alternate exchanges, CC and BCC, and the consistent-hash and local-random exchanges."""

import pytest

from harness.client import (
    bodies,
    closes_channel,
    drain,
    exists,
    is_routable,
    numbered,
    publish,
    stream_reader,
)


@pytest.fixture
def bound(channel, new_queue):
    def make(exchange, key=""):
        queue = new_queue()
        channel.queue_bind(queue, exchange, key)
        return queue

    return make


def spread(channel, exchange, queues, count=60):
    """Publishes under so many keys, and returns the queue that each reached."""
    for key in numbered(count):
        publish(channel, key, [key], exchange, delivery_mode=1)
    homes = [(key, queue) for queue in queues for key in bodies(drain(channel, queue))]
    assert sorted(key for key, _ in homes) == sorted(numbered(count))
    return dict(homes)


def test_the_alternate_exchange_takes_over_when_the_last_binding_goes(channel, new_exchange, bound):
    fallback = new_exchange("fanout")
    exchange = new_exchange(arguments={"alternate-exchange": fallback})
    usual, spare = bound(exchange, "key"), bound(fallback)
    publish(channel, "key", ["bound"], exchange)
    channel.queue_delete(usual)
    publish(channel, "key", ["unbound"], exchange)
    assert [(m.body, m.exchange, m.routing_key) for m in drain(channel, spare)] == [("unbound", exchange, "key")]
    channel.exchange_delete(fallback)
    assert not is_routable(channel, "key", exchange)


def test_an_exchange_behind_a_binding_uses_its_own_alternate(channel, new_exchange, bound):
    outer, fallback = new_exchange("fanout"), new_exchange("fanout", internal=True)
    channel.exchange_bind(new_exchange(arguments={"alternate-exchange": fallback}), outer)
    queues = [bound(outer), bound(fallback)]
    publish(channel, "", "a", outer)
    assert [bodies(drain(channel, queue)) for queue in queues] == [["a"], ["a"]]


def test_a_matching_cc_key_keeps_a_message_from_the_alternate(channel, new_exchange, bound):
    fallback = new_exchange("fanout")
    exchange = new_exchange(arguments={"alternate-exchange": fallback})
    copy, spare = bound(exchange, "copy"), bound(fallback)
    publish(channel, "nowhere", "a", exchange, headers={"CC": ["copy"]})
    assert [bodies(drain(channel, queue)) for queue in (copy, spare)] == [["a"], []]


@pytest.mark.parametrize(
    ("exchange_type", "arguments", "named"),
    [
        ("direct", {"alternate-exchange": 1}, "alternate-exchange"),
        ("x-consistent-hash", {"hash-property": "colour"}, "colour"),
        ("x-consistent-hash", {"hash-property": "message_id", "hash-header": "id"}, "hash-header"),
    ],
)
def test_a_bad_exchange_argument_is_refused(connection, channel, name, exchange_type, arguments, named):
    exchange = name()
    with closes_channel(406, named):
        channel.exchange_declare(exchange, exchange_type, arguments=arguments)
    assert not exists(connection, exchange=exchange)


def test_a_queue_that_several_keys_match_gets_one_copy(channel, new_exchange, bound):
    exchange = new_exchange("topic")
    everything, hidden = bound(exchange, "#"), bound(exchange, "audit.*")
    publish(channel, "order.1", "a", exchange, headers={"CC": ["order.1", "order.2"], "BCC": ["audit.1", "audit.2"]})
    for queue in (everything, hidden):
        [message] = drain(channel, queue)
        assert (message.routing_key, message.headers) == ("order.1", {"CC": ["order.1", "order.2"]})


def test_no_type_of_queue_shows_bcc(connection, channel, new_queue):
    classic, quorum, stream = (new_queue(queue_type) for queue_type in ("classic", "quorum", "stream"))
    publish(channel, classic, "a", headers={"A": 1, "BCC": [quorum, stream], "Z": 2}, message_id="kept")
    copies = drain(channel, classic) + drain(channel, quorum) + stream_reader(connection, stream, "first").take(1)
    assert len(copies) == 3
    for copy in copies:
        assert "BCC" not in copy.headers
        assert (copy.headers["A"], copy.headers["Z"], copy.properties.message_id) == (1, 2, "kept")


def test_cc_entries_that_are_not_text_are_passed_over(channel, target):
    publish(channel, "nowhere", "a", headers={"CC": [1, None, [], target], "BCC": []})
    assert bodies(drain(channel, target)) == ["a"]


def test_a_new_queue_in_the_hash_ring_only_takes_keys_and_gives_them_back(channel, new_exchange, bound):
    exchange = new_exchange("x-consistent-hash")
    queues = [bound(exchange, "3"), bound(exchange, "3")]
    before, newcomer = spread(channel, exchange, queues), bound(exchange, "3")
    during = spread(channel, exchange, [*queues, newcomer])
    assert {queue for key, queue in during.items() if queue != before[key]} == {newcomer}
    channel.queue_unbind(newcomer, exchange, "3")
    assert spread(channel, exchange, queues) == before


def test_a_message_without_the_hashed_header_still_reaches_one_queue(channel, new_exchange, bound):
    exchange = new_exchange("x-consistent-hash", arguments={"hash-header": "tenant"})
    assert len(set(spread(channel, exchange, [bound(exchange, "1"), bound(exchange, "1")], 10).values())) == 1


@pytest.mark.parametrize("weight", ["", "0", "-1", "1.5"])
def test_a_weight_is_a_positive_whole_number(new_exchange, bound, weight):
    with closes_channel(406, "binding key"):
        bound(new_exchange("x-consistent-hash"), weight)


def test_local_random_gives_each_message_to_one_queue_and_uses_them_all(channel, new_exchange, bound):
    exchange = new_exchange("x-local-random")
    queues = [bound(exchange), bound(exchange)]
    assert set(spread(channel, exchange, queues).values()) == set(queues)


def test_local_random_takes_no_binding_key(new_exchange, bound):
    with closes_channel(406, "key"):
        bound(new_exchange("x-local-random"), "key")


@pytest.mark.parametrize("exchange_type", ["x-consistent-hash", "x-local-random"])
def test_with_no_queue_to_choose_a_message_is_unroutable(channel, new_exchange, exchange_type):
    assert not is_routable(channel, "key", new_exchange(exchange_type))
