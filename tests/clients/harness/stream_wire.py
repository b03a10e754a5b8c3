"""A client of the stream protocol that sends exactly what a test says, well formed or not."""

import contextlib
import socket
import ssl
import struct
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from harness import PATIENCE_SECONDS
from harness.client import unique

Key = IntEnum(
    "Key",
    "DECLARE_PUBLISHER PUBLISH CONFIRM PUBLISH_ERROR QUERY_SEQUENCE DELETE_PUBLISHER SUBSCRIBE DELIVER CREDIT "
    "STORE_OFFSET QUERY_OFFSET UNSUBSCRIBE CREATE DELETE METADATA METADATA_UPDATE PEER_PROPERTIES SASL_HANDSHAKE "
    "SASL_AUTHENTICATE TUNE OPEN CLOSE HEARTBEAT ROUTE PARTITIONS CONSUMER_UPDATE COMMAND_VERSIONS STATS "
    "CREATE_SUPER_STREAM DELETE_SUPER_STREAM",
)
Status = IntEnum(
    "Status",
    "OK NO_STREAM SUBSCRIPTION_EXISTS NO_SUBSCRIPTION STREAM_EXISTS NOT_AVAILABLE UNKNOWN_MECHANISM LOGIN_REFUSED "
    "SASL_ERROR SASL_CHALLENGE LOOPBACK_ONLY VHOST_REFUSED UNKNOWN_FRAME FRAME_TOO_LARGE INTERNAL_ERROR ACCESS_REFUSED "
    "PRECONDITION_FAILED NO_PUBLISHER NO_OFFSET MECHANISM_CHANGED USER_CHANGED",
)
RESPONSE = 0x8000
UNSET, FIRST, LAST, NEXT = (struct.pack(">H", kind) for kind in range(4))


def at_offset(offset: int) -> bytes:
    return struct.pack(">HQ", 4, offset)


def text(value: str) -> bytes:
    return struct.pack(">H", len(value.encode())) + value.encode()


def sized(value: bytes) -> bytes:
    return struct.pack(">I", len(value)) + value


def listed(elements: Iterable[bytes]) -> bytes:
    elements = list(elements)
    return struct.pack(">I", len(elements)) + b"".join(elements)


def pairs(values: Mapping[str, object]) -> bytes:
    """Underscores in the names stand for dashes."""
    return listed(text(name.replace("_", "-")) + text(str(value)) for name, value in values.items())


def frame(key: int, *fields: bytes, version: int = 1) -> bytes:
    return sized(struct.pack(">HH", key, version) + b"".join(fields))


def data_section(body: str) -> bytes:
    return b"\x00\x53\x75\xb0" + sized(body.encode())


def entry(sequence: int, message: bytes) -> bytes:
    return struct.pack(">Q", sequence) + sized(message)


def batch_entry(sequence: int, compression: int, count: int, unpacked_bytes: int, data: bytes) -> bytes:
    return struct.pack(">QBHI", sequence, 0x80 | compression << 4, count, unpacked_bytes) + sized(data)


class Fields:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, length: int) -> bytes:
        assert len(self.rest) >= length, "the frame ends too soon"
        taken, self.rest = self.rest[:length], self.rest[length:]
        return taken

    def number(self, length: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(length), signed=signed)

    def text(self) -> str:
        return self.take(self.number(2)).decode()

    def count(self) -> range:
        return range(self.number(4))


@dataclass
class Chunk:
    first: int
    messages: list[bytes]
    last_batch: int | None


