"""What the data holds, and how it is written. The folders that exist cannot change, so only ever add to this."""

from typing import Any

from pika.adapters.blocking_connection import BlockingChannel

from harness.amqp10_wire import Amqp10Wire, Outcome, data, durable_message, transfer
from harness.api import Api
from harness.client import QUEUE_TYPES, await_ready_count, dead_letters_to, declare, get, numbered, publish
from harness.node import Node
from harness.stream_wire import StreamWire, entry
from harness.wire import fill

SETTINGS = {"shards": 2, "journal.max_size": "16MiB"}
SITES = {"node": 1, "cluster": 3}
# Each feature is there twice: in checkpoints and segments, and in a journal that has to be replayed.
AGES = ("checkpointed", "journaled")
GIVING_TYPES = ("classic", "quorum")
BULK_MESSAGES = 600
YEAR_2200_MS = 7_258_118_400_000
PROPERTIES: dict[str, Any] = {
    "content_type": "text/plain",
    "message_id": "m1",
    "timestamp": 1_700_000_000,
    "headers": {"n": 1},
}
# The password is `secret`.
PASSWORD_HASH = "c2FsdL7ekDhtRQzqi3e4IviIcGXk5avxMsL53M/Mf71Mul41"
SHOVEL = {"src-uri": "amqp:///shop", "src-queue": "orders", "dest-uri": "amqp:///shop", "dest-queue": "archive"}

DEFINITIONS: dict[str, list[dict[str, object]]] = {
    "vhosts": [{"name": "shop"}],
    "users": [{"name": "app", "password_hash": PASSWORD_HASH, "tags": ["monitoring"]}],
    "permissions": [{"user": "app", "vhost": "shop", "configure": "^app", "write": ".*", "read": "^orders$"}],
    "topic_permissions": [{"user": "app", "vhost": "shop", "exchange": "events", "write": "^order", "read": ".*"}],
    "global_parameters": [{"name": "owner", "value": {"team": "sales"}}],
    "parameters": [
        {"vhost": "shop", "component": "federation-upstream", "name": "root", "value": {"uri": "amqp:///%2F"}},
        {"vhost": "shop", "component": "shovel", "name": "archiver", "value": SHOVEL},
        {"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 10}},
    ],
    "policies": [
        {
            "vhost": "shop",
            "name": "short",
            "pattern": "^orders$",
            "apply-to": "queues",
            "priority": 1,
            "definition": {"max-length": 2},
        }
    ],
    "exchanges": [
        {"vhost": "shop", "name": "events", "type": "topic", "durable": True},
        {"vhost": "shop", "name": "all-orders", "type": "fanout", "durable": True, "internal": True},
    ],
    "queues": [
        {"vhost": "shop", "name": name, "durable": True, "arguments": {"x-queue-type": "quorum"}}
        for name in ("orders", "archive")
    ],
    "bindings": [
        {"vhost": "shop", "source": source, "destination": destination, "destination_type": kind, "routing_key": key}
        for source, destination, kind, key in [
            ("events", "all-orders", "exchange", "order.#"),
            ("all-orders", "orders", "queue", ""),
        ]
    ],
}


def bulk(stretch: int) -> list[str]:
    """More than a journal file holds."""
    return [f"{number} ".ljust(4000, ".") for number in range(stretch * BULK_MESSAGES, (stretch + 1) * BULK_MESSAGES)]


def write_definitions(node: Node) -> None:
    api = Api(node.http_url())
    api.post("definitions", DEFINITIONS)
    api.put("shovels/vhost/shop/archiver/pause")


def write_bulk(node: Node, channel: BlockingChannel, stretch: int) -> None:
    for kind in QUEUE_TYPES:
        fill(node.url(), declare(channel, f"bulk.{kind}", kind), bulk(stretch))


def write_features(node: Node, channel: BlockingChannel, age: str) -> None:
    """Leaves `channel` holding some messages."""
    for kind in QUEUE_TYPES:
        write_in_each_protocol(node, channel, declare(channel, f"{age}.protocols.{kind}", kind))
    write_stream_names(node, f"{age}.protocols.stream")
    for kind in GIVING_TYPES:
        ranks = {"max_priority": 9} if kind == "classic" else {}
        declare(channel, f"{age}.priorities.{kind}", kind, **ranks)
        for priority in (1, 9, 7):
            publish(channel, f"{age}.priorities.{kind}", [str(priority)], priority=priority)

        delayed = declare(channel, f"{age}.delays.{kind}", kind)
        publish(channel, delayed, ["later"], headers={"x-opt-delivery-time": YEAR_2200_MS})
        publish(channel, delayed, ["now"])

        publish(channel, held := declare(channel, f"{age}.held.{kind}", kind), numbered(100))
        _, second, _ = (get(channel, held) for _ in range(3))
        channel.basic_ack(second.tag)
        publish(channel, held, ["100"])  # nothing confirms an ack, but this is stored after it
    write_rejections(channel, age)


def write_in_each_protocol(node: Node, channel: BlockingChannel, queue: str) -> None:
    publish(channel, queue, ["0-9-1"], **PROPERTIES)
    with Amqp10Wire(node.url()) as wire:
        wire.begin().attach_sender(f"/queues/{queue}")
        wire.send(transfer(0, durable_message(b"1.0")))
        assert wire.outcome() == Outcome.ACCEPTED


def write_stream_names(node: Node, stream: str) -> None:
    with StreamWire.opened(node.stream_port()) as wire:
        wire.declare(stream, "producer")
        wire.send_entries([entry(41, data("stream"))])
        wire.confirms()
        wire.store_offset(stream, "reader", 1)
        assert wire.offset(stream, "reader") == 1


def write_rejections(channel: BlockingChannel, age: str) -> None:
    """One dead letter that has arrived, one that waits for its target, and a message that was returned twice."""
    dead = declare(channel, f"{age}.dead")
    publish(channel, declare(channel, f"{age}.dying", **dead_letters_to(dead)), ["arrived"])
    channel.basic_reject(get(channel, f"{age}.dying").tag, requeue=False)
    await_ready_count(channel, dead, 1)

    queue = declare(channel, f"{age}.rejected", "quorum", **dead_letters_to(f"{age}.missing", at_least_once=True))
    publish(channel, queue, ["waiting", "returned"])
    for requeue in (False, True, True):
        channel.basic_reject(get(channel, queue).tag, requeue=requeue)
    publish(channel, queue, ["last"])
