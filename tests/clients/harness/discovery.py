"""Nodes that find each other by discovery, and the services that they look in."""

import contextlib
import json
import os
import shutil
import subprocess
import threading
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from harness import PATIENCE_SECONDS
from harness.client import eventually
from harness.cluster import SMALL_NODE, new_secret, operate, reserved_port
from harness.node import Node

HINT = "target_cluster_size_hint"
# Nothing of the shell's reaches a node, and nothing is asked of an address that the test has not named.
NO_AWS = dict.fromkeys((name for name in os.environ if name.startswith("AWS_")), "") | {
    "AWS_EC2_METADATA_DISABLED": "true"
}


class Fleet:
    """Nodes with one secret and one peer port, each on a loopback address of its own."""

    def __init__(self, home: Path, formation: Mapping[str, object], environment: Mapping[str, str] = NO_AWS) -> None:
        """`formation` has the keys under `cluster_formation.`."""
        self._home, self._formation, self._cleanup = home, formation, contextlib.ExitStack()
        self._environment = {**environment, "LEVERET_CLUSTER_SECRET": new_secret()}
        self.peer_port = self._cleanup.enter_context(reserved_port())
        self.nodes: list[Node] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for node in self.nodes if failure else ():
            print(f"--- {node.name}", node.output(), sep="\n")
        self._cleanup.close()

    def add(self, host: str, hint: int | None = 3) -> Node:
        """Not yet started."""
        formation = {**self._formation, **({HINT: hint} if hint else {})}
        keys = SMALL_NODE | {f"cluster_formation.{key}": value for key, value in formation.items()}
        keys |= {"distribution.listener.interface": host, "distribution.listener.port_range.min": self.peer_port}
        node = Node(self._home / host, *(f"{key} = {value}" for key, value in keys.items()))
        node.name, node.environment = f"n{len(self.nodes)}@{host}", dict(self._environment)
        self._cleanup.callback(shutil.rmtree, node.data_dir, ignore_errors=True)
        self._cleanup.callback(node.close)
        self.nodes.append(node)
        return node

    def begin_start(self) -> None:
        for node in self.nodes:
            if node.pid is None:
                node.begin_start()

    def become_one_cluster(self) -> None:
        """Starts those that are down, all at once."""
        self.begin_start()
        for node in self.nodes:
            node.finish_start()
        names = sorted(node.name for node in self.nodes)
        eventually(lambda: all(members(node) == names for node in self.nodes), f"all of {names} to know each other")
        assert len({status(node)["cluster"] for node in self.nodes}) == 1

    def form_and_grow(self, launch: Callable[[int], object]) -> None:
        """Three at once, and then a fourth that has no hint. `launch` adds the node with that number."""
        for number in range(3):
            launch(number)
        self.become_one_cluster()
        launch(3)
        self.nodes[3].config = [line for line in self.nodes[3].config if HINT not in line]
        self.become_one_cluster()


def status(node: Node) -> Any:
    return json.loads(operate(node, "status", "--json").stdout)


def members(node: Node) -> list[str]:
    return sorted(member["name"] for member in status(node)["nodes"])


def await_saying(node: Node, text: str) -> None:
    eventually(lambda: text in node.output(), f"{node.name} to say {text!r}")


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    # Of the query or the form.
    fields: dict[str, str]


@contextlib.contextmanager
def mock_service(answer: Callable[[Request], tuple[int, str]]) -> Iterator[int]:
    """Yields its port."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self) -> None:
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            headers = {name.lower(): value for name, value in self.headers.items()}
            code, text = answer(Request(url.path, headers, dict(parse_qsl(url.query or body))))
            self.send_response(code)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_PUT = reply

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def running(command: Sequence[object], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def fetch(url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> str | None:
    """`None` if it fails."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, dict(headers or {})), timeout=PATIENCE_SECONDS) as reply:
            return str(reply.read().decode())
    except OSError:
        return None
