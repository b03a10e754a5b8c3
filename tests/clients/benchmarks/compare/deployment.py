"""One node or a cluster of either broker, new for each run, so that none inherits another's heap or files."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.brokers import Broker
from harness import rabbitmq
from harness.certificates import Certificate
from harness.cluster import Cluster, reserved_port
from harness.node import Node


@dataclass(frozen=True)
class Deployment:
    nodes: Sequence[Broker]
    # What tells `leveret bench` how to reach the first node.
    address_flags: list[str]


@contextlib.contextmanager
def deployed(folder: Path, *, is_leveret: bool, nodes: int, tls: bool, shards: int | None) -> Iterator[Deployment]:
    # What the last run left for the kernel to write would otherwise slow this one.
    os.sync()
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        config: dict[str, object] = {"shards": shards} if shards else {}
        tls_flags = []
        if tls:
            port, authority = cleanup.enter_context(reserved_port()), Certificate.authority(home)
            own = authority.issue("/CN=broker")
            config["listeners.ssl.1"] = f"127.0.0.1:{port}"
            config |= {"ssl_options.certfile": own.file, "ssl_options.keyfile": own.key}
            tls_flags = ["--uri", f"amqps://127.0.0.1:{port}", "--ca-file", str(authority.file)]
        brokers: Sequence[Broker]
        if is_leveret:
            brokers = cleanup.enter_context(_leveret(home, nodes, config))
        else:
            brokers = cleanup.enter_context(rabbitmq.cluster(home, nodes, config))
        yield Deployment(brokers, tls_flags or ["--uri", brokers[0].url()])


@contextlib.contextmanager
def _leveret(home: Path, nodes: int, config: Mapping[str, object]) -> Iterator[list[Node]]:
    if nodes > 1:
        # The harness prints the logs, which only a failing test needs.
        with contextlib.redirect_stdout(io.StringIO()), Cluster(home, [{}] * nodes, common=config) as cluster:
            cluster.start()
            cluster.await_whole()
            yield cluster.nodes
        return
    lines = [f"{key} = {value}" for key, value in config.items()]
    with reserved_port() as port, contextlib.closing(Node(home, *lines)) as node:
        node.port = port
        node.start()
        yield [node]
