"""Clients that keep to one node, each on a thread, and connect again whenever a fault has cut them off."""

import contextlib
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from harness.client import eventually
from harness.node import Node
from harness.relay import hang_up
from soak.ledger import Ledger, Order
from soak.protocols import Route, Session, StreamProtocol

RECONNECT_SECONDS = 0.2


class Pace(NamedTuple):
    max_burst: int
    mean_pause_seconds: float


class Client(ABC):
    def __init__(self, purpose: str, node: Node, protocol: type[Session], home_may_fail: bool) -> None:
        self.name = f"{purpose} on {node.name} in {protocol.__name__}"
        self.node = node
        self.progress = 0
        self._protocol = protocol
        self._home_may_fail = home_may_fail
        self._session: Session | None = None
        self._should_end = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def cut_off(self) -> None:
        if session := self._session:
            hang_up(session.socket)

    def begin_end(self) -> None:
        self._should_end.set()

    def has_ended(self) -> bool:
        has_ended = not self._thread.is_alive()
        self.raise_failure()
        return has_ended

    def raise_failure(self) -> None:
        if self._failure:
            raise AssertionError(f"{self.name} failed") from self._failure

    @abstractmethod
    def _use(self, session: Session) -> None: ...

    def _keep_up(self) -> None:
        while not self._should_end.is_set():
            try:
                with contextlib.closing(self._protocol(self.node, home_may_fail=self._home_may_fail)) as self._session:
                    if not self._should_end.is_set():
                        self._use(self._session)
            except ConnectionError:
                self._should_end.wait(RECONNECT_SECONDS)
            except Exception as failure:
                self._failure = failure
                return


class Publisher(Client):
    """Sends a burst, waits for its answers, and pauses."""

    def __init__(
        self, ledger: Ledger, route: Route, node: Node, protocol: type[Session], *, is_classic: bool, pace: Pace
    ) -> None:
        super().__init__(f"the publisher to {ledger.name}", node, protocol, is_classic)
        self._ledger, self._route, self._pace = ledger, route, pace
        self._named_series = ledger.begin_series() if protocol is StreamProtocol else None
        self._unanswered: dict[int, bytes] = {}

    def _use(self, session: Session) -> None:
        if (series := self._named_series) is None:
            series, self._unanswered = self._ledger.begin_series(), {}
        chance = random.Random(f"{self.name} {series}")
        while not self._should_end.wait(chance.uniform(0, 2 * self._pace.mean_pause_seconds)):
            self._unanswered = self._unanswered or self._ledger.issue(series, chance.randint(1, self._pace.max_burst))
            for number, is_confirmed in session.send_burst(self._route, series, self._unanswered.copy()):
                del self._unanswered[number]
                assert is_confirmed or self._home_may_fail, f"{series, number} was refused"
                if is_confirmed:
                    self._ledger.confirm(series, number)
                    self.progress += 1


class Consumer(Client):
    def __init__(self, ledger: Ledger, node: Node, protocol: type[Session], *, is_classic: bool = False) -> None:
        super().__init__(f"the consumer of {ledger.name}", node, protocol, is_classic)
        self._ledger = ledger

    def begin_end(self) -> None:
        super().begin_end()
        self.cut_off()

    def _use(self, session: Session) -> None:
        channel: Order = {}
        for delivery in session.consume(self._ledger.name, None):
            self._ledger.deliver(delivery.body, delivery.is_redelivered, channel)
            self.progress += 1


class StreamReader(Consumer):
    """Reads every offset once, so its progress is also its place."""

    def _use(self, session: Session) -> None:
        for delivery in session.consume(self._ledger.name, self.progress):
            assert delivery.offset == self.progress, f"expected offset {self.progress}, got {delivery.offset}"
            self._ledger.read(delivery.body, self.progress)
            self.progress += 1


def await_progress(clients: Iterable[Client]) -> None:
    """Each must get further than it is now."""
    for client, earlier in [(client, client.progress) for client in clients]:

        def has_moved(client: Client = client, earlier: int = earlier) -> bool:
            client.raise_failure()
            return client.progress > earlier

        eventually(has_moved, f"{client.name} to go on")


def end(clients: Iterable[Client]) -> None:
    clients = list(clients)
    for client in clients:
        client.begin_end()
    for client in clients:
        eventually(client.has_ended, f"{client.name} to end")
