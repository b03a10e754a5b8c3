"""A publisher before a link and a consumer behind it, and the account of what has crossed."""

import contextlib
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from pika.exceptions import AMQPError

from harness.client import Consumer, confirming, connected, eventually, publish
from harness.node import Node

PAUSE_SECONDS = 0.01


class Crossing:
    """Each client goes on to the next of its nodes when it is cut off. No message is published twice."""

    def __init__(self, near: Sequence[Node], exchange: str, key: str, far: Sequence[Node], queue: str) -> None:
        self.queue, self._exchange, self._key = queue, exchange, key
        self.confirmed: set[str] = set()
        self.arrived: set[str] = set()
        self._copies: Counter[str] = Counter()
        self._numbers = map(str, itertools.count())
        self._stops_publishing, self._stops_consuming = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(2)
        self._publishing = self._threads.submit(self._keep_up, self._publish, near, self._stops_publishing)
        self._consuming = self._threads.submit(self._keep_up, self._consume, far, self._stops_consuming)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stops_publishing.set()
        self._stops_consuming.set()
        self._threads.shutdown()
        self._consuming.result()

    def settle(self) -> int:
        """Every confirmed message must arrive. Returns how many copies the link has made beyond the first."""
        self._stops_publishing.set()
        self._publishing.result()
        try:
            eventually(lambda: self.confirmed <= self.arrived, f"every confirmed message to reach {self.queue}")
        finally:
            print(f"{self.queue}: {len(self.confirmed)} confirmed, missing {sorted(self.confirmed - self.arrived)}")
        return self._copies.total() - len(self._copies)

    def _keep_up(self, client: Callable[[str], None], nodes: Sequence[Node], ended: threading.Event) -> None:
        for node in itertools.cycle(nodes):
            with contextlib.suppress(AMQPError):
                client(node.url())
            if ended.wait(PAUSE_SECONDS):
                return

    def _publish(self, url: str) -> None:
        with connected(url) as connection:
            channel = confirming(connection)
            while not self._stops_publishing.wait(PAUSE_SECONDS):
                publish(channel, self._key, [body := next(self._numbers)], self._exchange)
                self.confirmed.add(body)

    def _consume(self, url: str) -> None:
        with connected(url) as connection:
            consumer = Consumer(connection.channel(), self.queue)
            while not self._stops_consuming.is_set():
                connection.process_data_events(PAUSE_SECONDS)
                for message in consumer.take(len(consumer.waiting)):
                    # The queue's own redelivery, after this consumer was cut off, is not the link's doing.
                    self._copies.update([message.body] * (not message.redelivered))
                    self.arrived.add(message.body)
                    consumer.channel.basic_ack(message.tag)
