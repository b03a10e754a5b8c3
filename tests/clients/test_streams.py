"""Streams, read through `basic.consume` with `x-stream-offset`."""

import pytest
from pika.data import LongLong

from harness.client import Consumer, bodies, closes_channel, closes_connection, marked, numbered, publish, stream_reader
from harness.wire import fill


@pytest.fixture
def stream(new_queue):
    return new_queue("stream")


def offsets(messages):
    return [message.headers["x-stream-offset"] for message in messages]


@pytest.mark.parametrize(
    ("offset", "expected"), [("first", "abcd"), ("last", "cd"), ("next", "d"), (0, "abcd"), (1, "bcd"), (3, "d")]
)
def test_a_reader_starts_where_it_asks_and_then_follows(connection, channel, stream, offset, expected):
    publish(channel, stream, "abc")
    reader = stream_reader(connection, stream, offset)
    publish(channel, stream, "d")
    messages = reader.take(len(expected))
    assert marked(messages) == list(expected)
    assert offsets(messages) == ["abcd".index(body) for body in expected]


def test_a_reader_without_an_offset_starts_at_next(channel, stream):
    publish(channel, stream, ["old"])
    channel.basic_qos(prefetch_count=1)
    reader = Consumer(channel, stream)
    publish(channel, stream, ["new"])
    assert bodies(reader.take(1)) == ["new"]


@pytest.mark.parametrize("offset", ["first", "last", "next", 0])
def test_every_start_of_an_empty_stream_is_its_first_message(connection, channel, stream, offset):
    reader = stream_reader(connection, stream, offset)
    publish(channel, stream, "a")
    assert offsets(reader.take(1)) == [0]


def test_a_number_past_the_end_waits_for_that_offset(connection, channel, stream):
    publish(channel, stream, "a")
    reader = stream_reader(connection, stream, 3)
    publish(channel, stream, "bcde")
    assert bodies(reader.take(2)) == ["d", "e"]


def test_readers_keep_their_own_places_in_a_long_stream(url, connection, stream):
    fill(url, stream, numbered(1000))
    readers = {start: stream_reader(connection, stream, start, prefetch=7) for start in (0, 333, 993)}
    for start, reader in readers.items():
        for first in range(start, min(start + 70, 1000), 7):
            messages = reader.take(7)
            assert bodies(messages) == numbered(7, first)
            assert offsets(messages) == list(range(first, first + 7))
            reader.channel.basic_ack(messages[-1].tag, multiple=True)


def test_the_offset_header_is_a_64_bit_number_that_replaces_the_publishers(connection, channel, stream):
    publish(channel, stream, "a", headers={"x-stream-offset": 77, "colour": "red"}, content_type="text/plain")
    [message] = stream_reader(connection, stream, "first").take(1)
    assert message.headers == {"x-stream-offset": 0, "colour": "red"}
    assert isinstance(message.headers["x-stream-offset"], LongLong)
    assert message.properties.content_type == "text/plain"


@pytest.mark.parametrize("requeue", [True, False])
def test_a_reject_frees_a_slot_and_brings_nothing_back(connection, channel, stream, requeue):
    publish(channel, stream, "ab")
    reader = stream_reader(connection, stream, "first", prefetch=1)
    reader.channel.basic_reject(reader.take(1)[0].tag, requeue=requeue)
    assert marked(reader.take(1)) == ["b"]
    assert marked(stream_reader(connection, stream, "first").take(2)) == ["a", "b"]


def test_a_reader_must_set_a_prefetch(channel, stream):
    with closes_channel(406, "consumer prefetch count is not set"):
        Consumer(channel, stream)


def test_a_reader_must_acknowledge(channel, stream):
    channel.basic_qos(prefetch_count=1)
    with closes_connection(540, "automatic acknowledgement not supported"):
        Consumer(channel, stream, auto_ack=True)


def test_a_number_written_as_text_is_not_an_offset(connection, stream):
    with closes_channel(406, "invalid arg 'x-stream-offset'"):
        stream_reader(connection, stream, "2")
