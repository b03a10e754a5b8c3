"""Brokers of AMQP 1.0 that are not RabbitMQ, on loopback. Each makes its queues on demand, and can be killed."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness.cluster import is_listening, reserved_port

# A class path with activemq-amqp and proton-j, which Debian's `activemq` lacks.
ACTIVEMQ_AMQP_JARS = os.environ.get("ACTIVEMQ_AMQP_JARS")
ACTIVEMQ_JARS = "/usr/share/activemq/lib/*:/usr/share/activemq/lib/optional/*"
START_SECONDS = 120


class ForeignBroker:
    def __init__(self, home: Path, port: int, command: list[str]) -> None:
        self.url = f"amqp://127.0.0.1:{port}"
        self._home, self._port, self._command = home, port, command
        self._process: subprocess.Popen[bytes] | None = None

    def output(self) -> str:
        return (self._home / "output").read_text()

    def start(self) -> None:
        with (self._home / "output").open("ab") as output:
            self._process = subprocess.Popen(
                self._command, cwd=self._home, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        deadline = time.monotonic() + START_SECONDS
        while not is_listening(self._port):
            assert self._process.poll() is None, "the broker has ended"
            assert time.monotonic() < deadline, "the broker has not started"
            time.sleep(0.1)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def _activemq(port: int) -> list[str]:
    """With KahaDB in the working directory. Without a configuration file it has no discovery."""
    options = "persistent=true&useJmx=false&advisorySupport=false&dataDirectory=data"
    java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", f"{ACTIVEMQ_AMQP_JARS}:{ACTIVEMQ_JARS}"]
    main = "org.apache.activemq.console.command.ShellCommand"
    listener = f"amqp://127.0.0.1:{port}?wireFormat.allowNonSaslConnections=true"
    return [*java, main, "start", f"broker:({listener})/test?{options}"]


def _proton(port: int) -> list[str]:
    # With -P, this directory's modules do not hide Python's own.
    return [sys.executable, "-P", str(Path(__file__).with_name("proton_broker.py")), str(port), "messages.sqlite"]


@contextlib.contextmanager
def foreign_broker(kind: str, home: Path) -> Iterator[ForeignBroker]:
    home.mkdir()
    with reserved_port() as port:
        broker = ForeignBroker(home, port, {"activemq": _activemq, "proton": _proton}[kind](port))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()
            print(broker.output())
