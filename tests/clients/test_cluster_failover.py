"""A node goes, and clients on the others see only a pause."""

import pytest

from harness.client import Consumer, marked, publish
from harness.cluster import channel_on, declare_on
from harness.node import Node
from harness.traffic import Traffic


@pytest.mark.parametrize(
    ("queue_type", "fault"),
    [("quorum", Node.kill), ("quorum", Node.freeze), ("quorum", Node.stop), ("stream", Node.kill)],
)
def test_losing_the_leader_loses_repeats_and_reorders_nothing(cluster, queue_type, fault):
    leader, *survivors = cluster.nodes
    # Only a queue that nobody takes from shows its whole order, and a copy that passes for a redelivery.
    consumed, kept = (Traffic(declare_on(leader, each), each) for each in (queue_type, "quorum"))
    cluster.await_whole()
    with consumed, kept:
        consumed.consume_on(*survivors)
        for traffic in (consumed, kept):
            traffic.publish_on(*survivors)
            traffic.await_progress()
        fault(leader)
        consumed.await_progress()
        kept.await_progress()
        if fault is Node.freeze:
            leader.thaw()  # and it still believes that it leads
            consumed.await_progress()
        consumed.settle(survivors[0])
        kept.settle(survivors[1])


@pytest.mark.parametrize("declared_on", [0, 1], ids=["on the leader", "on a follower"])
def test_what_a_dead_nodes_consumer_held_is_redelivered(cluster, declared_on):
    doomed, _, survivor = cluster.nodes
    queue = declare_on(cluster.nodes[declared_on], "quorum")
    with channel_on(doomed) as holder, channel_on(survivor) as channel:
        publish(channel, queue, "abc")
        assert marked(Consumer(holder, queue).take(3)) == list("abc")
        heir = Consumer(channel, queue)
        doomed.kill()
        assert marked(heir.take(3)) == ["a*", "b*", "c*"]
