"""Counts elections while quorum queues on every node take all the load they can."""

import json
import subprocess

from harness.cluster import Cluster, channel_on
from harness.node import binary

QUEUES_PER_NODE = 2


def terms(cluster: Cluster) -> int:
    status = cluster.command(cluster.nodes[0], "status")
    return sum(group["term"] for group in [status["metadata"], *status["queues"]])


def run(cluster: Cluster, seconds: int) -> None:
    for number, node in enumerate(cluster.nodes):
        with channel_on(node) as channel:
            for queue in range(QUEUES_PER_NODE):
                channel.queue_declare(f"load{number}-{queue}", durable=True, arguments={"x-queue-type": "quorum"})
    before = terms(cluster)
    options = ["--queue-type=quorum", f"--queues={QUEUES_PER_NODE}", f"--duration={seconds}s", "--json", "--quiet"]
    loads = [
        # Each node's clients use the queues that the next node leads.
        subprocess.Popen(
            [str(binary()), "bench", "amqp", f"--uri={node.url()}", f"--queue-prefix=load{(number + 1) % 3}", *options],
            stdout=subprocess.PIPE,
        )
        for number, node in enumerate(cluster.nodes)
    ]
    reports = [load.communicate()[0] for load in loads]
    assert all(load.returncode == 0 for load in loads), "a load generator failed"
    confirmed = sum(json.loads(report)["confirmed"]["messages"] for report in reports)
    print(f"{confirmed} messages in {seconds} s, {confirmed // seconds} a second; {terms(cluster) - before} elections")
