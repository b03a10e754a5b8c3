"""A small broker of AMQP 1.0 on Qpid Proton's engine, run as `proton_broker.py PORT DATABASE`.

Every address is a queue. A message is accepted once it is committed, and deleted once a receiver has accepted it.
"""

import sqlite3
import sys
from typing import Any

from proton import Delivery  # type: ignore[import-not-found, unused-ignore]
from proton.reactor import Container  # type: ignore[import-not-found, unused-ignore]

CREDIT = 100
# Small, so that messages are split, and heartbeats are needed.
FRAME_BYTES = 4096
IDLE_SECONDS = 4


class Broker:
    def __init__(self, port: str, database: str) -> None:
        self._port = port
        self._store = sqlite3.connect(database, isolation_level=None)
        self._store.execute("PRAGMA journal_mode = WAL")
        self._store.execute("PRAGMA synchronous = NORMAL")
        self._store.execute("CREATE TABLE IF NOT EXISTS message (id INTEGER PRIMARY KEY AUTOINCREMENT, queue, content)")
        # For each link that it sends on, the ids of the messages that are not settled.
        self._senders: dict[Any, set[int]] = {}
        self._arriving: dict[Any, bytes] = {}

    def on_reactor_init(self, event: Any) -> None:
        event.container.listen(f"127.0.0.1:{self._port}")

    def on_connection_bound(self, event: Any) -> None:
        event.transport.max_frame_size, event.transport.idle_timeout = FRAME_BYTES, IDLE_SECONDS
        event.transport.sasl().allowed_mechs("ANONYMOUS")

    def on_connection_remote_open(self, event: Any) -> None:
        event.connection.container = "proton-broker"
        event.connection.open()

    def on_session_remote_open(self, event: Any) -> None:
        event.session.open()

    def on_link_remote_open(self, event: Any) -> None:
        link = event.link
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        link.open()
        if link.is_sender:
            self._senders[link] = set()
        else:
            link.flow(CREDIT)

    def on_link_flow(self, _: Any) -> None:
        self._deliver()

    def on_delivery(self, event: Any) -> None:
        link, delivery = event.link, event.delivery
        if link.is_receiver and delivery.readable:
            self._receive(link, delivery)
        elif link in self._senders and delivery.settled:
            if delivery.remote_state == Delivery.ACCEPTED:
                self._store.execute("DELETE FROM message WHERE id = ?", [int(delivery.tag)])
            self._senders[link].discard(int(delivery.tag))
            delivery.settle()
        self._deliver()

    def on_connection_remote_close(self, event: Any) -> None:
        event.connection.close()
        self.on_transport_closed(event)

    def on_transport_closed(self, event: Any) -> None:
        self._senders = {link: ids for link, ids in self._senders.items() if link.connection != event.connection}
        self._deliver()

    def _receive(self, link: Any, delivery: Any) -> None:
        self._arriving[link] = self._arriving.get(link, b"") + (link.recv(delivery.pending) or b"")
        if not delivery.partial:
            row = [link.target.address, self._arriving.pop(link)]
            self._store.execute("INSERT INTO message (queue, content) VALUES (?, ?)", row)
            link.advance()
            delivery.update(Delivery.ACCEPTED)
            delivery.settle()
            link.flow(1)

    def _deliver(self) -> None:
        for link, unsettled in self._senders.items():
            taken = set().union(*self._senders.values())
            query = "SELECT id, content FROM message WHERE queue = ? ORDER BY id LIMIT ?"
            for number, content in self._store.execute(
                query, [link.source.address, len(taken) + link.credit]
            ).fetchall():
                if number not in taken and link.credit > 0:
                    unsettled.add(number)
                    link.delivery(str(number))
                    link.stream(content)
                    link.advance()


if __name__ == "__main__":
    Container(Broker(*sys.argv[1:])).run()
