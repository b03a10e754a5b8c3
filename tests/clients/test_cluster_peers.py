"""Who is let in at the peer port."""

import contextlib
import random
import socket
import time

from pika.exceptions import ConnectionClosedByBroker

from harness import PATIENCE_SECONDS
from harness.client import bodies, drain, eventually, exists, publish
from harness.cluster import OUTAGE_SECONDS, SMALL_CONFIG, channel_on, declare_on, new_secret
from harness.traffic import Traffic

WRONG_SECRET = "wrong cluster secret"
FOREIGN_CLUSTER = "belongs to cluster"


def assert_turned_away(cluster, stranger, reason):
    """Both sides keep dialling, and neither may fill its log."""
    members = [node for node in cluster.nodes if node is not stranger]
    eventually(lambda: any(node.complaints(reason) for node in members), "a line in the log")
    queue = declare_on(members[0], "quorum")
    with channel_on(members[1]) as channel:
        publish(channel, queue, "a")
        assert bodies(drain(channel, queue)) == ["a"]
    time.sleep(OUTAGE_SECONDS)
    for node in members:
        assert len(node.complaints(reason)) <= 2, "more than one line for dialling and one for being dialled"
    # A node in a minority may also decline to say.
    with channel_on(stranger) as channel, contextlib.suppress(ConnectionClosedByBroker):
        assert not exists(channel.connection, queue=queue)


def test_garbage_is_turned_away_with_one_line(cluster):
    node = cluster.nodes[0]
    earlier = len(node.complaints(""))
    with (
        socket.create_connection(("127.0.0.1", cluster.peer_ports[node]), PATIENCE_SECONDS) as link,
        contextlib.suppress(ConnectionError),
    ):
        link.sendall(random.Random(0).randbytes(4096))
        while link.recv(4096):
            pass
    eventually(lambda: len(node.complaints("")) > earlier, "a line in the log")
    cluster.await_whole()
    [line] = node.complaints("")[earlier:]
    assert "127.0.0.1" in line


def test_a_wrong_secret_is_turned_away_until_it_is_corrected(new_cluster):
    cluster = new_cluster()
    cluster.restore()
    stranger, wrong = cluster.nodes[2], new_secret()
    stranger.kill()
    cluster.set_secrets(stranger, wrong)
    stranger.start()
    assert_turned_away(cluster, stranger, WRONG_SECRET)
    cluster.set_secrets(stranger, cluster.secret)
    cluster.await_whole()
    assert not any(secret in node.output() for node in cluster.nodes for secret in (wrong, cluster.secret))


def test_a_node_of_another_cluster_is_turned_away(new_cluster):
    cluster = new_cluster()
    cluster.restore()
    stranger = cluster.nodes[2]
    stranger.kill()
    stranger.wipe()
    # It founds a cluster of its own out of the others' sight, and returns with the same name, address and secret.
    listed, stranger.config = stranger.config, [*SMALL_CONFIG]
    stranger.start()
    own = declare_on(stranger, "classic")
    stranger.stop()
    stranger.config = listed
    stranger.start()
    assert_turned_away(cluster, stranger, FOREIGN_CLUSTER)
    with channel_on(cluster.nodes[0]) as channel:
        assert not exists(channel.connection, queue=own)
    with channel_on(stranger) as channel:
        assert exists(channel.connection, queue=own)


def test_the_secret_rotates_without_a_restart(new_cluster):
    cluster = new_cluster()
    cluster.restore()
    *kept, restarted = cluster.nodes
    new = new_secret()
    with Traffic(declare_on(kept[0], "quorum"), "quorum", pause_seconds=0.02) as traffic:
        traffic.publish_on(*kept)
        for secrets in ([cluster.secret, new], [new]):
            for node in cluster.nodes:
                cluster.set_secrets(node, *secrets)
            line = f"secrets in use: {len(secrets)}"
            eventually(lambda line=line: all(line in node.output() for node in cluster.nodes), "the files to be read")
        # Only a new connection shows which secret counts.
        restarted.kill()
        restarted.start()
        traffic.publish_on(restarted)
        traffic.await_progress()
        traffic.settle(restarted)
    assert not any(node.complaints(WRONG_SECRET) for node in cluster.nodes)
