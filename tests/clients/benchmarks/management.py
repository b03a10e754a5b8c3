"""How quickly a node with many queues lists them over HTTP, and what scraping it every second costs its clients."""

import argparse
import contextlib
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.brokers import leveret
from benchmarks.usage import cpu_seconds
from harness.api import Api, fetch
from harness.bench import report_of, start_load
from harness.cluster import channel_on
from harness.node import Node

QUEUES_PER_IMPORT = 1000
SETTLE_SECONDS = 5
LISTINGS = {
    "a page of 100": "?page=1&page_size=100",
    "a page of 500": "?page=1&page_size=500",
    "a page of 100, by messages": "?page=1&page_size=100&sort=messages&sort_reverse=true",
    "a page of 500, by messages": "?page=1&page_size=500&sort=messages&sort_reverse=true",
    "a page of 100, filtered": "?page=1&page_size=100&name=7",
    "a page of 100, filtered by pattern": "?page=1&page_size=100&name=7.%24&use_regex=true",
    "all at once": "",
}


def fill(node: Node, count: int, queue_type: str) -> None:
    """Each queue gets messages, since one that was never used has no figures to read."""
    names, began = [f"idle-{number}" for number in range(count)], time.monotonic()
    common = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {"x-queue-type": queue_type}}
    for start in range(0, count, QUEUES_PER_IMPORT):
        queues = [{"name": name, **common} for name in names[start : start + QUEUES_PER_IMPORT]]
        Api(node.http_url()).post("definitions", {"queues": queues})
    print(f"{count} {queue_type} queues imported in {time.monotonic() - began:.1f} s")
    with channel_on(node) as confirming:
        channel = confirming.connection.channel()
        channel.tx_select()
        for number, name in enumerate(names):
            for _ in range(1 + number % 3):
                channel.basic_publish("", name, b"x" * 100)
            if number % QUEUES_PER_IMPORT == 0:
                channel.tx_commit()
        channel.tx_commit()
    time.sleep(SETTLE_SECONDS)


def report_request(node: Node, what: str, url: str, repeats: int) -> None:
    headers, times, cpu_before = Api(url).headers, [], cpu_seconds(node)
    for _ in range(repeats):
        began = time.monotonic()
        reply = fetch("GET", url, headers=headers)
        times.append(time.monotonic() - began)
        assert reply.status == 200, reply.text
    cpu = (cpu_seconds(node) - cpu_before) / repeats
    figures = f"median {median(times) * 1000:.1f} ms, worst {max(times) * 1000:.1f} ms, CPU {cpu * 1000:.1f} ms"
    print(f"{what}: {figures}, {len(reply.text) >> 10} KiB")


def throughput(node: Node, seconds: int, is_scraped: bool) -> float:
    with start_load(node.url(), f"--duration={seconds}s") as load:
        due = time.monotonic() + 0.5
        while load.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                load.wait(max(0, due - time.monotonic()))
            due += 1
            if is_scraped:
                assert fetch("GET", f"{node.metrics_url()}/metrics").status == 200
        return float(report_of(load)["confirmed"]["messages"] / seconds)


def report_scraping(node: Node, rounds: int, seconds: int) -> None:
    rates: dict[bool, list[float]] = {False: [], True: []}
    throughput(node, seconds, is_scraped=False)  # warms up
    for number in range(rounds):
        # Each goes first as often, so that a drift favours neither.
        for is_scraped in (True, False) if number % 2 else (False, True):
            rates[is_scraped].append(throughput(node, seconds, is_scraped))
    for what, found in (("unscraped", rates[False]), ("scraped every second", rates[True])):
        print(f"{what}: median {median(found):.0f} messages a second, from {min(found):.0f} to {max(found):.0f}")
    print(f"lost to scraping: {1 - median(rates[True]) / median(rates[False]):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/management", description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="where the node keeps its data meanwhile")
    parser.add_argument("--queues", type=int, default=10_000)
    parser.add_argument("--queue-type", choices=["classic", "quorum"], default="classic")
    parser.add_argument("--repeats", type=int, default=20, help="of each request")
    parser.add_argument("--rounds", type=int, default=14, help="each has one run with scraping and one without")
    parser.add_argument("--seconds", type=int, default=4, help="of each run")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.dir) as home, leveret(Path(home)) as node:
        fill(node, options.queues, options.queue_type)
        for what, query in LISTINGS.items():
            report_request(node, what, f"{node.http_url()}/api/queues{query}", options.repeats)
        for path in ("/metrics", "/metrics/per-object"):
            report_request(node, path, node.metrics_url() + path, options.repeats)
        report_scraping(node, options.rounds, options.seconds)


main()
