"""A backlog of many times the cap, filled and then drained."""

from benchmarks.abuse.clients import require_served, start_load
from harness.bench import report_of
from harness.node import Node

MESSAGE_BYTES = 1024


def run(nodes: list[Node], queue_type: str, gigabytes: float) -> None:
    count = int(gigabytes * 1e9) // MESSAGE_BYTES
    options = [f"--queue-type={queue_type}", "--queue-prefix=backlog", "--keep-queues", f"--messages={count}"]
    filled = report_of(start_load(nodes[0].url(), *options, f"--size={MESSAGE_BYTES}B", "--consumers=0"))["confirmed"]
    require_served(nodes[0], f"with {filled['body_bytes'] / 1e9:.1f} GB waiting in {nodes[0].resident_mib()} MiB")
    drained = report_of(start_load(nodes[0].url(), *options, "--publishers=0"))["delivered"]
    assert filled["messages"] == drained["messages"] == count, f"{filled} were confirmed, and {drained} delivered"
    rates = (f"{flow['megabytes_per_second']:.0f} MB/s" for flow in (filled, drained))
    print("  {} messages confirmed at {} and delivered at {}".format(count, *rates))
