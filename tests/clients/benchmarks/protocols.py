"""AMQP 1.0 through a queue, and publishing and replay in the stream protocol, on one node of each broker."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.brokers import Broker, leveret
from harness.node import Node, binary
from harness.rabbitmq import RabbitMQ

# Each with its share of `--thousands`.
CASES = {
    "AMQP 1.0, quorum, 1 KiB": (0.2, "amqp10 --queue-type quorum"),
    "AMQP 1.0, classic, 1 KiB": (0.2, "amqp10 --queue-type classic"),
    "stream, 100 B": (4, "stream --size 100"),
    "stream, 100 B, de-duplicated": (4, "stream --size 100 --deduplicate"),
    "stream, 1 KiB": (1, "stream --size 1KiB"),
}


def measure(broker: Broker, messages: int, arguments: str) -> dict[str, float]:
    """The rate of each phase."""
    is_stream = arguments.startswith("stream")
    uri = f"rabbitmq-stream://guest:guest@127.0.0.1:{broker.stream_port()}" if is_stream else broker.url()
    command = [str(binary()), "bench", *arguments.split(), "--json", "--uri", uri, "--messages", str(messages)]
    run = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    phases = {phase: run[phase] for phase in ("publish", "replay")} if is_stream else {"end to end": run}
    return {phase: figures["messages_per_second"] for phase, figures in phases.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/protocols", description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="where the brokers keep their data meanwhile")
    parser.add_argument("--thousands", type=int, default=1000, help="of messages in the 1 KiB stream; the others scale")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without RabbitMQ")
    parser.add_argument("--from-disk", action="store_true", help="Leveret keeps no stream's messages in memory")
    parser.add_argument("--conda", action="store_true", help="RabbitMQ from RABBITMQ_CONDA_PREFIX, not RABBITMQ_SERVER")
    options = parser.parse_args()

    medians: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(dir=options.dir) as home:
        config = "stream.cache_size = 0" if options.from_disk else ""
        starts: list[contextlib.AbstractContextManager[Broker]] = [leveret(Path(home, "leveret"), config)]
        if not options.alone:
            starts.append(RabbitMQ(Path(home, "rabbitmq"), from_conda=options.conda, streams=True))
        for start in starts:
            with start as broker:
                for case, (share, arguments) in CASES.items():
                    messages = int(options.thousands * 1000 * share)
                    runs = [measure(broker, messages, arguments) for _ in range(options.rounds)]
                    for phase in runs[0]:
                        found = [run[phase] for run in runs]
                        medians.setdefault(f"{case}, {phase}", []).append(median(found))
                        figures = f"median {median(found):.0f} a second, from {min(found):.0f} to {max(found):.0f}"
                        print(f"{'Leveret' if isinstance(broker, Node) else 'RabbitMQ'}, {case}, {phase}: {figures}")
    for name, (own, *theirs) in medians.items():
        for rate in theirs:
            print(f"{name}: {own / rate:.2f} times RabbitMQ's rate")


main()
