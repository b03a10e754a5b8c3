"""Publishes and acknowledgements that wait for `tx.commit`."""

import pytest
from pika.spec import Basic, Tx

from harness.client import (
    Consumer,
    await_ready_count,
    bodies,
    closes_channel,
    dead_letters_to,
    declare,
    drain,
    get,
    marked,
    numbered,
    publish,
    ready_count,
    stream_reader,
    subscribe,
)
from harness.wire import publish_frames


@pytest.fixture
def tx(connection):
    channel = connection.channel()
    channel.tx_select()
    return channel


def test_a_commit_returns_once_every_type_of_queue_has_everything(connection, channel, tx, new_queue):
    classic, quorum, stream = (new_queue(queue_type) for queue_type in ("classic", "quorum", "stream"))
    for queue in (classic, quorum, stream):
        publish(tx, queue, numbered(300))
    tx.tx_commit()
    assert ready_count(channel, classic) == ready_count(channel, quorum) == 300
    assert bodies(stream_reader(connection, stream, "first").take(300)) == numbered(300)


def test_a_message_moves_between_queues_on_commit_and_not_on_rollback(channel, tx, queue, target):
    publish(channel, queue, "a")
    message = get(tx, queue)
    for attempt, end in [("undone", tx.tx_rollback), ("done", tx.tx_commit)]:
        publish(tx, target, [attempt])
        tx.basic_ack(message.tag)
        end()
    tx.close()
    assert (drain(channel, queue), bodies(drain(channel, target))) == ([], ["done"])


def test_an_ack_frees_its_prefetch_slot_only_on_commit(channel, tx, queue):
    publish(channel, queue, "ab")
    tx.basic_qos(prefetch_count=1)
    consumer = Consumer(tx, queue)
    tx.basic_ack(consumer.take(1)[0].tag)
    assert consumer.is_idle()
    tx.tx_commit()
    assert bodies(consumer.take(1)) == ["b"]


def test_one_commit_settles_each_delivery_in_its_own_way(connection, channel, tx, new_queue, queue_type, target):
    queue = new_queue(queue_type, **dead_letters_to(target))
    publish(channel, queue, "abcd")
    _, second, third, fourth = (get(tx, queue).tag for _ in range(4))
    tx.basic_reject(second, requeue=False)
    tx.basic_nack(third, requeue=True)
    tx.basic_ack(fourth, multiple=True)
    tx.tx_commit()
    tx.close()
    assert bodies(subscribe(connection, target).take(1)) == ["b"]
    await_ready_count(channel, queue, 1)
    assert marked(drain(channel, queue)) == ["c*"]


def test_a_dropped_connection_rolls_back(channel, wire, queue):
    publish(channel, queue, ["held"])
    wire.call(Tx.Select(), Tx.SelectOk)
    wire.call(Basic.Get(queue=queue), Basic.GetOk)
    wire.content()
    wire.send(Basic.Ack(1), publish_frames(queue, b"uncommitted"))
    wire.call(Basic.Qos(), Basic.QosOk)
    wire.drop()
    await_ready_count(channel, queue, 1)
    assert marked(drain(channel, queue)) == ["held*"]


def test_empty_transactions_and_a_second_select_change_nothing(channel, tx, target):
    tx.tx_commit()
    tx.tx_rollback()
    publish(tx, target, "a")
    tx.tx_select()
    tx.tx_commit()
    assert bodies(drain(channel, target)) == ["a"]


def test_acknowledging_twice_fails_the_whole_transaction(channel, tx, new_queue, target):
    queue = new_queue()
    publish(channel, queue, "a")
    tag = get(tx, queue).tag
    publish(tx, target, ["uncommitted"])
    tx.basic_ack(tag)
    with closes_channel(406, "unknown delivery tag"):
        tx.basic_ack(tag)
        tx.tx_commit()
    await_ready_count(channel, queue, 1)
    assert ready_count(channel, target) == 0


@pytest.mark.leveret_only
def test_a_commit_reaches_a_queue_that_was_declared_again_meanwhile(channel, tx, target):
    publish(tx, target, "a")
    tx.queue_declare(target, passive=True)
    channel.queue_delete(target)
    declare(channel, target)
    tx.tx_commit()
    assert bodies(drain(channel, target)) == ["a"]
