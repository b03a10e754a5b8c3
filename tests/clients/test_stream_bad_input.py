"""Frames of the stream protocol that lie, and clients that take nothing. No one else is harmed."""

import gzip
import struct
import time

import pytest

from harness.client import bodies, connected, numbered, stream_reader
from harness.stream_wire import Key, Status, StreamWire, batch_entry, data_section, entry, frame, listed, sized, text

pytestmark = pytest.mark.leveret_only

GZIP = 1


@pytest.fixture
def bystander(shared_node):
    with StreamWire.opened(shared_node.stream_port()) as wire:
        yield wire
        assert wire.declare(wire.new_stream(), publisher=1) == Status.OK
        wire.publish([1], publisher=1)


@pytest.fixture
def stream(bystander):
    return bystander.new_stream()


@pytest.fixture
def wire(shared_node, stream):
    with StreamWire.opened(shared_node.stream_port()) as wire:
        wire.declare(stream)
        yield wire


def closing_status(wire):
    fields = wire.expect(Key.CLOSE)
    return fields.take(4) and fields.number(2)


@pytest.mark.parametrize(
    "bad",
    [
        frame(Key.PUBLISH, b"\0", struct.pack(">I", 2), entry(1, b"only one")),
        frame(Key.PUBLISH, b"\0", struct.pack(">IQI", 1, 1, 1000), b"short"),
        frame(Key.PUBLISH, b"\0", listed([entry(1, b"a")]), version=3),
        frame(Key.CREATE, b"corr", b"\x7f\xff"),
        frame(Key.CREATE_SUPER_STREAM, b"corr", text("s"), b"\xff\xff\xff\xff"),
        frame(Key.DELETE, b"corr", b"\0\x01\xff"),
        frame(Key.OPEN, b"corr", text("/")),
        sized(b"") * 2,
    ],
    ids=["count", "length", "version", "string", "list", "utf-8", "out of turn", "empty"],
)
def test_a_malformed_frame_closes_its_connection_and_stores_nothing(wire, bystander, stream, bad):
    wire.send(bad)
    assert closing_status(wire) == Status.UNKNOWN_FRAME
    assert bystander.stats(stream)["committed_offset"] == -1


@pytest.mark.parametrize("key", [Key.PUBLISH, Key.METADATA])
def test_a_huge_frame_is_refused_by_its_length(wire, key):
    wire.send(struct.pack(">IHH", 1 << 30, key, 1))
    assert closing_status(wire) == Status.FRAME_TOO_LARGE
    assert wire.is_closed()


@pytest.mark.parametrize(
    ("opening", "status"),
    [(b"AMQP\0\0\x09\x01", Status.FRAME_TOO_LARGE), (frame(Key.DELETE, b"corr", text("s")), Status.UNKNOWN_FRAME)],
)
def test_nothing_is_done_before_a_login(shared_node, opening, status):
    with StreamWire(shared_node.stream_port()) as wire:
        wire.send(opening)
        assert closing_status(wire) == status


def test_a_bad_batch_is_refused_and_its_neighbours_are_stored(shared_node, wire, stream):
    good, bomb = b"".join(sized(data_section(it)) for it in numbered(3)), gzip.compress(sized(bytes(8 << 20)), 1)
    bad = [
        (GZIP, 1, 100, bomb),
        (GZIP, 1, 0xFFFFFFFF, bomb),
        (GZIP, 3, len(good), gzip.compress(good)[:-5] + b"wrong"),
        (GZIP, 4, len(good), gzip.compress(good)),
        (0, 2, len(good), good),
        *((compression, 3, len(good), good) for compression in range(1, 8)),
    ]
    entries = [batch_entry(sequence, *it) for sequence, it in enumerate(bad)]
    wire.send_entries([*entries, batch_entry(99, GZIP, 3, len(good), gzip.compress(good))])
    assert wire.errors() == dict.fromkeys(range(len(bad)), Status.PRECONDITION_FAILED)
    assert wire.confirms() == [99]
    with connected(shared_node.url()) as connection:
        assert bodies(stream_reader(connection, stream, "first").take(3)) == numbered(3)


@pytest.mark.slow
def test_a_frame_unpacks_to_no_more_than_its_limit(wire, stream):
    unpacked = sized(bytes(1 << 20)) * 60
    wire.send_entries(batch_entry(it, GZIP, 60, len(unpacked), gzip.compress(unpacked, 1)) for it in (1, 2))
    assert (wire.errors(), wire.confirms()) == ({2: Status.PRECONDITION_FAILED}, [1])
    assert wire.stats(stream)["committed_offset"] == 59


def test_a_message_above_the_limit_is_refused(wire):
    wire.send_entries([entry(1, bytes((16 << 20) + 1)), entry(2, b"small")])
    assert (wire.errors(), wire.confirms()) == ({1: Status.PRECONDITION_FAILED}, [2])


def test_bytes_that_are_no_amqp_come_back_as_they_are_in_frames_of_the_agreed_size(shared_node, wire, stream):
    messages = [bytes([number % 256]) * (number % 700) for number in range(4000)]
    wire.send_entries(entry(*it) for it in enumerate(messages))
    wire.confirms(len(messages))
    with StreamWire.opened(shared_node.stream_port(), frame_max=8192) as reader:
        reader.subscribe(stream, credit=1000)
        read = []
        while len(read) < len(messages):
            chunk = reader.chunk()
            assert (chunk.first, sum(len(it) + 4 for it in chunk.messages) + 57 <= 8192) == (len(read), True)
            read += chunk.messages
    assert read == messages


def test_a_flood_of_offsets_ends_with_the_last(wire, stream):
    wire.send(*(frame(Key.STORE_OFFSET, text("app"), text(stream), struct.pack(">Q", it)) for it in range(3000)))
    assert wire.offset(stream, "app") == 2999


def test_past_ten_thousand_names_the_longest_silent_is_forgotten(wire, stream):
    wire.store_offset(stream, "silent", 1)
    assert wire.offset(stream, "silent") == 1
    time.sleep(0.002)
    wire.send(*(frame(Key.STORE_OFFSET, text(str(it)), text(stream), struct.pack(">Q", it)) for it in range(10_000)))
    assert [wire.offset(stream, name) for name in ("9999", "0", "silent")] == [9999, 0, None]
