"""A primary and its standby, with a slow network between them."""

import contextlib
import json
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from harness.client import eventually, now_ms
from harness.cluster import SMALL_NODE, Cluster, new_secret, reserved_port
from harness.control import run
from harness.node import Node
from harness.wan import Wan


def run_on(node: Node, *arguments: object) -> subprocess.CompletedProcess[str]:
    return run(*map(str, arguments), "--data-dir", str(node.data_dir))


def report(node: Node, *arguments: object) -> Any:
    """What the command prints with `--json`. It must succeed."""
    done = run_on(node, *arguments, "--json")
    assert done.returncode == 0, f"{arguments} on {node.name}: {done.stdout}{done.stderr}"
    return json.loads(done.stdout)


def await_status(node: Node, holds: Callable[[Any], object], what: str) -> Any:
    status: Any = None

    def look() -> object:
        nonlocal status
        time.sleep(0.05)
        status = report(node, "standby", "status")
        return holds(status)

    try:
        eventually(look, what)
    finally:
        print(status)
    return status


def catch_up(node: Node) -> Any:
    """Until this standby has all that its primary has committed by now."""
    began = now_ms()

    def has_it_all(status: Any) -> bool:
        is_known = status["lag_seconds"] is not None and not status["incomplete_queues"]
        return is_known and now_ms() - status["lag_seconds"] * 1000 > began + 200

    return await_status(node, has_it_all, "the standby to catch up")


class Sites:
    """Neither is started. Only the standby dials, through one `Wan` for each of the primary's nodes."""

    def __init__(
        self,
        home: Path,
        sizes: tuple[int, int] = (1, 1),
        round_trip_seconds: float = 0.1,
        common: Mapping[str, object] = SMALL_NODE,
        relayed: bool = False,
    ) -> None:
        self._cleanup = enter = contextlib.ExitStack()
        ports = [enter.enter_context(reserved_port()) for _ in range(sizes[0])]
        self.wans = [enter.enter_context(Wan(port, round_trip_seconds)) for port in ports]
        listening = [{"standby.listeners.tcp.1": f"127.0.0.1:{port}"} for port in ports]
        dialling = {f"standby.primary.{number}": f"127.0.0.1:{wan.port}" for number, wan in enumerate(self.wans)}
        self.primary = enter.enter_context(Cluster(home / "primary", listening, relayed, common))
        self.standby = enter.enter_context(Cluster(home / "standby", [dialling] * sizes[1], common=common))
        self.secret = new_secret()
        for node in (*self.primary.nodes, *self.standby.nodes):
            node.environment["LEVERET_STANDBY_SECRET"] = self.secret
        self.a, self.b = self.primary.nodes[-1], self.standby.nodes[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        self.primary.start()
        self.standby.start()

    def cut(self, stays_down: bool = False) -> None:
        for wan in self.wans:
            wan.is_down = stays_down
            wan.cut()
