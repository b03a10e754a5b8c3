"""The few things that most tests do with pika. Bodies are text, so that expectations read well."""

import contextlib
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel, BlockingConnection
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker, NackError, UnroutableError
from pika.spec import Basic, BasicProperties

from harness import PATIENCE_SECONDS

QUEUE_TYPES = ("classic", "quorum", "stream")
REPLY_TO = "amq.rabbitmq.reply-to"
POLL_SECONDS = 0.005
# How long a test watches for a delivery that must not come.
IDLE_SECONDS = 0.05
# A time that no test sees pass.
HOUR_MS = 3_600_000

# pika raises each channel error a second time, from a later `process_data_events`.
_handled_errors: weakref.WeakSet[ChannelClosedByBroker] = weakref.WeakSet()


def eventually(condition: Callable[[], object], what: str = "a condition") -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(POLL_SECONDS)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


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


def x_arguments(**features: Any) -> dict[str, Any]:
    """Spells `max_length=1` as `{"x-max-length": 1}`."""
    return {"x-" + feature.replace("_", "-"): value for feature, value in features.items()}


def declare(channel: BlockingChannel, queue: str, queue_type: str = "classic", **features: Any) -> str:
    channel.queue_declare(queue, durable=True, arguments=x_arguments(queue_type=queue_type, **features))
    return queue


def dead_letters_to(queue: str, *, at_least_once: bool = False) -> dict[str, Any]:
    """Features for `declare`."""
    strategy = {"dead_letter_strategy": "at-least-once", "overflow": "reject-publish"} if at_least_once else {}
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue, **strategy}


def publish(channel: BlockingChannel, key: str, bodies: Iterable[str], exchange: str = "", **properties: Any) -> None:
    """Messages are persistent unless `delivery_mode` says otherwise."""
    properties.setdefault("delivery_mode", 2)
    for body in bodies:
        channel.basic_publish(exchange, key, body.encode(), BasicProperties(**properties))


def offer(channel: BlockingChannel, key: str, bodies: Iterable[str], **options: Any) -> list[str]:
    """Publishes, and returns the bodies that were not nacked."""
    accepted = []
    for body in bodies:
        with contextlib.suppress(NackError):
            publish(channel, key, [body], **options)
            accepted.append(body)
    return accepted


def is_routable(channel: BlockingChannel, key: str, exchange: str = "") -> bool:
    """Publishes to find out. Unlike a passive declare, that does not count as a use of the queue."""
    try:
        channel.basic_publish(exchange, key, b"probe", mandatory=True)
    except UnroutableError:
        return False
    except NackError:  # by a queue that is being deleted
        pass
    return True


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
    received_ms: int = field(default_factory=now_ms, compare=False)

    @classmethod
    def of(cls, method: Any, properties: Any, body: Any) -> "Message":
        return cls(
            body.decode(), method.delivery_tag, method.redelivered, method.exchange, method.routing_key, properties
        )

    @property
    def headers(self) -> dict[Any, Any]:
        return self.properties.headers or {}

    @property
    def deaths(self) -> list[tuple[str, str, int]]:
        """The queue, reason and count of each entry in `x-death`."""
        return [(death["queue"], death["reason"], death["count"]) for death in self.headers.get("x-death", [])]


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

    def is_idle(self, seconds: float = IDLE_SECONDS) -> bool:
        """Whether nothing more has come after that long."""
        until = time.monotonic() + seconds
        pump(self.channel.connection, lambda: time.monotonic() > until, "time to pass")
        return not self.waiting

    def cancel(self) -> None:
        self.channel.basic_cancel(self.tag)

    def _on_delivery(self, _: BlockingChannel, method: Basic.Deliver, properties: BasicProperties, body: bytes) -> None:
        self.waiting.append(Message.of(method, properties, body))


def subscribe(connection: BlockingConnection, queue: str, prefetch: int = 1000, **features: Any) -> Consumer:
    """A consumer on a channel of its own."""
    channel = connection.channel()
    channel.basic_qos(prefetch_count=prefetch)
    return Consumer(channel, queue, arguments=x_arguments(**features))


def stream_reader(connection: BlockingConnection, stream: str, offset: object, prefetch: int = 1000) -> Consumer:
    return subscribe(connection, stream, prefetch, stream_offset=offset)


def ask_for_replies(channel: BlockingChannel, queue: str) -> tuple[Consumer, str]:
    """Asks for direct replies by way of an empty queue. Returns their consumer, and the address that a server sees."""
    replies = Consumer(channel, REPLY_TO, auto_ack=True)
    publish(channel, queue, ["request"], reply_to=REPLY_TO)
    [asked] = drain(channel, queue)
    return replies, str(asked.properties.reply_to)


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
