"""A cluster of three, its standby, and a linked far site, with a network that can fail between any two."""

import contextlib
from pathlib import Path
from typing import Self

from harness.cluster import Cluster, reserved_port
from harness.node import Node
from harness.standby import Sites
from harness.wan import Wan

ROUND_TRIP_SECONDS = 0.02
# What has a fixed size is small, so that it is full by the end of the warm-up and passes for no leak. The
# memory limit is what bounds the stores' caches.
SETTINGS = {"journal.max_size": "32MiB", "stream.cache_size": "4MiB", "vm_memory_high_watermark.absolute": "256MiB"}
# Clients keep dialling a node that is down, so its port must not pass to anyone else meanwhile.
STREAM_PORTS: dict[Node, int] = {}


class Estate:
    """The cluster's nodes differ in what may happen to them.

    `steady` runs from start to end, so that a leak can show. `mortal` is also stopped and killed. `disposable` is also
    wiped, and so is no home to a classic queue that is accounted for.
    """

    def __init__(self, home: Path) -> None:
        self._cleanup = stack = contextlib.ExitStack()
        self.sites = stack.enter_context(Sites(home, (3, 1), ROUND_TRIP_SECONDS, SETTINGS, relayed=True))
        self.cluster = self.sites.primary
        self.steady, self.mortal, self.disposable = self.cluster.nodes
        self.standby = self.sites.b
        self._far_site = stack.enter_context(Cluster(home / "far", [{"cluster_name": "far"}], common=SETTINGS))
        [self.far] = self._far_site.nodes
        self.nodes = dict(zip(("n0", "n1", "n2"), self.cluster.nodes, strict=True))
        self.nodes |= {"standby": self.standby, "far": self.far}
        for node in self.nodes.values():
            node.config.append(f"shards = {2 if node is self.steady else 1}")
            STREAM_PORTS[node] = stack.enter_context(reserved_port())
            node.config.append(f"stream.listeners.tcp.kept = 127.0.0.1:{STREAM_PORTS[node]}")
        self.link_wans: dict[Node, Wan] = {
            node: stack.enter_context(Wan(node.port, ROUND_TRIP_SECONDS)) for node in (*self.cluster.nodes, self.far)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """After a failure the data stays, beside the logs."""
        for node in self.nodes.values() if failure else ():
            if node.running:
                node.kill()
            if node.data_dir.exists():
                node.data_dir.rename(node.data_dir.with_name("data-at-failure"))
        with contextlib.redirect_stdout(None):  # a cluster prints all its logs
            self._cleanup.close()

    def start(self) -> None:
        """Also ends every fault."""
        for wan in (*self.sites.wans, *self.link_wans.values()):
            wan.is_down = False
        for site in (self.cluster, self.sites.standby, self._far_site):
            site.undo_faults()

    def link_uri(self, node: Node) -> str:
        return f"amqp://guest:guest@127.0.0.1:{self.link_wans[node].port}"
