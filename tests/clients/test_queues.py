"""Declaring, purging and deleting queues, and how long they live."""

import pytest
from pika.spec import Basic, Queue

from harness.client import (
    QUEUE_TYPES,
    Consumer,
    bodies,
    closes_channel,
    connected,
    declare,
    drain,
    eventually,
    exists,
    get,
    marked,
    publish,
    unique,
)
from harness.wire import Wire


def test_a_passive_declare_creates_nothing(connection, name):
    queue = name()
    for _ in range(2):
        with closes_channel(404, f"NOT_FOUND - no queue '{queue}' in vhost '/'"):
            connection.channel().queue_declare(queue, passive=True)


def test_redeclaring_keeps_the_messages_and_counts_them(channel, name):
    queue = declare(channel, name())
    publish(channel, queue, "ab")
    reply = channel.queue_declare(queue, durable=True).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 2, 0)


@pytest.mark.parametrize(
    ("current", "change", "argument", "values"),
    [
        ("classic", {"durable": False}, "durable", "received 'false' but current is 'true'"),
        ("classic", {"auto_delete": True}, "auto_delete", "received 'true' but current is 'false'"),
        ("classic", {"arguments": {"x-queue-type": "stream"}}, "x-queue-type", "received 'stream'"),
        ("quorum", {}, "x-queue-type", "received 'classic' but current is 'quorum'"),
    ],
)
def test_redeclaring_differently_is_refused(channel, new_queue, current, change, argument, values):
    queue = new_queue(current)
    with closes_channel(406, f"inequivalent arg '{argument}' for queue '{queue}' in vhost '/'", values):
        channel.queue_declare(queue, **{"durable": True} | change)


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_connections_that_race_to_declare_a_queue_all_get_it(url, name, queue_type):
    declaration = Queue.Declare(queue=name(), durable=True, arguments={"x-queue-type": queue_type})
    with Wire.opened(url) as first, Wire.opened(url) as second, Wire.opened(url) as third:
        for wire in (first, second, third):
            wire.send(declaration)
        for wire in (first, second, third):
            wire.expect(Queue.DeclareOk)


@pytest.mark.parametrize("queue_type", ["quorum", "stream"])
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"durable": False}, "invalid property 'non-durable'"),
        ({"exclusive": True}, "invalid property 'exclusive-owner'"),
        ({"auto_delete": True}, "invalid property 'auto-delete'"),
        ({"queue": ""}, "server-named"),
    ],
)
def test_replicated_queues_are_durable_shared_and_named(channel, name, queue_type, change, complaint):
    with closes_channel(406, complaint):
        channel.queue_declare(**{"queue": name(), "durable": True, "arguments": {"x-queue-type": queue_type}} | change)


@pytest.mark.parametrize("queue", ["a b/c\\d", "../..", "čaj ☕", "x" * 255], ids=["slashes", "dots", "utf-8", "long"])
def test_a_name_is_only_a_name(channel, queue):
    declare(channel, queue)
    publish(channel, queue, ["kept"])
    assert bodies(drain(channel, queue)) == ["kept"]
    channel.queue_delete(queue)


def test_a_server_named_queue_can_be_used_but_not_redeclared(channel):
    queue = channel.queue_declare("", exclusive=True).method.queue
    publish(channel, queue, ["reply"])
    assert bodies(drain(channel, queue)) == ["reply"]
    with closes_channel(403, "reserved prefix 'amq.*'"):
        channel.queue_declare(queue, exclusive=True)


def test_exclusiveness_must_match_even_for_the_owner(connection, channel, new_queue):
    private, shared = unique("private"), new_queue()
    channel.queue_declare(private, exclusive=True)
    with closes_channel(405, "RESOURCE_LOCKED"):
        connection.channel().queue_declare(private)
    with closes_channel(405, "RESOURCE_LOCKED"):
        connection.channel().queue_declare(shared, durable=True, exclusive=True)


def test_an_exclusive_queue_is_transient_whatever_it_was_declared_as(channel):
    queue = unique("private")
    channel.queue_declare(queue, exclusive=True, durable=True)
    channel.queue_declare(queue, exclusive=True, durable=False)


def test_an_exclusive_queue_is_locked_until_its_owners_socket_drops(url, connection, name):
    queue = name()
    with Wire.opened(url) as owner:
        owner.call(Queue.Declare(queue=queue, exclusive=True), Queue.DeclareOk)
        with closes_channel(405, f"RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{queue}'"):
            connection.channel().basic_get(queue)
    eventually(lambda: not exists(connection, queue=queue))


def test_an_exclusive_name_is_free_as_soon_as_the_close_is_confirmed(url, name):
    queue = name()
    for _ in range(5):
        with connected(url) as connection:
            connection.channel().queue_declare(queue, exclusive=True)


def test_a_transient_queue_outlives_the_connection_that_declared_it(url, channel, name):
    queue = name()
    with connected(url) as other:
        other.channel().queue_declare(queue)
    publish(channel, queue, ["kept"])
    assert bodies(drain(channel, queue)) == ["kept"]


def test_an_auto_delete_queue_goes_when_its_last_consumers_socket_drops(url, connection, channel, name):
    queue = name()
    channel.queue_declare(queue, auto_delete=True)
    with Wire.opened(url) as last:
        last.call(Basic.Consume(queue=queue), Basic.ConsumeOk)
        Consumer(channel, queue).cancel()
        assert exists(connection, queue=queue)
    eventually(lambda: not exists(connection, queue=queue))


def test_a_purge_spares_what_is_held_but_not_what_was_requeued(channel, queue):
    publish(channel, queue, "abc")
    held, requeued = get(channel, queue), get(channel, queue)
    channel.basic_reject(requeued.tag)
    assert channel.queue_purge(queue).method.message_count == 2
    channel.basic_reject(held.tag)
    assert marked(drain(channel, queue)) == ["a*"]


def test_held_messages_do_not_stop_a_delete_if_empty(channel, new_queue):
    queue = new_queue()
    publish(channel, queue, "a")
    get(channel, queue)
    assert channel.queue_delete(queue, if_empty=True).method.message_count == 0


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_recreated_queue_owes_nothing_to_its_namesake(connection, channel, name, queue_type):
    queue = declare(channel, name(), queue_type)
    publish(channel, queue, ["old 1", "old 2", "old 3"])
    acked, requeued = get(channel, queue), get(channel, queue)
    other = connection.channel()
    assert other.queue_delete(queue).method.message_count == 1
    declare(other, queue, queue_type)
    publish(channel, queue, ["new 1", "new 2"])
    channel.basic_ack(acked.tag)
    channel.basic_reject(requeued.tag)
    assert marked(drain(channel, queue)) == ["new 1", "new 2"]
