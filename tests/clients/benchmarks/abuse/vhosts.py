"""One vhost's light load, alone and beside another that takes all it can."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks.abuse.clients import start_load
from harness.api import Api
from harness.bench import report_of
from harness.client import connected, declare, unique
from harness.node import Node

STEADY_RATE = 1000
CHURNERS = 4
BUSY_LOADS = {
    "100 connections with 1 KiB": ["--queue-type=quorum", "--queues=10", "--publishers=8", "--consumers=2"],
    "10 with 16 MiB": ["--publishers=8", "--consumers=2", "--size=16MiB", "--confirm-window=2", "--prefetch=2"],
}


def _measure_quiet(url: str, when: str, seconds: int) -> None:
    options = ["--queue-type=quorum", f"--duration={seconds}s"]
    steady = report_of(start_load(url, *options, f"--rate={STEADY_RATE}"))
    fastest = report_of(start_load(url, *options, "--confirm-window=100"))
    confirms, deliveries = (
        "p50 {:.1f} ms, p99 {:.1f} ms, max {:.0f} ms".format(*(it[f"{key}_us"] / 1e3 for key in ("p50", "p99", "max")))
        for it in (steady["confirm_latency"], steady["delivery_latency"])
    )
    print(f"  quiet vhost {when}, at {STEADY_RATE} a second: confirms {confirms}; deliveries {deliveries}")
    print(f"    with 100 unconfirmed: {fastest['delivered']['messages_per_second']:.0f} a second")
    assert steady["verified"]
    assert fastest["verified"]
    assert not steady["unsent_messages"], "the quiet vhost could not keep its rate"


def _churn(url: str, is_over: threading.Event) -> int:
    count = 0
    with connected(url) as connection:
        channel = connection.channel()
        while not is_over.is_set():
            channel.queue_delete(declare(channel, unique("churn"), ("classic", "quorum")[count % 2]))
            count += 1
    return count


def run(nodes: list[Node], seconds: int) -> None:
    api, quiet, busy = Api(nodes[0].http_url()), nodes[0].url(), nodes[0].url("busy", "busy", "busy")
    api.put("vhosts/busy")
    api.add_user("busy", vhost="busy")
    _measure_quiet(quiet, "alone", seconds)

    is_over = threading.Event()
    with ThreadPoolExecutor(CHURNERS) as threads, contextlib.ExitStack() as ends:
        ends.callback(is_over.set)
        churners = [threads.submit(_churn, busy, is_over) for _ in range(CHURNERS)]
        loads = {name: start_load(busy, *it, f"--duration={2 * seconds + 4}s") for name, it in BUSY_LOADS.items()}
        for load in loads.values():
            ends.callback(load.kill)
        is_over.wait(2)
        _measure_quiet(quiet, "beside the busy one", seconds)
        is_over.set()
        for name, load in loads.items():
            print(f"  busy vhost, {name}: {report_of(load)['delivered']['megabytes_per_second']:.0f} MB/s")
    print(f"  busy vhost: {sum(churner.result() for churner in churners)} queues declared and deleted")
