"""Counts elections while quorum queues on every node take all the load they can."""

from harness.bench import report_of, start_load
from harness.client import declare
from harness.cluster import Cluster, channel_on

QUEUES_PER_NODE = 2


def terms(cluster: Cluster) -> int:
    status = cluster.command(cluster.nodes[0], "status")
    return sum(group["term"] for group in [status["metadata"], *status["queues"]])


def run(cluster: Cluster, seconds: int) -> None:
    for number, node in enumerate(cluster.nodes):
        with channel_on(node) as channel:
            for queue in range(QUEUES_PER_NODE):
                declare(channel, f"load{number}-{queue}", "quorum")
    before = terms(cluster)
    options = ["--queue-type=quorum", f"--queues={QUEUES_PER_NODE}", f"--duration={seconds}s"]
    loads = [
        # Each node's clients use the queues that the next node leads.
        start_load(node.url(), f"--queue-prefix=load{(number + 1) % 3}", *options)
        for number, node in enumerate(cluster.nodes)
    ]
    confirmed = sum(report_of(load)["confirmed"]["messages"] for load in loads)
    print(f"{confirmed} messages in {seconds} s, {confirmed // seconds} a second; {terms(cluster) - before} elections")
