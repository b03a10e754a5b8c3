"""How one run on one broker becomes figures. A trial is given `leveret bench`'s arguments and how long to run."""

import time
from collections.abc import Callable

from benchmarks import usage
from benchmarks.brokers import Broker
from benchmarks.compare.deployment import Deployment
from benchmarks.compare.generator import Report, RunFailed, load
from benchmarks.compare.recorder import Recorder, Span
from benchmarks.compare.results import BROKER_CORES, DISK_RATE, GENERATOR_CORES, STOLEN, WRITTEN_PER_BYTE, Figures
from harness.api import Api
from harness.client import connected, eventually
from harness.cluster import is_listening
from harness.node import Node

Trial = Callable[[Deployment, str, float], Figures]
KIB, MIB = 1 << 10, 1 << 20
SETTLE_SECONDS = 2
RESTART_SECONDS = 600
POLL_SECONDS = 0.005
# Has a broker load its code, and leaves it no spare memory to hide a cost in.
GENTLE_WARM_UP = "amqp --size 16 --confirm-window 1 --messages 20"


def throughput(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    return _message_figures(*_pass_messages(deployment, arguments, seconds))


def volume(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    report, used = _pass_messages(deployment, arguments, seconds)
    cpu_us = used.growth("cpu", report["load"]) * 1e6
    per_mib = {"CPU µs/MiB": cpu_us / (report["delivered"]["body_bytes"] / MIB)}
    return {"MB/s": report["delivered"]["megabytes_per_second"]} | per_mib | _message_figures(report, used)


def latency(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    report, used = _pass_messages(deployment, arguments, seconds)
    return _latencies(report) | _message_figures(report, used)


def bindings(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    load(deployment, GENTLE_WARM_UP)
    report, used = _pass_messages(deployment, arguments, seconds)
    count, phase = report["workload"]["bindings"], report["bind"]
    return _message_figures(report, used) | {
        "bindings/s": count / phase["seconds"],
        "CPU µs/binding": used.growth("cpu", phase) * 1e6 / count,
        "KiB/binding": used.rise("memory", phase) / KIB / count,
    }


def connections(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    load(deployment, GENTLE_WARM_UP)
    report, used = _pass_messages(deployment, arguments, seconds)
    shape, phase = report["workload"], report["connect"]
    count = shape["queues"] * (shape["publishers_per_queue"] + shape["consumers_per_queue"])
    opening = {
        "connections/s": count / phase["seconds"],
        "CPU µs/connection": used.growth("cpu", phase) * 1e6 / count,
        "KiB/connection": used.rise("memory", report["load"]) / KIB / count,
    }
    return opening | _latencies(report) | _message_figures(report, used)


def across_shards(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    """Only two clients are connected, so two shards that write to sockets have one each."""
    [node] = deployment.nodes
    if not isinstance(node, Node):
        return throughput(deployment, arguments, seconds)
    shards = {thread.name: thread for thread in usage.shard_threads(node)}
    with Recorder(lambda: {name: usage.socket_bytes(thread) for name, thread in shards.items()}) as written:
        report, used = _pass_messages(deployment, arguments, seconds)
    readings = [written.within(name, report["load"]) for name in shards]
    # The readings at the edges may have caught a handshake or a goodbye.
    if sum(len(set(counts[1:-1])) > 1 for counts in readings) != 2:
        raise RunFailed("the publisher and the consumer were not seen on different shards")
    return _message_figures(report, used)


def across_nodes(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    near, far, *_ = deployment.nodes
    figures = throughput(deployment, f"{arguments} --queue-prefix across --consumer-uri {far.url()}", seconds)
    home = Api(far.http_url()).get("queues/%2F/across-0")["node"]
    if home != near.name:
        raise RunFailed(f"the queue is on {home}, and not with its publisher on {near.name}")
    return figures


def churn(deployment: Deployment, arguments: str, seconds: float) -> Figures:
    report, used = _recorded(deployment, f"{arguments} --duration {seconds:f}")
    per_cycle = used.growth("cpu", report["load"]) * 1e6 / report["cycles"]
    return {"cycles/s": report["cycles_per_second"], "CPU µs/cycle": per_cycle} | _cores(used, report["load"])


def backlog(deployment: Deployment, arguments: str, _seconds: float) -> Figures:
    """Fills a queue, kills the broker, starts it again and drains the queue, however long that takes."""
    [node], arguments = deployment.nodes, f"{arguments} --queue-prefix backlog --run-id 1 --keep-queues"
    idle_bytes = usage.resident_bytes(node)
    fill = load(deployment, f"{arguments} --consumers 0")
    time.sleep(SETTLE_SECONDS)
    full_bytes = usage.resident_bytes(node)
    node.kill()
    # A process's sockets may outlast it by a moment.
    eventually(lambda: not is_listening(node.port), "the killed broker's port to close")
    began = time.monotonic()
    node.begin_start()
    restart_seconds = _first_delivery(node, "backlog-0") - began
    node.finish_start()
    time.sleep(SETTLE_SECONDS)
    drain, used = _recorded(deployment, f"{arguments} --publishers 0")
    _require_verified(drain)
    return {
        "fill msg/s": fill["confirmed"]["messages_per_second"],
        "idle MiB": idle_bytes / MIB,
        "full MiB": full_bytes / MIB,
        "restart ms": restart_seconds * 1000,
        "drain msg/s": drain["delivered"]["messages_per_second"],
        "drain CPU µs/msg": used.growth("cpu", drain["load"]) * 1e6 / drain["delivered"]["messages"],
    } | _cores(used, drain["load"])


def _first_delivery(node: Broker, queue: str) -> float:
    """When it came. The message is not acknowledged, so it goes back."""
    deadline = time.monotonic() + RESTART_SECONDS
    while not is_listening(node.port):
        if not node.running or time.monotonic() > deadline:
            raise RunFailed("the broker did not start again")
        time.sleep(POLL_SECONDS)
    with connected(node.url()) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=1)
        method, _, _ = next(channel.consume(queue, inactivity_timeout=RESTART_SECONDS))
        if method is None:
            raise RunFailed("nothing was delivered after the restart")
        return time.monotonic()


def _recorded(deployment: Deployment, arguments: str) -> tuple[Report, Recorder]:
    counters = {"cpu": usage.cpu_seconds, "memory": usage.resident_bytes, "disk": usage.disk_bytes}

    def read_all() -> Figures:
        own: Figures = {name: sum(map(read, deployment.nodes)) for name, read in counters.items()}
        return own | {"stolen": usage.stolen_seconds()}

    with Recorder(read_all) as used:
        return load(deployment, arguments), used


def _pass_messages(deployment: Deployment, arguments: str, seconds: float) -> tuple[Report, Recorder]:
    # The broker is thrown away, which is quicker than deleting from it.
    report, used = _recorded(deployment, f"{arguments} --duration {seconds:f} --keep-queues")
    _require_verified(report)
    return report, used


def _require_verified(report: Report) -> None:
    if not report["verified"] or not report["delivered"]["messages"]:
        raise RunFailed("the messages were not all delivered and checked")


def _message_figures(report: Report, used: Recorder) -> Figures:
    phase, delivered = report["load"], report["delivered"]
    written_bytes = used.growth("disk", phase)
    return {
        "msg/s": delivered["messages_per_second"],
        "CPU µs/msg": used.growth("cpu", phase) * 1e6 / delivered["messages"],
        **_cores(used, phase),
        DISK_RATE: written_bytes / 1e6 / phase["seconds"],
        WRITTEN_PER_BYTE: written_bytes / delivered["body_bytes"],
    }


def _latencies(report: Report) -> Figures:
    return {f"{rank} ms": report["delivery_latency"][f"{rank}_us"] / 1000 for rank in ("p50", "p99")}


def _cores(used: Recorder, phase: Span) -> Figures:
    return {
        BROKER_CORES: used.growth("cpu", phase) / phase["seconds"],
        GENERATOR_CORES: phase["generator_cpu_seconds"] / phase["seconds"],
        STOLEN: 100 * used.growth("stolen", phase) / phase["seconds"],
    }
