"""A rotted or wiped node is rebuilt from its peers, with no operator."""

import select

from harness.client import Consumer, bodies, numbered, ready_count, stream_reader
from harness.cluster import OUTAGE_SECONDS, channel_on, declare_on
from harness.wire import Wire, fill, publish_frames

BEFORE = [f"<order {number}>".ljust(500, ".") for number in range(900)]
AFTER = numbered(100)


def filled_queues(cluster):
    queues = [declare_on(cluster.nodes[0], queue_type) for queue_type in ("quorum", "stream")]
    for queue in queues:
        fill(cluster.nodes[0].url(), queue, BEFORE)
    cluster.await_whole()
    return queues


def assert_all_there(node, queue, stream, extra=()):
    expected = [*BEFORE, *AFTER, *extra]
    with channel_on(node) as channel:
        assert bodies(Consumer(channel, queue).take(len(expected))) == expected
        assert ready_count(channel, queue) == 0
        assert bodies(stream_reader(channel.connection, stream, "first", 2000).take(len(expected))) == expected


def rely_on(repaired, cluster, queues):
    """Leaves a majority in which only that node has every message, so that it has to lead."""
    lagging, lost = (node for node in cluster.nodes if node is not repaired)
    lagging.kill()
    for queue in queues:
        fill(repaired.url(), queue, AFTER)
    lost.kill()
    lagging.start()
    assert_all_there(repaired, *queues)


def test_flipped_bytes_are_repaired(cluster):
    queues = filled_queues(cluster)
    rotted = cluster.nodes[1]
    rotted.stop()
    for number in (0, 450, 899):
        rotted.rot(f"<order {number}>")
    cluster.restore()
    rely_on(rotted, cluster, queues)


def test_the_first_node_rejoins_after_a_wipe_and_founds_nothing(cluster):
    queues = filled_queues(cluster)
    first = cluster.nodes[0]
    first.kill()
    first.wipe()
    cluster.restore()
    rely_on(first, cluster, queues)


def test_a_wiped_node_does_not_help_elect_one_that_lacks_confirmed_messages(cluster):
    queues = filled_queues(cluster)
    wiped, witness, lagging = cluster.nodes
    lagging.kill()
    for queue in queues:
        fill(wiped.url(), queue, AFTER)
    witness.kill()
    wiped.kill()
    wiped.wipe()
    wiped.begin_start()
    lagging.start()
    with Wire.opened(lagging.url(), confirms=True) as wire:
        # An idle queue might hold no election at all.
        wire.send(*(publish_frames(queue, b"unconfirmed") for queue in queues))
        assert not select.select([wire.socket], [], [], OUTAGE_SECONDS)[0], "the broker answered without a majority"
        cluster.restore()
        wire.await_confirms(len(queues))
    assert_all_there(lagging, *queues, extra=["unconfirmed"])
