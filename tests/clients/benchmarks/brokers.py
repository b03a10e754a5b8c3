"""What the benchmarks beside RabbitMQ share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from harness.node import Node
from harness.rabbitmq import RabbitMQ

Broker = Node | RabbitMQ


@contextlib.contextmanager
def leveret(home: Path, config: str = "") -> Iterator[Node]:
    with contextlib.closing(Node(home, config)) as node:
        node.start()
        yield node
