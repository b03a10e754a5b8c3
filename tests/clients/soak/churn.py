"""Connections and queues that come and go, so that whatever they leave behind adds up."""

import contextlib
import itertools
import random

from pika.spec import Queue

from harness.client import QUEUE_TYPES, x_arguments
from harness.node import Node
from soak.clients import Client
from soak.protocols import Amqp091, Amqp10, Route, Session, StreamProtocol

PAUSE_SECONDS = 0.2
MESSAGES = 3


class Churn(Client):
    """Each turn has a queue, and a connection in each protocol that ends with no goodbye."""

    def __init__(self, node: Node, seed: int) -> None:
        super().__init__("the churn", node, Amqp091, home_may_fail=True)
        self._chance = random.Random(f"{seed} {node.name}")
        self._names = (f"churn.{node.name.partition('@')[0]}.{number}" for number in itertools.count())
        self._undeleted: list[str] = []

    def _use(self, session: Session) -> None:
        assert isinstance(session, Amqp091)
        while True:
            while self._undeleted:
                session.call(Queue.Delete(queue=self._undeleted[-1]), Queue.DeleteOk)
                self._undeleted.pop()
            if self._should_end.wait(self._chance.uniform(0, 2 * PAUSE_SECONDS)):
                return
            self._use_queue(next(self._names), self._chance.choice([*QUEUE_TYPES, "exclusive"]))
            self.progress += 1

    def _use_queue(self, queue: str, kind: str) -> None:
        protocols: list[type[Session]] = [Amqp091, Amqp10, StreamProtocol]
        with contextlib.ExitStack() as stack:
            owner, *_ = sessions = [
                stack.enter_context(contextlib.closing(protocol(self.node, home_may_fail=True)))
                for protocol in protocols
            ]
            assert isinstance(owner, Amqp091)
            if kind == "exclusive":
                declare, able = Queue.Declare(queue=queue, exclusive=True), sessions[:1]
            else:
                declare = Queue.Declare(queue=queue, durable=True, arguments=x_arguments(queue_type=kind))
                able = sessions if kind == "stream" else sessions[:2]
                self._undeleted.append(queue)
            owner.call(declare, Queue.DeclareOk)
            owner.call(Queue.Bind(queue=queue, exchange="amq.topic", routing_key=f"{queue}.#"), Queue.BindOk)
            bodies = {number: f"{queue} {number}".encode() for number in range(1, MESSAGES + 1)}
            answers = dict(owner.send_burst(Route(f"{queue}.news", "amq.topic"), 0, bodies))
            if all(answers.values()):
                # The rest are still held, or still wait, when the connection and then the queue go.
                first = next(self._chance.choice(able).consume(queue, 0 if kind == "stream" else None))
                assert first.body == bodies[1], f"{queue} began with {first}"
