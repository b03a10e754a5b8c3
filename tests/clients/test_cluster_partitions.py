"""Nodes that run, but cannot hear each other."""

import select
import time

import pytest

from harness.client import (
    Consumer,
    bodies,
    closes_connection,
    declare,
    drain,
    exists,
    numbered,
    publish,
    stream_reader,
    unique,
)
from harness.cluster import OUTAGE_SECONDS, channel_on, declare_on
from harness.traffic import Traffic
from harness.wire import Wire, fill, publish_frames

CLUSTER = {"relayed": True}


def test_nothing_is_confirmed_until_the_majority_is_back(cluster):
    leader, other, _ = cluster.nodes
    queue = declare_on(leader, "quorum")
    cluster.await_whole()
    with Wire.opened(leader.url(), confirms=True) as wire:
        cluster.relay.isolate(leader)
        wire.send(*(publish_frames(queue, body) for body in (b"b", b"c")))
        fill(other.url(), queue, ["a"])  # the other two have moved on
        assert not select.select([wire.socket], [], [], 1.0)[0], "the broker answered without a majority"
        cluster.relay.heal()
        wire.await_confirms(2)
    with channel_on(other) as channel:
        assert bodies(drain(channel, queue)) == list("abc")


def test_a_minority_refuses_changes_and_serves_what_is_its_own(cluster):
    first, second, alone = cluster.nodes
    classic, stream, refused = declare_on(alone, "classic"), declare_on(first, "stream"), unique("refused")
    fill(first.url(), stream, numbered(10))
    with channel_on(alone) as channel:
        stream_reader(channel.connection, stream, "first").take(10)  # so its replica has them
    cluster.await_whole()
    cluster.relay.isolate(alone)
    time.sleep(OUTAGE_SECONDS)
    with channel_on(alone) as channel:
        publish(channel, classic, "ab")
        assert bodies(drain(channel, classic)) == ["a", "b"]
        messages = stream_reader(channel.connection, stream, "first").take(10)
        assert [(message.body, message.headers["x-stream-offset"]) for message in messages] == [
            (str(offset), offset) for offset in range(10)
        ]
    with channel_on(alone) as channel, closes_connection(541, "majority"):
        declare(channel, refused)
    accepted = declare_on(second, "classic")
    cluster.restore()
    with channel_on(alone) as channel:
        assert exists(channel.connection, queue=accepted)
        assert not exists(channel.connection, queue=refused)


@pytest.mark.parametrize("direction", ["from the leader", "to the leader"])
def test_a_one_way_partition_is_only_a_pause(cluster, direction):
    leader, *others = cluster.nodes
    queue = declare_on(leader, "quorum")
    cluster.await_whole()
    with Traffic(queue, "quorum") as traffic:
        traffic.publish_on(*others)
        traffic.await_progress()
        for other in others:
            cluster.relay.cut(*((leader, other) if direction == "from the leader" else (other, leader)))
        traffic.await_progress()
        cluster.relay.heal()
        traffic.await_progress()
        traffic.settle(leader)


def test_exclusive_and_auto_delete_queues_outlast_a_brief_outage(cluster):
    owner, other, _ = cluster.nodes
    exclusive, auto_delete = unique("exclusive"), unique("auto-delete")
    with channel_on(owner) as channel:
        channel.queue_declare(exclusive, exclusive=True)
        channel.queue_declare(auto_delete, auto_delete=True)
        consumers = {queue: Consumer(channel, queue) for queue in (exclusive, auto_delete)}
        cluster.relay.isolate(owner)
        time.sleep(OUTAGE_SECONDS)
        declare_on(other, "classic")  # the majority could have removed them by now
        cluster.restore()
        with channel_on(other) as publisher:
            for queue, consumer in consumers.items():
                publish(publisher, queue, "a")
                assert bodies(consumer.take(1)) == ["a"]
