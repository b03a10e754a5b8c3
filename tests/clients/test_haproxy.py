"""Real HAProxy before three nodes, with the configuration that the docs show."""

import contextlib
import csv
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness.api import Api
from harness.client import eventually
from harness.cluster import Cluster, reserved_port
from harness.node import REPOSITORY, Node
from harness.traffic import Traffic

SHIPPED = (REPOSITORY / "node/deploy/haproxy.cfg").read_text()


class Balancer(Node):
    """To clients it is one node."""

    def __init__(self, home: Path, port: int, nodes: list[Node]) -> None:
        super().__init__(home)
        self.name, self.port, self._nodes, self._stats = "haproxy", port, nodes, home / "stats"

    @contextlib.contextmanager
    def running_haproxy(self) -> Iterator[None]:
        # The path is relative because a socket's may be only so long.
        changes = {"bind :5672": f"bind 127.0.0.1:{self.port}", "global": "global\n    stats socket unix@stats"}
        for number, node in enumerate(self._nodes, 1):
            changes[f"10.0.0.{number}:5672 port 15672"] = f"127.0.0.1:{node.port} port {node.http_port}"
        config, home = SHIPPED, self._stats.parent
        for shipped, local in changes.items():
            assert config.count(shipped) == 1, shipped
            config = config.replace(shipped, local)
        assert "10.0.0." not in config
        (home / "haproxy.cfg").write_text(config)
        command = [shutil.which("haproxy") or "/usr/sbin/haproxy", "-db", "-f", "haproxy.cfg"]
        with subprocess.Popen(command, cwd=home) as process:
            try:
                eventually(self._stats.exists, "HAProxy to start")
                yield
            finally:
                process.kill()

    def await_verdict(self, node: Node, status: str, check_code: str | None = None) -> None:
        def holds() -> bool:
            with contextlib.chdir(self._stats.parent), socket.socket(socket.AF_UNIX) as link:
                link.connect("stats")
                link.sendall(b"show stat\n")
                rows = {row["svname"]: row for row in csv.DictReader(link.makefile())}
            row = rows[f"node{self._nodes.index(node) + 1}"]
            return row["status"] == status and check_code in (None, row["check_code"])

        eventually(holds, f"HAProxy to have {node.name} {status}")


def test_the_docs_show_the_shipped_configuration() -> None:
    assert SHIPPED in (REPOSITORY / "docs/load-balancing.md").read_text()


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_recovering_clients_lose_no_confirmed_message(new_cluster: Callable[..., Cluster], tmp_path: Path) -> None:
    cluster = new_cluster(configs=[{"proxy_protocol": "true"}] * 3, relayed=True)
    with contextlib.ExitStack() as cleanup:
        for node in cluster.nodes:
            node.http_port = cleanup.enter_context(reserved_port())
        cluster.start()
        first, second, third = cluster.nodes
        api = Api(first.http_url())
        api.put("queues/%2F/orders", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
        balancer = Balancer(tmp_path / "haproxy", cleanup.enter_context(reserved_port()), cluster.nodes)
        cleanup.enter_context(balancer.running_haproxy())
        traffic = cleanup.enter_context(Traffic("orders", "quorum", reconnects=True))
        traffic.publish_on(*[balancer] * 3)
        traffic.consume_on(*[balancer] * 3)
        traffic.await_progress()
        assert len({row["node"] for row in api.get("connections")}) > 1

        def ride_out(node: Node, check_code: str | None, undo: Callable[[], object] = cluster.undo_faults) -> None:
            balancer.await_verdict(node, "DOWN", check_code)
            traffic.await_progress()
            undo()
            cluster.await_whole()
            balancer.await_verdict(node, "UP", "200")
            traffic.await_progress()

        for node in cluster.nodes:
            node.stop()
            ride_out(node, None)
        first.kill()
        ride_out(first, None)
        cluster.command(second, "drain")
        ride_out(second, "503", lambda: cluster.command(second, "revive"))
        cluster.relay.isolate(third)
        ride_out(third, "503")
        traffic.settle(balancer)
