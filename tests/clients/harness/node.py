"""One `leveret serve` process on loopback, with a directory of its own."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from harness import PATIENCE_SECONDS
from harness.client import eventually

REPOSITORY = Path(__file__).resolve().parents[3]
READY_LINE = re.compile(r"listening on 127\.0\.0\.1:(\d+) for AMQP")
STREAM_LINE = re.compile(r"listening on 127\.0\.0\.1:(\d+) for streams")
HTTP_LINE = re.compile(r"listening on 127\.0\.0\.1:(\d+) for the HTTP API")
METRICS_LINE = re.compile(r"listening on 127\.0\.0\.1:(\d+) for metrics")
PEER_LINE = re.compile(r"listening on 127\.0\.0\.1:(\d+) for peers")
SECRET_VARIABLES = ("LEVERET_CLUSTER_", "LEVERET_STANDBY_")


def binary() -> Path:
    path = Path(os.environ.get("LEVERET", REPOSITORY / "target/debug/leveret")).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; run `cargo build`, or name the binary in LEVERET")
    return path


class Node:
    """Each start reads `config` afresh and listens on a new port, so ask for `url()` again after one, or set `port`."""

    def __init__(self, home: Path, *config: str, data_dir: Path | None = None) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.config = list(config)
        self.name = "test@127.0.0.1"
        self.port = 0
        self.http_port = 0
        self.environment: dict[str, str] = {}
        self.launcher: list[str] = []  # a command that the binary is run through
        self.data_dir = data_dir or home / "data"
        self._config_file = home / "leveret.conf"
        self._stdout = home / "stdout"
        self._stderr = home / "stderr"
        self._process: subprocess.Popen[bytes] | None = None
        self._announced_port = 0
        self._earlier_starts = 0

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int | None:
        process = self._process  # other threads ask while the node is being killed
        return process.pid if process else None

    def url(self, user: str = "guest", password: str = "guest", vhost: str = "/") -> str:
        user, password, vhost = (quote(part, safe="") for part in (user, password, vhost))
        return f"amqp://{user}:{password}@127.0.0.1:{self.port or self._announced_port}/{vhost}"

    def http_url(self) -> str:
        """Known before the node is ready."""
        return f"http://127.0.0.1:{self.http_port or self._announced_ports(HTTP_LINE)[-1]}"

    def stream_port(self) -> int:
        return self._announced_ports(STREAM_LINE)[-1]

    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self._announced_ports(METRICS_LINE)[-1]}"

    def output(self) -> str:
        """Standard output and logs of every start so far."""
        return "".join(path.read_text(errors="replace") for path in (self._stdout, self._stderr) if path.exists())

    def resident_mib(self, *, peak: bool = False) -> int:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(status["VmHWM" if peak else "VmRSS"].split()[0]) >> 10

    def complaints(self, pattern: str) -> list[str]:
        """The warnings and errors that match, in every start so far."""
        return [line for line in self.output().splitlines() if re.search(f" (WARN|ERROR) .*({pattern})", line)]

    def start(self) -> None:
        """Returns once the node has said where it listens."""
        self.begin_start()
        self.finish_start()

    def begin_start(self) -> None:
        """Does not wait, since a new cluster's nodes are ready only once all of them run."""
        self.expect_restart()
        self._spawn()

    def expect_restart(self) -> None:
        """So that `finish_start` waits for a start that the node makes by itself."""
        self._earlier_starts = len(self._announced_ports(READY_LINE))

    def is_ready(self) -> bool:
        return len(self._announced_ports(READY_LINE)) > self._earlier_starts

    def finish_start(self) -> None:
        eventually(lambda: self.is_ready() or not self.running, f"the ready line of {self.name}")
        self._live_process()
        self._announced_port = self._announced_ports(READY_LINE)[-1]

    def peer_ports(self) -> list[int]:
        """Where it has listened for peers, in every start so far."""
        return self._announced_ports(PEER_LINE)

    def fail_to_start(self) -> str:
        """Expects the node to exit with an error by itself, and returns what it wrote to standard error."""
        earlier_bytes = self._stderr.stat().st_size if self._stderr.exists() else 0
        status = self._spawn().wait(PATIENCE_SECONDS)
        self._process = None
        complaint = self._stderr.read_bytes()[earlier_bytes:].decode(errors="replace")
        assert status > 0, f"expected a failure, got status {status}:\n{complaint}"
        assert "panicked" not in complaint, complaint
        return complaint

    def kill(self) -> None:
        """SIGKILL."""
        process = self._live_process()
        process.kill()
        process.wait()
        self._process = None

    def freeze(self) -> None:
        """SIGSTOP. Returns once every thread has stopped."""
        process = self._live_process()
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self._live_process().send_signal(signal.SIGCONT)

    def wipe(self) -> None:
        assert not self.running
        shutil.rmtree(self.data_dir)

    def rot(self, text: str) -> None:
        """Flips a byte wherever the queues' files hold this text."""
        assert not self.running
        flips = 0
        for path in [*self.data_dir.glob("store-*/*.jnl"), *self.data_dir.glob("store-*/*.seg")]:
            with path.open("r+b") as file:
                for found in re.finditer(re.escape(text.encode()), file.read()):
                    file.seek(found.start())
                    file.write(bytes([found[0][0] ^ 0xFF]))
                    flips += 1
        assert flips, f"{self.name} does not store {text}"

    def await_failure(self) -> None:
        """Expects the running node to exit with an error by itself."""
        assert self._process is not None
        status = self._process.wait(PATIENCE_SECONDS)
        self._process = None
        assert status > 0, f"expected a failure, got status {status}:\n{self.output()}"

    def begin_stop(self) -> None:
        """SIGTERM, without waiting, so that the test can play a client's part in the shutdown."""
        self._live_process().terminate()

    def finish_stop(self) -> None:
        assert self._process is not None
        status = self._process.wait(PATIENCE_SECONDS)
        self._process = None
        assert status == 0, f"the node exited with status {status} after SIGTERM:\n{self.output()}"

    def stop(self) -> None:
        """SIGTERM, which must end in status 0."""
        self.begin_stop()
        self.finish_stop()

    def close(self) -> None:
        """Ends the process if there is one. Fails if it had died unasked, or if any of its threads panicked."""
        if self._process is not None:
            self.kill()
        assert "panicked" not in self.output(), self.output()

    def options(self) -> list[str]:
        """Writes the configuration, and returns what `leveret serve` is told."""
        listeners = [
            f"listeners.tcp.1 = 127.0.0.1:{self.port}",
            "stream.listeners.tcp.1 = 127.0.0.1:0",
            "management.tcp.ip = 127.0.0.1",
            f"management.tcp.port = {self.http_port}",
            "prometheus.tcp.ip = 127.0.0.1",
            "prometheus.tcp.port = 0",
        ]
        self._config_file.write_text("\n".join([*listeners[:1], *self.config, *listeners[1:], ""]))
        return ["--config", str(self._config_file), "--data-dir", str(self.data_dir), "--node-name", self.name]

    def _spawn(self) -> subprocess.Popen[bytes]:
        assert not self.running, "the node is already running"
        # A secret from the shell would have every node listen for peers on the same port.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(SECRET_VARIABLES)}
        # Files, because a pipe that nobody reads would stall a talkative node.
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._process = subprocess.Popen(
                [*self.launcher, str(binary()), "serve", *self.options()],
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        return self._process

    def _live_process(self) -> subprocess.Popen[bytes]:
        assert self._process is not None, "the node was not started"
        assert self.running, f"the node died with status {self._process.returncode}:\n{self.output()}"
        return self._process

    def _announced_ports(self, line: re.Pattern[str]) -> list[int]:
        text = self._stdout.read_text(errors="replace") if self._stdout.exists() else ""
        return [int(port) for port in line.findall(text)]


def retire(node: Node) -> None:
    print(node.output())  # pytest shows it only beside a failure
    node.close()
    shutil.rmtree(node.data_dir, ignore_errors=True)  # journals are preallocated, and would add up


@contextlib.contextmanager
def serving(node: Node) -> Iterator[Node]:
    """For a node that tests share. Afterwards it must stop cleanly, and its data is removed."""
    try:
        node.start()
        yield node
        node.stop()
    finally:
        retire(node)
