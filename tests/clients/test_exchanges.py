"""Declaring and deleting exchanges, and how long they live."""

import pytest

from harness.client import bodies, closes_channel, drain, eventually, exists, publish


@pytest.mark.parametrize("exchange", ["amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"])
def test_the_predeclared_exchanges_route(channel, new_queue, exchange):
    queue = new_queue()
    channel.queue_bind(queue, exchange, queue)
    publish(channel, queue, ["routed"], exchange)
    assert bodies(drain(channel, queue)) == ["routed"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"exchange_type": "topic"}, "'type'"),
        ({"durable": True}, "'durable'"),
        ({"auto_delete": True}, "'auto_delete'"),
        ({"internal": True}, "'internal'"),
    ],
)
def test_a_refused_redeclaration_changes_nothing(connection, channel, new_exchange, change, complaint):
    exchange = new_exchange("direct")
    with closes_channel(406, f"PRECONDITION_FAILED - inequivalent arg {complaint} for exchange '{exchange}'"):
        connection.channel().exchange_declare(exchange, **{"exchange_type": "direct"} | change)
    channel.exchange_declare(exchange, "direct")


def test_redeclaring_keeps_the_bindings(channel, new_exchange, new_queue):
    exchange, queue = new_exchange("fanout"), new_queue()
    channel.queue_bind(queue, exchange)
    channel.exchange_declare(exchange, "fanout")
    publish(channel, "", ["routed"], exchange)
    assert bodies(drain(channel, queue)) == ["routed"]


def test_a_passive_declare_looks_only_at_the_name(connection, channel):
    channel.exchange_declare("amq.topic", "no such type", passive=True)
    with closes_channel(404, "NOT_FOUND - no exchange 'amq.absent' in vhost '/'"):
        channel.exchange_declare("amq.absent", passive=True)
    with closes_channel(403, "ACCESS_REFUSED", "default exchange"):
        connection.channel().exchange_declare("", passive=True)


def test_a_queue_and_an_exchange_may_share_a_name(connection, channel, new_queue):
    shared = new_queue()
    channel.exchange_declare(shared, "fanout")
    channel.queue_bind(shared, shared)
    publish(channel, "", ["routed"], shared)
    channel.exchange_delete(shared)
    assert bodies(drain(channel, shared)) == ["routed"]


def test_binding_names_the_source_when_both_ends_are_missing(connection, name):
    source, destination = name(), name()
    with closes_channel(404, f"no exchange '{source}'"):
        connection.channel().queue_bind(destination, source)
    with closes_channel(404, f"no exchange '{source}'"):
        connection.channel().exchange_bind(destination, source)


def test_only_outgoing_bindings_make_an_exchange_used(connection, channel, new_exchange):
    source, destination = new_exchange(), new_exchange()
    channel.exchange_bind(destination, source)
    with closes_channel(406, f"exchange '{source}' in vhost '/' in use"):
        connection.channel().exchange_delete(source, if_unused=True)
    channel.exchange_delete(destination, if_unused=True)
    channel.exchange_delete(source, if_unused=True)


def test_deleting_a_queue_takes_a_chain_of_auto_delete_exchanges_with_it(connection, channel, new_exchange, new_queue):
    outer, inner, queue = new_exchange(auto_delete=True), new_exchange(auto_delete=True), new_queue()
    channel.exchange_bind(inner, outer)
    channel.queue_bind(queue, inner)
    channel.queue_delete(queue)
    eventually(lambda: not exists(connection, exchange=inner) and not exists(connection, exchange=outer))


def test_an_auto_delete_exchange_stays_until_it_loses_a_real_binding(connection, channel, new_exchange, new_queue):
    exchange, queue = new_exchange(auto_delete=True), new_queue()
    channel.queue_unbind(queue, exchange, "never bound")
    assert exists(connection, exchange=exchange)
    for key in "ab":
        channel.queue_bind(queue, exchange, key)
    channel.queue_unbind(queue, exchange, "a")
    assert exists(connection, exchange=exchange)
    channel.queue_unbind(queue, exchange, "b")
    assert not exists(connection, exchange=exchange)


def test_clients_cannot_publish_to_an_internal_exchange(channel, new_exchange):
    exchange = new_exchange(internal=True)
    with closes_channel(403, f"cannot publish to internal exchange '{exchange}'"):
        publish(channel, "", ["refused"], exchange)
