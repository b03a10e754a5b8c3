"""A frame-by-frame client on pika's codecs, for pipelining and for what pika hides or refuses to send.

It sends only what it is told to and reads only when asked, so it can also stall or stop reading.
"""

import contextlib
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import pika
from pika import frame
from pika.amqp_object import Method
from pika.spec import Basic, BasicProperties, Channel, Confirm, Connection

from harness import PATIENCE_SECONDS

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
FRAME_MAX_BYTES = 131072
FRAME_OVERHEAD_BYTES = 8
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
CAPABILITIES = {"authentication_failure_close": True, "connection.blocked": True, "consumer_cancel_notify": True}
PERSISTENT = b"".join(BasicProperties(delivery_mode=2).encode())
Wrap = Callable[[socket.socket], socket.socket]  # for TLS, or a proxy's header


def raw_frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method_frame(method: Method, channel: int = 1) -> bytes:
    return frame.Method(channel, method).marshal()


def header_frame(body_bytes: int, properties: bytes = PERSISTENT, channel: int = 1) -> bytes:
    return raw_frame(HEADER, channel, struct.pack(">HHQ", Basic.INDEX, 0, body_bytes) + properties)


def publish_frames(key: str, body: bytes, properties: bytes = PERSISTENT, **options: Any) -> bytes:
    """A whole publish on channel 1. `options` are fields of `basic.publish`."""
    step = FRAME_MAX_BYTES - FRAME_OVERHEAD_BYTES
    frames = [method_frame(Basic.Publish(routing_key=key, **options)), header_frame(len(body), properties)]
    frames += [raw_frame(BODY, 1, body[start : start + step]) for start in range(0, len(body), step)]
    return b"".join(frames)


def sized(payload: bytes) -> bytes:
    """The length prefix of a table, an array or a long string."""
    return struct.pack(">I", len(payload)) + payload


def field(name: str, value: bytes) -> bytes:
    """One table entry. `value` starts with its type letter."""
    return bytes([len(name)]) + name.encode() + value


def headers_property(fields: bytes) -> bytes:
    """Encoded properties that hold only a headers table."""
    return struct.pack(">H", BasicProperties.FLAG_HEADERS) + sized(fields)


@dataclass(frozen=True)
class Content:
    properties: bytes
    body: bytes


class Wire:
    """A bare socket; `Wire.opened` also logs in and opens channel 1. A hang-up raises `ConnectionError`."""

    def __init__(self, url: str, wrap: Wrap | None = None) -> None:
        self._parameters = pika.URLParameters(url)
        self.socket = socket.create_connection((self._parameters.host, self._parameters.port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if wrap:
            self.socket = wrap(self.socket)
        self._reader = self.socket.makefile("rb")

    @classmethod
    def opened(cls, url: str, *, confirms: bool = False, heartbeat_seconds: int = 0, wrap: Wrap | None = None) -> Self:
        wire = cls(url, wrap)
        wire.start(confirms=confirms, heartbeat_seconds=heartbeat_seconds)
        return wire

    def start(self, *, confirms: bool = False, heartbeat_seconds: int = 0) -> None:
        credentials: Any = self._parameters.credentials
        self.greet_as(credentials.username, credentials.password)
        self.tune_and_open(heartbeat_seconds)
        self.call(Channel.Open(), Channel.OpenOk)
        if confirms:
            self.call(Confirm.Select(), Confirm.SelectOk)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()

    def drop(self) -> None:
        """Closes the socket with no goodbye."""
        self._reader.close()
        self.socket.close()

    def greet(self) -> Any:
        self.send(PROTOCOL_HEADER)
        return self.expect(Connection.Start)

    def greet_as(self, user: str, password: str) -> None:
        """Logs in with PLAIN, and leaves the broker's answer unread."""
        self.greet()
        self.log_in("PLAIN", f"\0{user}\0{password}".encode())

    def log_in(self, mechanism: str, response: bytes) -> None:
        self.send(Connection.StartOk({"capabilities": CAPABILITIES}, mechanism, response), channel=0)

    def tune_and_open(self, heartbeat_seconds: int = 0) -> None:
        tune = self.expect(Connection.Tune)
        self.send(Connection.TuneOk(tune.channel_max, FRAME_MAX_BYTES, heartbeat_seconds), channel=0)
        self.call(Connection.Open(self._parameters.virtual_host), Connection.OpenOk, channel=0)

    def send(self, *parts: Method | bytes, channel: int = 1) -> None:
        """Sends methods and encoded frames in one write."""
        self.socket.sendall(b"".join(p if isinstance(p, bytes) else method_frame(p, channel) for p in parts))

    def call(self, method: Method, reply: type[Method], channel: int = 1) -> Any:
        self.send(method, channel=channel)
        return self.expect(reply)

    def next_frame(self) -> tuple[int, int, bytes]:
        """Kind, channel and payload."""
        kind, channel, size = struct.unpack(">BHI", self._read(7))
        rest = self._read(size + 1)
        assert rest[-1] == 0xCE, "bad frame end"
        return kind, channel, rest[:-1]

    def next_method(self) -> Any:
        while (received := self.next_frame())[0] == HEARTBEAT:
            pass
        _, decoded = frame.decode_frame(raw_frame(*received))
        assert isinstance(decoded, frame.Method), f"expected a method, got {decoded}"
        return decoded.method

    def expect(self, kind: type[Method]) -> Any:
        method = self.next_method()
        assert isinstance(method, kind), f"expected {kind.NAME}, got {method}"
        return method

    def content(self) -> Content:
        """The header and body that follow a deliver, get-ok or return."""
        kind, _, header = self.next_frame()
        assert kind == HEADER, f"expected a content header, got frame type {kind}"
        body_bytes, body = int.from_bytes(header[4:12]), bytearray()
        while len(body) < body_bytes:
            kind, _, part = self.next_frame()
            assert kind == BODY, f"expected a body, got frame type {kind}"
            body += part
        return Content(header[12:], bytes(body))

    def settle_confirm(self, unconfirmed: set[int]) -> set[int]:
        """Reads one ack, and takes the tags that it covers out of `unconfirmed`."""
        ack = self.expect(Basic.Ack)
        assert ack.delivery_tag in unconfirmed, f"{ack} confirms a tag that is not outstanding"
        covered = {tag for tag in unconfirmed if tag <= ack.delivery_tag} if ack.multiple else {ack.delivery_tag}
        unconfirmed -= covered
        return covered

    def await_confirms(self, count: int) -> None:
        """Waits for the channel's first `count` publishes."""
        unconfirmed = set(range(1, count + 1))
        while unconfirmed:
            self.settle_confirm(unconfirmed)

    def receive(self) -> bytes:
        """Whatever has come, at least a byte, for a caller that takes frames apart itself."""
        if data := self._reader.read1(FRAME_MAX_BYTES):
            return data
        raise ConnectionError("the broker hung up")

    def await_hang_up(self) -> None:
        """Discards whatever comes until the broker closes the socket."""
        with contextlib.suppress(ConnectionError):
            while self._reader.read1():
                pass

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionError("the broker hung up")
        return data


def fill(url: str, queue: str, bodies: list[str]) -> None:
    """Publishes persistent messages without waiting between them, then waits for their confirms."""
    with Wire.opened(url, confirms=True) as wire:
        for body in bodies:
            wire.send(publish_frames(queue, body.encode()))
        wire.await_confirms(len(bodies))
