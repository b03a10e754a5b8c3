"""Confirmed publishing and replay through the stream protocol, on one node of Leveret and one of RabbitMQ."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from harness.node import Node, binary
from harness.rabbitmq import RabbitMQ

# Each with its share of `--thousands`.
CASES = {
    "16 B": (4, "--size 16"),
    "100 B": (4, "--size 100"),
    "100 B, de-duplicated": (4, "--size 100 --deduplicate"),
    "1 KiB": (1, "--size 1KiB"),
    "1 KiB, 4 streams": (1, "--size 1KiB --streams 4"),
}
PHASES = ("publish", "replay")
Broker = Node | RabbitMQ


@contextlib.contextmanager
def leveret(home: Path) -> Iterator[Node]:
    with contextlib.closing(Node(home)) as node:
        node.start()
        yield node


def measure(broker: Broker, messages: int, options: str) -> Any:
    uri = f"rabbitmq-stream://guest:guest@127.0.0.1:{broker.stream_port()}"
    command = [str(binary()), "bench", "stream", "--json", "--uri", uri, "--messages", str(messages), *options.split()]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/streams", description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="where the brokers keep their data meanwhile")
    parser.add_argument("--thousands", type=int, default=1000, help="of 1 KiB messages; four times as many small ones")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without RabbitMQ")
    parser.add_argument("--conda", action="store_true", help="RabbitMQ from RABBITMQ_CONDA_PREFIX, not RABBITMQ_SERVER")
    options = parser.parse_args()

    medians: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(dir=options.dir) as home:
        starts: list[contextlib.AbstractContextManager[Broker]] = [leveret(Path(home, "leveret"))]
        if not options.alone:
            starts.append(RabbitMQ(Path(home, "rabbitmq"), from_conda=options.conda, streams=True))
        for start in starts:
            with start as broker:
                for case, (share, arguments) in CASES.items():
                    runs = [measure(broker, options.thousands * 1000 * share, arguments) for _ in range(options.rounds)]
                    for phase in PHASES:
                        found = [run[phase]["messages_per_second"] for run in runs]
                        medians.setdefault(f"{case}, {phase}", []).append(median(found))
                        figures = f"median {median(found):.0f} a second, from {min(found):.0f} to {max(found):.0f}"
                        print(f"{runs[0]['product']}, {case}, {phase}: {figures}")
    for name, (own, *theirs) in medians.items():
        for rate in theirs:
            print(f"{name}: {own / rate:.1f} times RabbitMQ's rate")


main()
