"""Running `leveret migrate` between two brokers, and filling and reading their queues in bulk."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from pika.adapters.blocking_connection import BlockingChannel

from harness.api import Api
from harness.client import Message, bodies, connected, declare, eventually, numbered, publish, ready_count, subscribe
from harness.node import Node, binary
from harness.rabbitmq import RabbitMQ
from harness.wan import Wan

Broker = Node | RabbitMQ
Halfway = tuple[subprocess.Popen[str], Wan]
RUN_SECONDS = 100
# The most that a kill repeats.
PREFETCH = 500


def address(broker: Broker, login: str = "guest:guest") -> str:
    return broker.http_url().replace("://", f"://{login}@")


def command(source: Broker | str, target: Broker | str, *flags: str) -> list[str]:
    ends = [end if isinstance(end, str) else address(end) for end in (source, target)]
    return [str(binary()), "migrate", "--from", ends[0], "--to", ends[1], *flags]


def attempt(
    source: Broker | str, target: Broker | str, *flags: str, **environment: str
) -> subprocess.CompletedProcess[str]:
    arguments = command(source, target, *flags)
    done = subprocess.run(
        arguments, input="", env=environment, capture_output=True, text=True, timeout=RUN_SECONDS, check=False
    )
    print(done.stdout, done.stderr)
    assert "panicked" not in done.stderr
    return done


def migrate(source: Broker | str, target: Broker | str, *flags: str, **environment: str) -> str:
    """What it prints. It must succeed."""
    done = attempt(source, target, "--yes", *flags, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def migrating(source: Broker | str, target: Broker | str, *flags: str) -> Iterator[subprocess.Popen[str]]:
    """Sends it SIGKILL at the end, if it still runs."""
    arguments = command(source, target, "--yes", *flags)
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def halfway(source: Broker | str, target: Node, *flags: str, login: str = "guest:guest") -> Iterator[Halfway]:
    """A migration that is held up once some hundreds of small messages are across, and killed at the end."""
    with Wan(urlsplit(target.url()).port or 0, 0, stall_after_bytes=30_000) as wan:
        detour = f"--to-amqp=amqp://127.0.0.1:{wan.port}"
        with migrating(source, address(target, login), detour, *flags) as process:
            eventually(wan.is_stalled, "the first messages")
            yield process, wan


def counts(output: str) -> dict[str, list[int]]:
    """Moved, on the source and on the target, by queue."""
    rows = [line.split() for line in output.partition("\nVHOST")[2].split("\n\n")[0].splitlines()[1:]]
    return {row[1]: [int(cell) for cell in row[3:] if cell != "-"] for row in rows}


def fill(channel: BlockingChannel, queue: str, texts: list[str], **properties: Any) -> None:
    """In one transaction, which is faster than a confirm for each."""
    with channel.connection.channel() as bulk:
        bulk.tx_select()
        publish(bulk, queue, texts, **properties)
        bulk.tx_commit()


def read(broker: Broker, vhost: str, queue: str, count: int, **features: Any) -> list[Message]:
    """Exactly so many must be there. They are acked, which takes them out of all but a stream."""
    with connected(broker.url(vhost=vhost)) as connection:
        consumer, messages = subscribe(connection, queue, **features), list[Message]()
        while len(messages) < count:
            messages += consumer.take(min(500, count - len(messages)))
            consumer.channel.basic_ack(messages[-1].tag, multiple=True)
        assert consumer.is_idle(0.1), f"{queue} has more than {count} messages"
        return messages


def depth(broker: Broker, vhost: str, queue: str) -> int:
    with connected(broker.url(vhost=vhost)) as connection:
        return ready_count(connection.channel(), queue)


def await_arrivals(target: Node, vhost: str, queue: str) -> None:
    """Returns as soon as the queue, which must exist, holds anything."""
    with connected(target.url(vhost=vhost)) as connection:
        channel = connection.channel()
        deadline = time.monotonic() + RUN_SECONDS
        while not ready_count(channel, queue):
            assert time.monotonic() < deadline, f"nothing has come to {queue}"
            time.sleep(0.002)


def leftovers(broker: Broker) -> list[str]:
    """What migrations have made for their own use and left, but for their records."""
    definitions = Api(broker.http_url()).get("definitions")
    entries = [entry for section in ["exchanges", "queues", "policies", "parameters"] for entry in definitions[section]]
    return [entry["name"] for entry in entries if entry["name"].startswith("leveret-migrate")]


def check_refusals_lose_nothing(
    source: Broker, target: Broker, old: BlockingChannel, new: BlockingChannel, vhost: str
) -> None:
    """A limit on the length is seen beforehand. One on bytes shows only as refusals, with more messages in flight."""
    sent = {"counted": numbered(20), "weighed": numbered(PREFETCH + 100)}
    for queue, texts in sent.items():
        fill(old, declare(old, queue, "quorum", delivery_limit=1), texts)
    declare(new, "counted", "quorum", max_length=10, overflow="reject-publish")
    declare(new, "weighed", max_length_bytes=10, overflow="reject-publish")
    runs = [attempt(source, target, "--yes", f"--vhost={vhost}") for _ in range(3)]
    assert all(done.returncode == 1 and "so none was taken" in done.stderr for done in runs)
    assert "are now last in the source" in runs[1].stderr
    for queue, texts in sent.items():
        moved = bodies(read(target, vhost, queue, depth(target, vhost, queue)))
        left = bodies(read(source, vhost, queue, len(texts) - len(moved)))
        assert sorted(moved + left) == sorted(texts)
    assert leftovers(source) == []
