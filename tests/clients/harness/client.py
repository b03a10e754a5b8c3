"""The few things that most tests do with pika. Bodies are text, so that expectations read well."""

import contextlib
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel, BlockingConnection
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker
from pika.spec import Basic, BasicProperties

from harness import PATIENCE_SECONDS

QUEUE_TYPES = ("classic", "quorum", "stream")
POLL_SECONDS = 0.005

# pika raises each channel error a second time, from a later `process_data_events`.
_handled_errors: weakref.WeakSet[ChannelClosedByBroker] = weakref.WeakSet()


def eventually(condition: Callable[[], object], what: str = "a condition") -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(POLL_SECONDS)


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def numbered(count: int, start: int = 0) -> list[str]:
    return [str(number) for number in range(start, start + count)]


@contextlib.contextmanager
def connected(url: str) -> Iterator[BlockingConnection]:
    parameters = pika.URLParameters(url)
    parameters.socket_timeout = parameters.stack_timeout = PATIENCE_SECONDS
    connection = BlockingConnection(parameters)
    try:
        yield connection
    finally:
        with contextlib.suppress(AMQPError):  # many tests end it themselves, or have the broker do so
            connection.close()


def confirming(connection: BlockingConnection) -> BlockingChannel:
    """A channel on which a publish returns only once the message is in its queues."""
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def declare(channel: BlockingChannel, queue: str, queue_type: str = "classic") -> str:
    channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type})
    return queue


def publish(channel: BlockingChannel, key: str, bodies: Iterable[str], exchange: str = "", **properties: Any) -> None:
    """Messages are persistent unless `delivery_mode` says otherwise."""
    properties.setdefault("delivery_mode", 2)
    for body in bodies:
        channel.basic_publish(exchange, key, body.encode(), BasicProperties(**properties))


def ready_count(channel: BlockingChannel, queue: str) -> int:
    return int(channel.queue_declare(queue, passive=True).method.message_count or 0)


def await_ready_count(channel: BlockingChannel, queue: str, count: int) -> None:
    eventually(lambda: ready_count(channel, queue) == count, f"{count} ready messages in {queue}")


def exists(connection: BlockingConnection, *, queue: str = "", exchange: str = "") -> bool:
    channel = connection.channel()
    try:
        if queue:
            channel.queue_declare(queue, passive=True)
        else:
            channel.exchange_declare(exchange, passive=True)
    except ChannelClosedByBroker as closed:
        if closed.reply_code not in (404, 405):
            raise
        _handled_errors.add(closed)
        return closed.reply_code == 405  # there, but exclusive to another connection
    channel.close()
    return True


@dataclass(frozen=True)
class Message:
    body: str
    tag: int
    redelivered: bool
    exchange: str
    routing_key: str
    properties: BasicProperties

    @classmethod
    def of(cls, method: Any, properties: Any, body: Any) -> "Message":
        return cls(
            body.decode(), method.delivery_tag, method.redelivered, method.exchange, method.routing_key, properties
        )

    @property
    def headers(self) -> dict[Any, Any]:
        return self.properties.headers or {}


def bodies(messages: Iterable[Message]) -> list[str]:
    return [message.body for message in messages]


def marked(messages: Iterable[Message]) -> list[str]:
    """The bodies, with a star after each that is flagged as redelivered."""
    return [message.body + "*" * message.redelivered for message in messages]


def get(channel: BlockingChannel, queue: str) -> Message:
    """Takes one message, and leaves it unacknowledged."""
    method, properties, body = channel.basic_get(queue)
    assert method is not None, f"{queue} is empty"
    return Message.of(method, properties, body)


def drain(channel: BlockingChannel, queue: str) -> list[Message]:
    """Removes every ready message."""
    messages = []
    while (reply := channel.basic_get(queue, auto_ack=True))[0] is not None:
        messages.append(Message.of(*reply))
    return messages


class Consumer:
    """Collects deliveries. `options` go to `basic_consume`."""

    def __init__(self, channel: BlockingChannel, queue: str, **options: Any) -> None:
        self.channel = channel
        self.waiting: list[Message] = []
        self.tag = channel.basic_consume(queue, self._on_delivery, **options)

    def take(self, count: int) -> list[Message]:
        pump(self.channel.connection, lambda: len(self.waiting) >= count, f"{count} deliveries")
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        return taken

    def cancel(self) -> None:
        self.channel.basic_cancel(self.tag)

    def _on_delivery(self, _: BlockingChannel, method: Basic.Deliver, properties: BasicProperties, body: bytes) -> None:
        self.waiting.append(Message.of(method, properties, body))


def stream_reader(connection: BlockingConnection, stream: str, offset: str | int, prefetch: int = 1000) -> Consumer:
    channel = connection.channel()
    channel.basic_qos(prefetch_count=prefetch)
    return Consumer(channel, stream, arguments={"x-stream-offset": offset})


def pump(connection: BlockingConnection, condition: Callable[[], object], what: str) -> None:
    """Runs the connection's callbacks until the condition holds."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        try:
            connection.process_data_events(POLL_SECONDS)
        except ChannelClosedByBroker as closed:
            if closed not in _handled_errors:
                raise


@contextlib.contextmanager
def closes_channel(code: int, *fragments: str) -> Iterator[None]:
    with pytest.raises(ChannelClosedByBroker) as closed:
        yield
    _handled_errors.add(closed.value)
    assert_reply(closed.value, code, *fragments)


@contextlib.contextmanager
def closes_connection(code: int, *fragments: str) -> Iterator[None]:
    with pytest.raises(ConnectionClosedByBroker) as closed:
        yield
    assert_reply(closed.value, code, *fragments)


def assert_reply(close: Any, code: int, *fragments: str) -> None:
    """`close` is a close method, or the exception that pika makes of one."""
    got = f"got {close.reply_code} {close.reply_text}"
    assert close.reply_code == code, f"expected {code}, {got}"
    for fragment in fragments:
        assert fragment in close.reply_text, f"expected {fragment!r} in the text, {got}"
