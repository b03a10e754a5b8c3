"""A throwaway RabbitMQ node on loopback: Debian's, the one whose start script RABBITMQ_SERVER names, or conda's."""

import contextlib
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote

from harness.api import Api
from harness.cluster import reserved_port
from harness.node import REPOSITORY

SCRIPT = os.environ.get("RABBITMQ_SERVER", "/usr/lib/rabbitmq/bin/rabbitmq-server")
CONDA_PREFIX = Path(os.environ.get("RABBITMQ_CONDA_PREFIX", REPOSITORY / "target/conda/rabbitmq"))
START_SECONDS = 120


class RabbitMQ:
    """It keeps its ports across restarts, and shares the port mapper and the cookie of a node that it is `beside`."""

    def __init__(
        self, home: Path, *, from_conda: bool = False, streams: bool = False, beside: "RabbitMQ | None" = None
    ) -> None:
        home.mkdir()
        self.name = "test@localhost"
        self.config: dict[str, object] = {}
        self._first: RabbitMQ = beside or self
        self._mapper: subprocess.Popen[bytes] | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._cookie: str = beside._cookie if beside else secrets.token_hex(16)
        (home / ".erlang.cookie").touch(mode=0o600)
        (home / ".erlang.cookie").write_text(self._cookie)
        self._script = str(CONDA_PREFIX / "lib/rabbitmq/sbin/rabbitmq-server") if from_conda else SCRIPT
        self._path = f"{CONDA_PREFIX}/bin:" * from_conda + os.environ["PATH"]
        self._home = home
        self._cleanup = contextlib.ExitStack()
        ports = (self._cleanup.enter_context(reserved_port()) for _ in range(4))
        self.port, self._http_port, self._peer_port, self._mapper_port = ports
        self._stream_port = self._cleanup.enter_context(reserved_port()) if streams else None

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.poll() is None

    @property
    def pid(self) -> int:
        """Erlang's, which is a child of the start script."""
        return int((self._home / "pid").read_text())

    def stream_port(self) -> int:
        assert self._stream_port, "the stream protocol needs `streams=True`"
        return self._stream_port

    def http_url(self) -> str:
        return f"http://127.0.0.1:{self._http_port}"

    def url(self, user: str = "guest", password: str = "guest", vhost: str = "/") -> str:
        user, password, vhost = (quote(part, safe="") for part in (user, password, vhost))
        return f"amqp://{user}:{password}@127.0.0.1:{self.port}/{vhost}"

    def begin_start(self) -> None:
        config: dict[str, object] = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "management.tcp.ip": "127.0.0.1",
            "management.tcp.port": self._http_port,
            "distribution.listener.interface": "127.0.0.1",
        }
        plugins = "rabbitmq_management,rabbitmq_shovel,rabbitmq_federation"
        if self._stream_port:
            plugins += ",rabbitmq_stream,rabbitmq_stream_management"
            config["stream.listeners.tcp.1"] = f"127.0.0.1:{self._stream_port}"
            config["stream.advertised_host"] = "127.0.0.1"
        lines = [f"{key} = {value}\n" for key, value in (config | self.config).items()]
        (self._home / "rabbitmq.conf").write_text("".join(lines))
        (self._home / "plugins").write_text(f"[{plugins}].")
        (self._home / "pid").unlink(missing_ok=True)
        # Erlang would otherwise leave a port mapper running.
        self._first._mapper = self._first._mapper or self._first._spawn("epmd")
        self._server = self._spawn(self._script)

    def finish_start(self) -> None:
        self._await(self._is_ready, "started")

    def kill(self) -> None:
        """SIGKILL."""
        assert self._server, "the node was not started"
        _kill_group(self._server)
        self._server = None

    def __enter__(self) -> Self:
        with self._cleanup:
            self.begin_start()
            self.finish_start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def await_members(self, count: int) -> None:
        api = Api(self.http_url())
        self._await(lambda: sum(node["running"] for node in api.get("nodes")) == count, "formed its cluster")

    def _await(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not condition():
            assert self.running, (self._home / "output").read_text()
            assert time.monotonic() < deadline, f"RabbitMQ has not {what}"
            time.sleep(0.2)

    def _is_ready(self) -> bool:
        port = self._stream_port or self.port
        with contextlib.suppress(OSError):
            return Api(self.http_url()).request("GET", f"health/checks/port-listener/{port}").status == 200
        return False

    def _spawn(self, program: str) -> subprocess.Popen[bytes]:
        environment = {
            "HOME": str(self._home),
            "PATH": self._path,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._first._mapper_port),
            "ERL_CRASH_DUMP": os.devnull,
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_PID_FILE": str(self._home / "pid"),
            "RABBITMQ_DIST_PORT": str(self._peer_port),
            "RABBITMQ_CONFIG_FILE": str(self._home / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self._home / "data"),
            "RABBITMQ_LOG_BASE": str(self._home / "log"),
        }
        with (self._home / "output").open("ab") as output:
            process = subprocess.Popen(
                [program],
                env=os.environ | environment,
                cwd=self._home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._cleanup.callback(_kill_group, process)
        return process


@contextlib.contextmanager
def cluster(home: Path, size: int, config: Mapping[str, object]) -> Iterator[list[RabbitMQ]]:
    """Of conda's RabbitMQ, with all its nodes started at once."""
    names = [f"n{number}@localhost" for number in range(size)]
    members = {f"cluster_formation.classic_config.nodes.{number}": name for number, name in enumerate(names, 1)}
    nodes: list[RabbitMQ] = []
    with contextlib.ExitStack() as cleanup:
        for number, name in enumerate(names):
            node = RabbitMQ(home / f"n{number}", from_conda=True, beside=nodes[0] if nodes else None)
            cleanup.push(node)
            node.name, node.config = name, {**config, **(members if size > 1 else {})}
            node.begin_start()
            nodes.append(node)
        for node in nodes:
            node.finish_start()
        nodes[0].await_members(size)
        yield nodes


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
