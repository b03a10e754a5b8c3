"""However its nodes start, a list ends in one cluster."""

import time

import pytest

from harness.client import bodies, drain, eventually, publish
from harness.cluster import channel_on, declare_on


def assert_one_broker(nodes):
    queue = declare_on(nodes[-1], "quorum")
    for node in nodes:
        with channel_on(node) as channel:
            publish(channel, queue, [node.name])
    with channel_on(nodes[0]) as channel:
        assert bodies(drain(channel, queue)) == [node.name for node in nodes]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_nodes_that_start_one_by_one_wait_for_the_last(new_cluster, order):
    cluster = new_cluster()
    for number in order[:-1]:
        cluster.nodes[number].begin_start()
        eventually(cluster.nodes[number].peer_ports, "the peer port")
        time.sleep(0.3)
    assert not any(node.is_ready() for node in cluster.nodes)
    cluster.start()
    assert_one_broker(cluster.nodes)


def test_five_nodes_in_three_zones_may_start_at_once(new_cluster):
    cluster = new_cluster(configs=[{"node_tags.zone": zone} for zone in "aaabc"])
    cluster.start()
    assert_one_broker(cluster.nodes)
    queue = declare_on(cluster.nodes[0], "quorum")
    cluster.await_whole()
    for node in cluster.nodes[:3]:
        node.kill()
    # Zone `a` held only one of the three replicas.
    with channel_on(cluster.nodes[3]) as channel:
        publish(channel, queue, "a")
        assert bodies(drain(channel, queue)) == ["a"]


def test_a_cluster_that_was_killed_whole_comes_back_in_another_order(new_cluster):
    cluster = new_cluster()
    cluster.start()
    queue = declare_on(cluster.nodes[0], "quorum")
    with channel_on(cluster.nodes[1]) as channel:
        publish(channel, queue, "abc")
    for node in cluster.nodes:
        node.kill()
    cluster.nodes[2].start()  # a member needs no majority to start
    cluster.start()
    with channel_on(cluster.nodes[2]) as channel:
        assert bodies(drain(channel, queue)) == list("abc")
