"""A throwaway RabbitMQ node on loopback: Debian's, the one whose start script RABBITMQ_SERVER names, or conda's."""

import contextlib
import os
import signal
import subprocess
import time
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
    def __init__(self, home: Path, *, from_conda: bool = False, streams: bool = False) -> None:
        home.mkdir()
        self._script = str(CONDA_PREFIX / "lib/rabbitmq/sbin/rabbitmq-server") if from_conda else SCRIPT
        self._path = f"{CONDA_PREFIX}/bin:" * from_conda + os.environ["PATH"]
        self._home = home
        self._cleanup = contextlib.ExitStack()
        ports = (self._cleanup.enter_context(reserved_port()) for _ in range(4))
        self.port, self._http_port, self._peer_port, self._mapper_port = ports
        self._stream_port = self._cleanup.enter_context(reserved_port()) if streams else None

    def stream_port(self) -> int:
        assert self._stream_port, "the stream protocol needs `streams=True`"
        return self._stream_port

    def http_url(self) -> str:
        return f"http://127.0.0.1:{self._http_port}"

    def url(self, user: str = "guest", password: str = "guest", vhost: str = "/") -> str:
        user, password, vhost = (quote(part, safe="") for part in (user, password, vhost))
        return f"amqp://{user}:{password}@127.0.0.1:{self.port}/{vhost}"

    def __enter__(self) -> Self:
        config = {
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
        (self._home / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in config.items()))
        (self._home / "plugins").write_text(f"[{plugins}].")
        with self._cleanup:
            # Erlang would otherwise leave a port mapper running.
            self._spawn("epmd")
            server = self._spawn(self._script)
            deadline = time.monotonic() + START_SECONDS
            while not self._is_ready():
                assert server.poll() is None, (self._home / "output").read_text()
                assert time.monotonic() < deadline, "RabbitMQ has not started"
                time.sleep(0.2)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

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
            "ERL_EPMD_PORT": str(self._mapper_port),
            "ERL_CRASH_DUMP": os.devnull,
            "RABBITMQ_NODENAME": "test@localhost",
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


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
