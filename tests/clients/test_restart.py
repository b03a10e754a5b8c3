"""What a restart keeps and what it forgets."""

from pika.spec import Basic, Queue

from harness.client import (
    QUEUE_TYPES,
    Consumer,
    bodies,
    closes_channel,
    confirming,
    connected,
    declare,
    drain,
    exists,
    marked,
    numbered,
    publish,
    ready_count,
    stream_reader,
)
from harness.wire import Wire, fill


def test_durable_topology_survives_and_what_was_deleted_stays_deleted(node, restart):
    with connected(node.url()) as connection:
        channel = confirming(connection)
        channel.exchange_declare("front", "topic", durable=True)
        channel.exchange_declare("back", "headers", durable=True, internal=True)
        channel.exchange_bind("back", "front", "order.*")
        for queue_type in QUEUE_TYPES:
            channel.queue_bind(declare(channel, queue_type, queue_type), "back", arguments={"paid": True})
        channel.queue_bind("classic", "front", "#")
        channel.queue_unbind("classic", "front", "#")
        channel.exchange_declare("deleted", durable=True)
        channel.exchange_delete("deleted")
        channel.queue_delete(declare(channel, "deleted"))
        publish(channel, declare(channel, "recreated"), ["old"])
        channel.queue_delete("recreated")
        publish(channel, declare(channel, "recreated", "quorum"), ["new"])
    restart()
    with connected(node.url()) as connection:
        channel = confirming(connection)
        assert not exists(connection, exchange="deleted")
        assert not exists(connection, queue="deleted")
        assert bodies(drain(channel, "recreated")) == ["new"]
        for key, paid in [("refund.1", True), ("order.2", False), ("order.3", True)]:
            publish(channel, key, [key], "front", headers={"paid": paid})
        assert bodies(drain(channel, "classic")) == bodies(drain(channel, "quorum")) == ["order.3"]
        assert bodies(stream_reader(connection, "stream", "first").take(1)) == ["order.3"]
        channel.exchange_declare("back", "headers", durable=True, internal=True)
        with closes_channel(406, "current is 'quorum'"):
            declare(channel, "quorum", "classic")


def test_transient_and_exclusive_things_are_forgotten_with_their_bindings(node, restart):
    with Wire.opened(node.url()) as owner:
        owner.call(Queue.Declare(queue="exclusive", durable=True, exclusive=True), Queue.DeclareOk)
        with connected(node.url()) as connection:
            channel = confirming(connection)
            channel.queue_declare("transient")
            channel.queue_bind("transient", "amq.fanout")
            publish(channel, "transient", ["persistent"])
        restart()
    with connected(node.url()) as connection:
        assert not exists(connection, queue="transient")
        assert not exists(connection, queue="exclusive")
        channel = confirming(connection)
        channel.queue_declare("transient")
        publish(channel, "", ["unroutable"], "amq.fanout")
        assert drain(channel, "transient") == []


def test_only_classic_queues_forget_transient_messages(node, restart):
    with connected(node.url()) as connection:
        channel = confirming(connection)
        for queue_type in QUEUE_TYPES:
            declare(channel, queue_type, queue_type)
            for body, delivery_mode in zip("abcde", [1, 2, None, 2, 1], strict=True):
                publish(channel, queue_type, [body], delivery_mode=delivery_mode)
    restart()
    with connected(node.url()) as connection:
        channel = connection.channel()
        assert ready_count(channel, "classic") == 2
        assert bodies(drain(channel, "classic")) == list("bd")
        assert bodies(drain(channel, "quorum")) == list("abcde")
        assert bodies(stream_reader(connection, "stream", "first").take(5)) == list("abcde")


def test_a_message_held_when_the_node_went_down_returns_flagged(node, restart):
    queue_types = ["classic", "quorum"]
    with Wire.opened(node.url()) as holder:
        with connected(node.url()) as connection:
            channel = confirming(connection)
            for queue_type in queue_types:
                publish(channel, declare(channel, queue_type, queue_type), ["held"], headers={"attempt": 1})
                holder.call(Basic.Get(queue=queue_type), Basic.GetOk)
                holder.content()
        restart()
    with connected(node.url()) as connection:
        for queue in queue_types:
            [message] = drain(connection.channel(), queue)
            assert (message.body, message.redelivered, message.routing_key) == ("held", True, queue)
            assert message.headers["attempt"] == 1


def test_the_number_of_shards_can_change_between_starts(new_node):
    node = new_node()
    queues = {f"{queue_type}-{index}": queue_type for queue_type in QUEUE_TYPES for index in range(3)}
    for start, shards in enumerate([1, 4, 2]):
        node.config = [f"shards = {shards}"]
        node.start()
        with connected(node.url()) as connection:
            channel = connection.channel()
            for queue, queue_type in queues.items():
                fill(node.url(), declare(channel, queue, queue_type), numbered(100, start=100 * start))
        node.stop()
    node.start()
    with connected(node.url()) as connection:
        for queue, queue_type in queues.items():
            if queue_type == "stream":
                consumer = stream_reader(connection, queue, "first")
            else:
                assert ready_count(connection.channel(), queue) == 300
                consumer = Consumer(connection.channel(), queue)
            assert marked(consumer.take(300)) == numbered(300)
