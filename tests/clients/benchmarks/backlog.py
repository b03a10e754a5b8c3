"""What millions of waiting messages cost one node, and whether they leave it in order and on time."""

import argparse
import bisect
import itertools
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from pika.data import LongLong
from pika.spec import BasicProperties

from benchmarks import bulk
from benchmarks.brokers import leveret
from harness import PATIENCE_SECONDS
from harness.client import now_ms, ready_count
from harness.cluster import channel_on, declare_on
from harness.node import Node
from harness.wire import Wire

PRIORITIES = range(10)
HIGHEST_NORMAL_PRIORITY = 4  # in a quorum queue
ON_TIME_MS = 100


def report_memory(node: Node, when: str) -> None:
    print(f"{when}: {node.resident_mib()} MiB resident, {node.resident_mib(peak=True)} MiB at the peak so far")


def report_rate(what: str, count: int, began: float) -> None:
    seconds = time.monotonic() - began
    print(f"{count} messages {what} in {seconds:.1f} s, {count / seconds:.0f} a second")


def fill(node: Node, count: int, draw: Callable[[], int], preamble_for: Callable[[int], bytes]) -> None:
    began = time.monotonic()
    bulk.publish(node.url(), count, draw, preamble_for)
    report_rate("confirmed", count, began)


def check_empty(node: Node, queue: str) -> None:
    with channel_on(node) as channel:
        left = ready_count(channel, queue)
    assert not left, f"{left} messages are left over"
    print("every message came once")
    report_memory(node, "afterwards")


def priorities(node: Node, queue_type: str, count: int) -> None:
    """A backlog with random priorities from 0 to 9, which is then drained."""
    is_strict = queue_type == "classic"
    queue = declare_on(node, queue_type, **({"max_priority": PRIORITIES[-1]} if is_strict else {}))
    preambles = [
        bulk.preamble(queue, b"".join(BasicProperties(delivery_mode=2, priority=priority).encode()))
        for priority in PRIORITIES
    ]
    chance = random.Random(0).random
    fill(node, count, lambda: int(chance() * len(preambles)), preambles.__getitem__)
    report_memory(node, "while all wait")

    levels = [priority if is_strict else int(priority > HIGHEST_NORMAL_PRIORITY) for priority in PRIORITIES]
    latest, ceiling, began = dict.fromkeys(levels, -1), PRIORITIES[-1], time.monotonic()
    with Wire.opened(node.url()) as wire:
        for messages in bulk.consume(wire, queue, count):
            for number, priority in messages:
                level = levels[priority]
                assert number > latest[level], f"message {number} was overtaken within its level"
                latest[level] = number
                if is_strict:
                    assert priority <= ceiling, f"message {number} of priority {priority} came after one of {ceiling}"
                    ceiling = priority
    report_rate("delivered in order", count, began)
    check_empty(node, queue)


def delays(node: Node, queue_type: str, count: int, lead_seconds: int, spread_seconds: int) -> None:
    """A backlog with random delivery times, and a consumer that waits for them."""
    queue, placeholder = declare_on(node, queue_type), b"deadline"
    headers = {"x-opt-delivery-time": LongLong(int.from_bytes(placeholder))}
    properties = b"".join(BasicProperties(delivery_mode=2, headers=headers).encode())
    before, after = bulk.preamble(queue, properties).split(placeholder)
    opens_ms, spread_ms, chance = now_ms() + lead_seconds * 1000, spread_seconds * 1000, random.Random(0).random
    fill(node, count, lambda: opens_ms + int(chance() * spread_ms), lambda due: before + due.to_bytes(8) + after)
    spare_seconds = (opens_ms - now_ms()) / 1000 - 1
    if spare_seconds < 0:
        raise SystemExit(f"error: publishing ran into the delivery times; raise --lead from {lead_seconds}")

    # On a timer, so that this thread is already reading and sees an early message as early.
    last_look = threading.Timer(spare_seconds, report_memory, [node, "while all wait"])
    last_look.daemon = True
    last_look.start()
    lateness_ms: Counter[int] = Counter()
    with Wire.opened(node.url()) as wire:
        wire.socket.settimeout(lead_seconds + PATIENCE_SECONDS)
        for messages in bulk.consume(wire, queue, count):
            arrived_ms = now_ms()
            lateness_ms.update([arrived_ms - due for _, due in messages])
            wire.socket.settimeout(max(0, opens_ms + spread_ms - arrived_ms) / 1000 + PATIENCE_SECONDS)
    report_lateness(lateness_ms)
    check_empty(node, queue)


def report_lateness(lateness_ms: Counter[int]) -> None:
    values, count = sorted(lateness_ms), lateness_ms.total()
    ranks = list(itertools.accumulate(lateness_ms[value] for value in values))
    median, p99 = (values[bisect.bisect_left(ranks, share * count)] for share in (0.5, 0.99))
    early = sum(lateness_ms[value] for value in values if value < 0)
    on_time = sum(lateness_ms[value] for value in values if 0 <= value <= ON_TIME_MS)
    print(f"{early} messages came early, {on_time / count:.3%} within {ON_TIME_MS} ms of their time")
    print(f"lateness: p50 {median} ms, p99 {p99} ms, max {values[-1]} ms")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--dir", default="/var/tmp", help="where the node keeps its data meanwhile")
    common.add_argument("--messages", type=positive, default=10_000_000)
    common.add_argument("--queue-type", choices=["classic", "quorum"], default="quorum")
    parser = argparse.ArgumentParser(prog="benches/backlog", description=__doc__)
    benchmarks = parser.add_subparsers(dest="benchmark", required=True)
    benchmarks.add_parser("priorities", parents=[common], help=priorities.__doc__)
    delayed = benchmarks.add_parser("delays", parents=[common], help=delays.__doc__)
    delayed.add_argument("--lead", type=positive, default=90, help="seconds from the start to the first delivery time")
    delayed.add_argument("--spread", type=positive, default=300, help="seconds from there to the last")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.dir) as home, leveret(Path(home)) as node:
        report_memory(node, "empty")
        if options.benchmark == "priorities":
            priorities(node, options.queue_type, options.messages)
        else:
            delays(node, options.queue_type, options.messages, options.lead, options.spread)


if __name__ == "__main__":
    main()
