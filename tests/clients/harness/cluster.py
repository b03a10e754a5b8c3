"""Nodes on loopback that form one cluster from a `classic_config` list."""

import contextlib
import json
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pika.adapters.blocking_connection import BlockingChannel

from harness import PATIENCE_SECONDS
from harness.client import confirming, connected, declare, eventually, unique
from harness.node import Node, binary
from harness.relay import Relay

# Longer than the silence after which nodes take a peer for down.
OUTAGE_SECONDS = 2.0
STATUS_POLL_SECONDS = 0.05
SMALL_NODE = {"shards": 1, "journal.max_size": "32MiB"}
SMALL_CONFIG = tuple(f"{key} = {value}" for key, value in SMALL_NODE.items())


def new_secret() -> str:
    return secrets.token_hex(16)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Bound but not listening: a node can listen there, and the kernel gives it to nobody else while that is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def channel_on(node: Node) -> Iterator[BlockingChannel]:
    """In confirm mode, on a connection of its own."""
    with connected(node.url()) as connection:
        yield confirming(connection)


def declare_on(node: Node, queue_type: str, **features: Any) -> str:
    """A new durable queue, which that node leads or holds."""
    with channel_on(node) as channel:
        return declare(channel, unique(queue_type), queue_type, **features)


def operate(node: Node, *arguments: str, stdin: int = subprocess.DEVNULL) -> subprocess.CompletedProcess[str]:
    """Runs `leveret cluster` on that node's data directory."""
    command = [str(binary()), "cluster", *arguments, "--data-dir", str(node.data_dir)]
    return subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)


class Cluster:
    """One node for each entry of `configs`, which holds its own keys. A node keeps its ports across restarts."""

    def __init__(
        self,
        home: Path,
        configs: Sequence[Mapping[str, object]] = ({}, {}, {}),
        relayed: bool = False,
        common: Mapping[str, object] = SMALL_NODE,
    ):
        self._cleanup = contextlib.ExitStack()
        self.nodes = [Node(home / f"n{number}") for number in range(len(configs))]
        self.peer_ports = {node: self._cleanup.enter_context(reserved_port()) for node in self.nodes}
        self.secret = new_secret()
        self._printed = dict.fromkeys(self.nodes, 0)
        self._relay = Relay(self.nodes, list(self.peer_ports.values())) if relayed else None
        if self._relay:
            self._cleanup.callback(self._relay.close)
        listed_ports = self._relay.ports if self._relay else self.peer_ports.values()
        members = {
            f"cluster_formation.classic_config.nodes.{number + 1}": f"n{number}@127.0.0.1:{port}"
            for number, port in enumerate(listed_ports)
        }
        for number, (node, own) in enumerate(zip(self.nodes, configs, strict=True)):
            node.name, node.port = f"n{number}@127.0.0.1", self._cleanup.enter_context(reserved_port())
            peering = {
                "distribution.listener.interface": "127.0.0.1",
                "distribution.listener.port_range.min": self.peer_ports[node],
                "cluster_secret_file": self._secret_file(node),
            }
            node.config = [f"{key} = {value}" for key, value in {**common, **members, **peering, **own}.items()]
            self.set_secrets(node, self.secret)
            self._cleanup.callback(shutil.rmtree, node.data_dir, ignore_errors=True)
            self._cleanup.callback(node.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.print_output()
        self._cleanup.close()

    @property
    def relay(self) -> Relay:
        assert self._relay, "partitions need `relayed=True`"
        return self._relay

    def start(self) -> None:
        """Starts every node that is down, all at once."""
        down = [node for node in self.nodes if node.pid is None]
        for node in down:
            node.begin_start()
        for node in self.nodes:
            node.finish_start()

    def unlist(self, *outsiders: Node) -> None:
        """Before the first start. Each of these then runs alone, though with the cluster's secret."""
        names = tuple(f"= {outsider.name}:" for outsider in outsiders)
        for node in self.nodes:
            unwanted = ("classic_config",) if node in outsiders else names
            node.config = [line for line in node.config if not any(text in line for text in unwanted)]

    def restore(self) -> None:
        self.undo_faults()
        self.await_whole()

    def undo_faults(self) -> None:
        if self._relay:
            self._relay.heal()
        for node in self.nodes:
            if node.pid is not None:
                node.thaw()
        self.start()

    def set_secrets(self, node: Node, *lines: str) -> None:
        draft = self._secret_file(node).with_suffix(".new")
        draft.touch(mode=0o600)
        draft.write_text("\n".join(lines))
        draft.replace(self._secret_file(node))

    def command(self, node: Node, *arguments: str) -> Any:
        """What `leveret cluster ... --json` prints. It must succeed."""
        done = self._run(node, *arguments)
        assert done.returncode == 0, f"`cluster {' '.join(arguments)}` on {node.name}: {done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def is_whole(self, node: Node) -> bool:
        """Whether, as that node sees it, every replica is caught up, undamaged and a voter."""
        done = self._run(node, "status")
        assert done.stdout, f"no status from {node.name}: {done.stderr}"
        return bool(json.loads(done.stdout)["is_whole"])

    def await_whole(self) -> None:
        def all_agree() -> bool:
            time.sleep(STATUS_POLL_SECONDS)
            return all(map(self.is_whole, self.nodes))

        eventually(all_agree, "the cluster to be whole")

    def print_output(self) -> None:
        """What is new since the last call. pytest shows it only beside a failure."""
        for node in self.nodes:
            lines = node.output().splitlines()
            # Standard output comes first, and shifts the logs as it grows.
            logs = [line for line in lines if not line.startswith("Leveret is listening")]
            print(f"--- {node.name}", *logs[self._printed[node] :], sep="\n")
            self._printed[node] = len(logs)

    def _run(self, node: Node, *arguments: str) -> subprocess.CompletedProcess[str]:
        return operate(node, *arguments, "--json")

    @staticmethod
    def _secret_file(node: Node) -> Path:
        return node.data_dir.with_name("secret")
