"""What is run, and what Leveret is to reach."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benchmarks.compare import trials
from benchmarks.compare.results import LEVERET, ONE_SHARD, RABBITMQ, TENTH, TWO_SHARDS

# Turns a full size into the one for this run.
Scaled = Callable[[int], int]


@dataclass(frozen=True)
class Workload:
    title: str
    # Those of `leveret bench`. Where they have no size to scale, a tenth of the workload is a tenth of the time.
    arguments: str | Callable[[Scaled], str]
    # How many times better than RabbitMQ each of these figures is to be.
    targets: Mapping[str, float] = field(default_factory=dict)
    trial: trials.Trial = trials.throughput
    # Figures per unit of work, which may not grow from a tenth of the size to all of it.
    costs: tuple[str, ...] = ()
    # Where the disk may be the limit: about how much Leveret's journal writes at a time.
    write_size: str | None = None
    nodes: int = 1
    tls: bool = False
    # Not where memory is measured.
    warms_up: bool = True

    def contenders(self) -> list[str]:
        """The first is compared with the second."""
        return [LEVERET, RABBITMQ, *[TENTH] * bool(self.costs)] if self.targets else [TWO_SHARDS, ONE_SHARD]

    def arguments_at(self, scale: float) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return self.arguments(lambda size: max(1, round(size * scale)))


# Without a bound, a publisher that outruns its consumer would turn each of these into a test of backlogs.
FLOW = "amqp --max-backlog 20000"
QUORUM = f"{FLOW} --queue-type quorum"
MANY_QUEUES = f"{QUORUM} --queues 100 --confirm-window 20 --ack-every 1"
TINY = f"{FLOW} --size 16 --transient"
TENFOLD, AHEAD, PER_MESSAGE = {"msg/s": 10}, {"msg/s": 1}, ("CPU µs/msg",)

HEADLINE = {
    "transient-16B": Workload("Transient, 16 B", f"{TINY} --confirm-window 0", TENFOLD),
    "classic-1KiB": Workload("Classic queue, 1 KiB", FLOW, TENFOLD, write_size="1MiB"),
    "quorum-1KiB": Workload("Quorum queue, 1 KiB", QUORUM, TENFOLD, write_size="1MiB"),
    "stream-1KiB": Workload("Stream, 1 KiB", f"{FLOW} --queue-type stream", TENFOLD, write_size="1MiB"),
    "quorum-100-queues": Workload("100 quorum queues", MANY_QUEUES, TENFOLD, write_size="1MiB"),
    "quorum-one-by-one": Workload(
        "One confirm at a time", f"{QUORUM} --confirm-window 1 --ack-every 1", {"msg/s": 1.5}, write_size="1KiB"
    ),
    "backlog-2M": Workload(
        "A backlog of 2 million",
        lambda scaled: f"amqp --queue-type quorum --size 256 --messages {scaled(2_000_000)}",
        {"idle MiB": 3, "full MiB": 5, "restart ms": 10, "drain msg/s": 10},
        trials.backlog,
        warms_up=False,
    ),
    "cluster-quorum-1KiB": Workload("Three nodes, quorum queue", QUORUM, TENFOLD, write_size="1MiB", nodes=3),
    "cluster-latency": Workload(
        "Three nodes, 5,000 a second", f"{QUORUM} --rate 5000", {"p99 ms": 3}, trials.latency, nodes=3
    ),
}


def _churn(title: str, subject: str) -> Workload:
    return Workload(title, f"churn {subject}", {"cycles/s": 1}, trials.churn, ("CPU µs/cycle",))


GROWTH = {
    "fan-out-100": Workload(
        "Fan-out to 100 classic queues, counted in deliveries",
        lambda scaled: f"amqp --exchange fanout --queues {scaled(100)} --confirm-window 100 --max-backlog 200",
        AHEAD,
        costs=PER_MESSAGE,
        write_size="2MiB",
    ),
    "topic-100k": Workload(
        "A topic exchange with 100,000 bindings",
        lambda scaled: f"{TINY} --exchange topic --queues 10 --bindings {10 * scaled(10_000)}",
        AHEAD | {"bindings/s": 1},
        trials.bindings,
        (*PER_MESSAGE, "CPU µs/binding", "KiB/binding"),
        warms_up=False,
    ),
    "quorum-1MiB": Workload(
        "Quorum queue, 1 MiB",
        lambda scaled: (
            f"amqp --queue-type quorum --size {scaled(1024)}KiB --confirm-window 16 --max-backlog 64 --prefetch 16"
        ),
        {"MB/s": 1},
        trials.volume,
        ("CPU µs/MiB",),
        write_size="2MiB",
    ),
    "tls": Workload("TLS, transient, 1 KiB", f"{FLOW} --transient", AHEAD, costs=PER_MESSAGE, tls=True),
    "connections-10k": Workload(
        "10,000 connections, and 2,000 messages a second between them",
        lambda scaled: (
            f"amqp --queues {scaled(100)} --publishers 50 --consumers 50 --ack-every 1 --rate {20 * scaled(100)}"
        ),
        {"connections/s": 1, "KiB/connection": 1, "p99 ms": 1, "CPU µs/msg": 1},
        trials.connections,
        (*PER_MESSAGE, "CPU µs/connection", "KiB/connection"),
        warms_up=False,
    ),
    "connection-churn": _churn("Opening and closing connections", "connections"),
    "classic-churn": _churn("Declaring, using and deleting classic queues", "queues"),
    "quorum-churn": _churn("Declaring, using and deleting quorum queues", "queues --queue-type quorum"),
    "across-shards": Workload(
        "Publisher and consumer on different shards", f"{FLOW} --transient", AHEAD, trials.across_shards, PER_MESSAGE
    ),
    "across-nodes": Workload(
        "Publisher and consumer on different nodes",
        f"{FLOW} --transient",
        AHEAD,
        trials.across_nodes,
        PER_MESSAGE,
        nodes=3,
    ),
}

SHARDS = {
    "shards-100-queues": Workload("100 quorum queues", MANY_QUEUES, write_size="1MiB"),
    "shards-transient": Workload("8 queues, transient, 16 B", f"{TINY} --queues 8"),
    "shards-topic": Workload(
        "The same through 10,000 topic bindings", f"{TINY} --queues 8 --exchange topic --bindings 10000"
    ),
}

WORKLOADS = HEADLINE | GROWTH | SHARDS
