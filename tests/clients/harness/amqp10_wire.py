"""A client of AMQP 1.0 that sends exactly what a test says, well formed or not."""

import contextlib
import socket
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self
from urllib.parse import urlsplit

from harness import PATIENCE_SECONDS

SASL_HEADER, AMQP_HEADER = b"AMQP\x03\x01\x00\x00", b"AMQP\x00\x01\x00\x00"
Code = IntEnum("Code", "OPEN BEGIN ATTACH FLOW TRANSFER DISPOSITION DETACH END CLOSE", start=0x10)
Outcome = IntEnum("Outcome", "ACCEPTED REJECTED RELEASED MODIFIED", start=0x24)
SOURCE, TARGET, COORDINATOR, SASL_MECHANISMS, SASL_INIT, SASL_OUTCOME, DATA = 0x28, 0x29, 0x30, 0x40, 0x41, 0x44, 0x75
HEADER, ANNOTATIONS = 0x70, 0x72
WINDOW = 1 << 20


class Raw(bytes):
    """Already encoded."""


def symbol(name: str) -> Raw:
    return Raw(b"\xa3" + bytes([len(name)]) + name.encode())


def encode(value: object) -> bytes:
    """An integer is a `uint`."""
    match value:
        case Raw():
            return value
        case None | bool():
            return {None: b"\x40", True: b"\x41", False: b"\x42"}[value]
        case int():
            return struct.pack(">BI", 0x70, value)
        case str():
            return struct.pack(">BI", 0xB1, len(value.encode())) + value.encode()
        case bytes():
            return struct.pack(">BI", 0xB0, len(value)) + value
        case list():
            items = b"".join(map(encode, value))
            return struct.pack(">BII", 0xD0, len(items) + 4, len(value)) + items
    raise TypeError(value)


def described(code: int, value: object) -> Raw:
    return Raw(bytes([0, 0x53, code]) + encode(value))


def data(body: str) -> bytes:
    return described(DATA, body.encode())


def durable_message(body: bytes) -> bytes:
    return described(HEADER, [True]) + described(DATA, body)


def decode(encoded: bytes) -> tuple[Any, bytes]:
    """Returns what follows too. A described value is a pair, a map a list, and an array is left encoded."""
    kind, rest = encoded[0], encoded[1:]
    if kind == 0:
        code, rest = decode(rest)
        value, rest = decode(rest)
        return (code, value), rest
    if kind < 0x50:
        return {0x40: None, 0x41: True, 0x42: False, 0x45: []}.get(kind, 0), rest
    if kind < 0xA0:
        width = 1 << (kind >> 4) - 5
        return int.from_bytes(rest[:width]), rest[width:]
    width = 4 if kind & 0x10 else 1
    end = width + int.from_bytes(rest[:width])
    content, rest = rest[width:end], rest[end:]
    if kind >> 5 == 6:
        items, content = [], content[width:]
        while content:
            item, content = decode(content)
            items.append(item)
        return items, rest
    return content.decode() if kind & 0xEF in (0xA1, 0xA3) else content, rest


def sections(message: bytes) -> dict[int, Any]:
    """By their codes."""
    found = {}
    while message:
        (code, value), message = decode(message)
        found[code] = value
    return found


def raw_frame(body: bytes, channel: int = 0, kind: int = 0) -> bytes:
    return struct.pack(">IBBH", len(body) + 8, 2, kind, channel) + body


def frame(code: int, *fields: object, payload: bytes = b"", channel: int = 0) -> bytes:
    return raw_frame(described(code, list(fields)) + payload, channel, kind=code >= SASL_MECHANISMS)


def transfer(number: int, payload: bytes, *, handle: int = 0, more: bool = False, aborted: bool = False) -> bytes:
    fields = [handle, number, b"tag%d" % number, 0, False, more, None, None, None, aborted]
    return frame(Code.TRANSFER, *fields, payload=payload)


@dataclass
class Frame:
    code: int
    fields: list[Any]
    payload: bytes

    @property
    def error(self) -> list[str]:
        """The condition and description of a `detach`, an `end` or a `close`."""
        return list(self.fields[2 if self.code == Code.DETACH else 0][1][:2])


class Amqp10Wire:
    def __init__(self, url: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._input.close()
        self.socket.close()

    def send(self, *frames: bytes) -> None:
        self.socket.sendall(b"".join(frames))

    def read(self, length: int) -> bytes:
        received = self._input.read(length)
        if len(received) < length:
            raise ConnectionError("the broker has hung up")
        return received

    def next_body(self) -> bytes:
        return self.read(int.from_bytes(self.read(4)) - 4)[4:]

    def expect(self, *codes: int) -> Frame:
        """Passes over heartbeats, and flows unless it is asked for one."""
        while True:
            if body := self.next_body():
                (code, fields), payload = decode(body)
                if code in codes:
                    return Frame(code, fields + [None] * 14, payload)
                assert code == Code.FLOW, f"got {code:#x} {fields}"

    def is_closed(self) -> bool:
        """Waits for that, passing over whatever comes first."""
        with contextlib.suppress(ConnectionError):
            self._input.read()
        return True

    def log_in(self, password: str = "guest") -> bool:
        self.send(SASL_HEADER)
        assert self.read(8) == SASL_HEADER
        self.expect(SASL_MECHANISMS)
        self.send(frame(SASL_INIT, symbol("PLAIN"), b"\0guest\0" + password.encode()))
        return bool(self.expect(SASL_OUTCOME).fields[0] == 0)

    def begin(self, *, idle_ms: int | None = None, window: int = WINDOW) -> Self:
        """Goes as far as a session on channel 0."""
        assert self.log_in()
        self.send(AMQP_HEADER, frame(Code.OPEN, "wire", None, None, None, idle_ms))
        assert self.read(8) == AMQP_HEADER
        self.expect(Code.OPEN)
        self.send(frame(Code.BEGIN, None, 0, window, WINDOW))
        self.first_transfer = self.expect(Code.BEGIN).fields[1]
        return self

    def attach_sender(self, address: str, handle: int = 0) -> None:
        termini = described(SOURCE, []), described(TARGET, [address])
        self.send(frame(Code.ATTACH, f"link{handle}", handle, False, None, None, *termini, None, None, 0))
        self.expect(Code.ATTACH)
        self.expect(Code.FLOW)

    def attach_receiver(
        self, address: str, credit: int, handle: int = 1, window: int = WINDOW, filters: Raw | None = None
    ) -> int:
        """Returns the link's first delivery count."""
        source = [address] if filters is None else [address, *[None] * 6, filters]
        termini = described(SOURCE, source), described(TARGET, [])
        self.send(frame(Code.ATTACH, f"link{handle}", handle, True, None, None, *termini))
        count: int = self.expect(Code.ATTACH).fields[9]
        self.send(frame(Code.FLOW, self.first_transfer, window, 0, WINDOW, handle, count, credit))
        return count

    def outcome(self) -> Outcome:
        return Outcome(self.expect(Code.DISPOSITION).fields[4][0])
