"""Random kills, freezes and partitions under load on every node. `harness.traffic` does the accounting.

LEVERET_FIRST_SEED picks another series of faults. Their timing against the load does not replay.
"""

import contextlib
import os
import random
import time

import pytest

from harness.client import QUEUE_TYPES
from harness.cluster import declare_on
from harness.traffic import Traffic

SEED = int(os.environ.get("LEVERET_FIRST_SEED", "0"))
PAUSE_SECONDS = 0.04


def inflict(cluster, chance):
    """One fault, for a time on either side of the silence after which a peer counts as down."""
    victim, other, _ = chance.sample(cluster.nodes, 3)
    faults = {
        "kill": victim.kill,
        "kill two": lambda: (victim.kill(), other.kill()),
        "freeze": victim.freeze,
        "freeze one and kill another": lambda: (victim.freeze(), other.kill()),
        "isolate": lambda: cluster.relay.isolate(victim),
        "cut one link": lambda: (cluster.relay.cut(victim, other), cluster.relay.cut(other, victim)),
        "cut one way": lambda: cluster.relay.cut(victim, other),
    }
    name, seconds = chance.choice(list(faults)), chance.uniform(0.2, 2.5)
    print(f"{time.strftime('%T', time.gmtime())} {name}: {victim.name}, {other.name}, for {seconds:.1f} s")
    faults[name]()
    time.sleep(seconds)
    cluster.undo_faults()


@pytest.mark.parametrize("seconds", [15, pytest.param(120, marks=[pytest.mark.slow, pytest.mark.timeout(400)])])
def test_every_message_is_accounted_for(new_cluster, seconds):
    print(f"LEVERET_FIRST_SEED={SEED}")
    chance = random.Random(SEED)
    cluster = new_cluster(configs=[{"shards": 1}, {"shards": 2}, {"shards": 1}], relayed=True)
    cluster.start()
    with contextlib.ExitStack() as stack:

        def traffic_led_by(node, queue_type):
            traffic = Traffic(declare_on(node, queue_type), queue_type, reconnects=True, pause_seconds=PAUSE_SECONDS)
            stack.enter_context(traffic).publish_on(*cluster.nodes)
            return traffic

        consumed = [traffic_led_by(node, each) for node, each in zip(cluster.nodes, QUEUE_TYPES, strict=True)]
        for traffic in consumed:
            traffic.consume_on(*cluster.nodes)
        # Only a queue that nobody takes from shows its whole order, and a copy that passes for a redelivery.
        everything = [*consumed, traffic_led_by(cluster.nodes[0], "quorum")]
        for traffic in everything:
            traffic.await_progress(10)

        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            inflict(cluster, chance)
            time.sleep(chance.uniform(0.1, 1.0))

        for traffic in everything:
            traffic.await_progress(10)
        for traffic in everything:
            traffic.settle(chance.choice(cluster.nodes))
    cluster.await_whole()
