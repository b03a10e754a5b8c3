"""AMQP 1.0 through a queue, and publishing and replay in the stream protocol, on one node of each broker."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.brokers import Broker, leveret
from harness.node import binary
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


def report(title: str, rates: dict[str, list[float]]) -> None:
    for name, found in rates.items():
        print(f"{name}, {title}: median {median(found):.0f} a second, from {min(found):.0f} to {max(found):.0f}")
    if theirs := rates.get("RabbitMQ"):
        own = rates["Leveret"]
        won = sum(mine > other for mine, other in zip(own, theirs, strict=True))
        print(f"{title}: {median(own) / median(theirs):.2f} times RabbitMQ's rate, ahead in {won} of {len(own)} rounds")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/protocols", description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="where the brokers keep their data meanwhile")
    parser.add_argument("--thousands", type=int, default=1000, help="of messages in the 1 KiB stream; the others scale")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without RabbitMQ")
    parser.add_argument("--from-disk", action="store_true", help="Leveret keeps no stream's messages in memory")
    parser.add_argument("--conda", action="store_true", help="RabbitMQ from RABBITMQ_CONDA_PREFIX, not RABBITMQ_SERVER")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.dir) as home, contextlib.ExitStack() as running:
        config = "stream.cache_size = 0" if options.from_disk else ""
        brokers: dict[str, Broker] = {"Leveret": running.enter_context(leveret(Path(home, "leveret"), config))}
        if not options.alone:
            rabbitmq = RabbitMQ(Path(home, "rabbitmq"), from_conda=options.conda, streams=True)
            brokers["RabbitMQ"] = running.enter_context(rabbitmq)
        for case, (share, arguments) in CASES.items():
            messages = int(options.thousands * 1000 * share)
            # They take turns, so that a change in the machine's speed falls on both.
            rounds = [
                {name: measure(broker, messages, arguments) for name, broker in brokers.items()}
                for _ in range(options.rounds)
            ]
            for phase in rounds[0]["Leveret"]:
                report(f"{case}, {phase}", {name: [it[name][phase] for it in rounds] for name in brokers})


main()