class StreamWire:
    def __init__(self, port: int, context: ssl.SSLContext | None = None) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.tuning = (0, 0)
        self._early: list[tuple[int, int, Fields]] = []

    @classmethod
    def opened(cls, port: int, user: str = "guest", password: str | None = None, **options: int) -> Self:
        """A user's password is its name unless it is given."""
        wire = cls(port)
        assert wire.log_in(user, user if password is None else password) == Status.OK
        assert wire.open(**options)[0] == Status.OK  # type: ignore[arg-type]
        return wire

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, *frames: bytes) -> None:
        self.socket.sendall(b"".join(frames))

    def expect(self, key: int) -> Fields:
        """Frames with other keys are kept for later."""
        return self._expect(key)[1]

    def has_had(self, key: int) -> bool:
        """Among what came before the answer to a request that is sent now."""
        self.status(Key.DELETE_PUBLISHER, b"\xff")
        return any(key == early for early, _, _ in self._early)

    def is_closed(self) -> bool:
        """Waits for that, passing over whatever comes first."""
        with contextlib.suppress(ConnectionError):
            while self.socket.recv(1 << 16):
                pass
        return True

    def call(self, key: int, *fields: bytes) -> tuple[int, Fields]:
        self.send(frame(key, b"corr", *fields))
        answer = self.expect(key | RESPONSE)
        assert answer.take(4) == b"corr"
        return (Status.OK if key == Key.METADATA else Status(answer.number(2))), answer

    def status(self, key: int, *fields: bytes) -> int:
        return self.call(key, *fields)[0]

    def log_in(self, user: str, password: str, mechanism: str = "PLAIN") -> int:
        assert self.status(Key.PEER_PROPERTIES, pairs({"product": "wire"})) == Status.OK
        assert self.status(Key.SASL_HANDSHAKE) == Status.OK
        return self.authenticate(user, password, mechanism)

    def authenticate(self, user: str, password: str, mechanism: str = "PLAIN") -> int:
        return self.status(Key.SASL_AUTHENTICATE, text(mechanism), sized(f"\0{user}\0{password}".encode()))

    def open(self, vhost: str = "/", frame_max: int = 1 << 20, heartbeat: int = 0) -> tuple[int, dict[str, str]]:
        self.tuning = struct.unpack(">II", self.expect(Key.TUNE).rest)
        self.send(frame(Key.TUNE, struct.pack(">II", frame_max, heartbeat)))
        status, fields = self.call(Key.OPEN, text(vhost))
        return status, {fields.text(): fields.text() for _ in fields.count()} if status == Status.OK else {}

    def new_stream(self, **settings: object) -> str:
        stream = unique("stream")
        assert self.status(Key.CREATE, text(stream), pairs(settings)) == Status.OK
        return stream

    def create_super_stream(self, name: str, keys: list[str], **settings: object) -> int:
        partitions = listed(text(f"{name}-{key}") for key in keys)
        return self.status(Key.CREATE_SUPER_STREAM, text(name), partitions, listed(map(text, keys)), pairs(settings))

    def declare(self, stream: str, name: str = "", publisher: int = 0) -> int:
        return self.status(Key.DECLARE_PUBLISHER, bytes([publisher]), text(name), text(stream))

    def send_entries(self, entries: Iterable[bytes], publisher: int = 0) -> None:
        self.send(frame(Key.PUBLISH, bytes([publisher]), listed(entries)))

    def confirms(self, count: int = 1) -> list[int]:
        """At least that many."""
        sequences: list[int] = []
        while len(sequences) < count:
            fields = self.expect(Key.CONFIRM)
            fields.take(1)
            sequences += [fields.number(8) for _ in fields.count()]
        return sequences

    def errors(self) -> dict[int, int]:
        fields = self.expect(Key.PUBLISH_ERROR)
        fields.take(1)
        return {fields.number(8): fields.number(2) for _ in fields.count()}

    def publish(self, sequences: Iterable[int], publisher: int = 0) -> None:
        """Each message's body is its sequence. Returns once all are confirmed."""
        sequences = list(sequences)
        self.send_entries((entry(it, data_section(str(it))) for it in sequences), publisher)
        assert sorted(self.confirms(len(sequences))) == sorted(sequences)

    def subscribe(
        self, stream: str, start: bytes = FIRST, credit: int = 10, subscription: int = 0, **properties: object
    ) -> int:
        fields = (bytes([subscription]), text(stream), start, struct.pack(">H", credit), pairs(properties))
        return self.status(Key.SUBSCRIBE, *fields)

    def credit(self, subscription: int = 0) -> None:
        self.send(frame(Key.CREDIT, struct.pack(">BH", subscription, 1)))

    def chunk(self) -> Chunk:
        version, fields = self._expect(Key.DELIVER)
        fields.take(1)
        last_batch = fields.number(8) if version == 2 else None
        magic, kind, entries, _, _, _, first, checksum, length = struct.unpack(">BBHIQQQII8x", fields.take(48))
        assert (magic, kind, zlib.crc32(fields.rest), len(fields.rest)) == (0x50, 0, checksum, length)
        return Chunk(first, [fields.take(fields.number(4)) for _ in range(entries)], last_batch)

    def numbers(self, count: int, subscription: int = 0) -> list[int]:
        """The bodies of at least that many messages from `publish`."""
        messages: list[bytes] = []
        while len(messages) < count:
            messages += self.chunk().messages
            self.credit(subscription)
        return [int(message[8:]) for message in messages]

    def store_offset(self, stream: str, name: str, offset: int) -> None:
        self.send(frame(Key.STORE_OFFSET, text(name), text(stream), struct.pack(">Q", offset)))

    def offset(self, stream: str, name: str) -> int | None:
        status, fields = self.call(Key.QUERY_OFFSET, text(name), text(stream))
        assert status in (Status.OK, Status.NO_OFFSET), status
        return fields.number(8) if status == Status.OK else None

    def sequence(self, stream: str, name: str) -> int:
        status, fields = self.call(Key.QUERY_SEQUENCE, text(name), text(stream))
        assert status == Status.OK, status
        return fields.number(8)

    def stats(self, stream: str) -> dict[str, int]:
        _, fields = self.call(Key.STATS, text(stream))
        return {fields.text(): fields.number(8, signed=True) for _ in fields.count()}

    def whereabouts(self, stream: str) -> tuple[int, str | None, set[str]]:
        """Its status, and the addresses of its leader and its other replicas."""
        _, fields = self.call(Key.METADATA, listed([text(stream)]))
        brokers = {fields.number(2): f"{fields.text()}:{fields.number(4)}" for _ in fields.count()}
        assert (fields.number(4), fields.text()) == (1, stream)
        return fields.number(2), brokers.get(fields.number(2)), {brokers[fields.number(2)] for _ in fields.count()}

    def update(self) -> tuple[bytes, int, bool]:
        """The next consumer update: its correlation id, its subscription, and whether that is now active."""
        fields = self.expect(Key.CONSUMER_UPDATE)
        return fields.take(4), fields.number(1), bool(fields.number(1))

    def answer_update(self, correlation: bytes, start: bytes = UNSET) -> None:
        self.send(frame(Key.CONSUMER_UPDATE | RESPONSE, correlation, struct.pack(">H", Status.OK), start))

    def _expect(self, key: int) -> tuple[int, Fields]:
        while not (found := [it for it in self._early if it[0] == key]):
            fields = Fields(self._read(int.from_bytes(self._read(4))))
            self._early.append((fields.number(2), fields.number(2), fields))
        self._early.remove(found[0])
        return found[0][1:]

    def _read(self, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            if not (more := self.socket.recv(length - len(data))):
                raise ConnectionError("the broker has closed the connection")
            data += more
        return bytes(data)
