"""What thousands of idle quorum queues cost, and how quickly they and some busy ones get over a node's death."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pika
from pika.channel import Channel

from benchmarks.usage import cpu_seconds
from harness.cluster import Cluster, channel_on
from harness.node import Node

DECLARERS = 6
SETTLE_SECONDS = 5
# Long enough to take in the compression of segments that have gone cold.
IDLE_SECONDS = 120
BUSY_INTERVAL_SECONDS = 0.02
IDLE_SAMPLES = 200


def declare(node: Node, names: list[str]) -> None:
    with channel_on(node) as channel:
        for name in names:
            channel.queue_declare(name, durable=True, arguments={"x-queue-type": "quorum"})
            channel.basic_publish("", name, b"x" * 100)


def report_idle(cluster: Cluster) -> None:
    time.sleep(SETTLE_SECONDS)
    before = [cpu_seconds(node) for node in cluster.nodes]
    time.sleep(IDLE_SECONDS)
    for node, spent in zip(cluster.nodes, before, strict=True):
        share = (cpu_seconds(node) - spent) / IDLE_SECONDS
        print(f"idle, {node.name}: {share:.1%} of a core, {node.resident_mib()} MiB")
    restless = [queue for queue in cluster.command(cluster.nodes[0], "status")["queues"] if not queue["is_at_rest"]]
    assert not restless, f"{len(restless)} queues are still at work, such as {restless[:3]}"


def report_restart(node: Node, queue: str, how: str) -> None:
    began = time.monotonic()
    node.start()
    with channel_on(node) as channel:
        channel.basic_publish("", queue, b"x")
    print(f"from a start after {how} to a confirm: {time.monotonic() - began:.2f} s")


class BusyQueues:
    """A channel for each queue, which publishes again shortly after each confirm."""

    def __init__(self, node: Node, queues: list[str]) -> None:
        self.confirmed_at: dict[str, list[float]] = {queue: [] for queue in queues}
        self._connection = pika.SelectConnection(pika.URLParameters(node.url()), lambda _: self._open_channels())
        self._thread = threading.Thread(target=self._connection.ioloop.start, daemon=True)
        self._thread.start()

    def _open_channels(self) -> None:
        for queue in self.confirmed_at:
            self._keep_busy(queue)

    def _keep_busy(self, queue: str) -> None:
        def publish() -> None:
            channel.basic_publish("", queue, b"x" * 100)

        def confirmed(_: object) -> None:
            self.confirmed_at[queue].append(time.monotonic())
            self._connection.ioloop.call_later(BUSY_INTERVAL_SECONDS, publish)

        def opened(channel: Channel) -> None:
            channel.confirm_delivery(confirmed, lambda _: publish())

        channel = self._connection.channel(on_open_callback=opened)

    def stop(self) -> None:
        self._connection.ioloop.add_callback_threadsafe(self._connection.ioloop.stop)
        self._thread.join()


def run(cluster: Cluster, queues: int, busy: int) -> None:
    first, second, third = cluster.nodes
    idle = [[f"idle-{number}" for number in range(part, queues, DECLARERS)] for part in range(DECLARERS)]
    busy_names, began = [f"busy-{number}" for number in range(busy)], time.monotonic()
    with ThreadPoolExecutor(DECLARERS) as pool:
        list(pool.map(declare, cluster.nodes * 2, idle))
    print(f"{queues} queues declared, each with a message, in {time.monotonic() - began:.1f} s")

    third.kill()
    report_restart(third, idle[2][0], "SIGKILL")
    cluster.await_whole()
    third.stop()
    report_restart(third, idle[2][1], "SIGTERM")
    cluster.await_whole()
    report_idle(cluster)

    declare(first, busy_names)
    traffic = BusyQueues(second, busy_names)
    time.sleep(3)
    killed_at = time.monotonic()
    first.kill()
    time.sleep(3)
    traffic.stop()
    # The second, since the first may have been on its way already.
    resumed = sorted([at for at in times if at > killed_at][1] - killed_at for times in traffic.confirmed_at.values())
    print(f"{busy} busy queues confirm again: median {resumed[busy // 2]:.3f} s, last {resumed[-1]:.3f} s")

    waits = []
    with channel_on(second) as channel:
        for name in idle[0][:IDLE_SAMPLES]:
            began = time.monotonic()
            channel.basic_publish("", name, b"x")
            waits.append(time.monotonic() - began)
    median, worst = sorted(waits)[len(waits) // 2], max(waits)
    print(f"{len(waits)} idle queues of the dead node confirm: median {median:.3f} s, worst {worst:.3f} s")
