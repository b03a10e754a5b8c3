"""Offsets by time, retention and filters."""

import itertools
import time
from datetime import UTC, datetime

import pytest

from harness.client import bodies, eventually, numbered, publish, stream_reader, subscribe

PADDING = " " * 2000


def oldest(connection, stream):
    reader = stream_reader(connection, stream, "first", prefetch=1)
    [message] = reader.take(1)
    reader.channel.close()
    return int(message.body)


def publish_coloured(channel, stream, colours):
    for colour in colours:
        publish(channel, stream, [colour or "plain"], headers={"x-stream-filter-value": colour} if colour else None)


def test_a_timestamp_divides_a_stream_by_arrival(connection, channel, new_queue):
    stream = new_queue("stream")
    publish(channel, stream, ["old"], timestamp=2**32)
    boundary = int(time.time() + 0.02) + 1  # timestamps are whole seconds
    time.sleep(boundary + 0.02 - time.time())
    publish(channel, stream, ["new"], timestamp=1)
    for seconds, first in [(0, "old"), (boundary, "new")]:
        assert bodies(stream_reader(connection, stream, datetime.fromtimestamp(seconds, UTC)).take(1)) == [first]


def test_a_timestamp_in_the_future_starts_at_the_next_message(connection, channel, new_queue):
    stream = new_queue("stream")
    publish(channel, stream, ["old"])
    reader = stream_reader(connection, stream, datetime(2200, 1, 1, tzinfo=UTC))
    publish(channel, stream, ["new"])
    assert bodies(reader.take(1)) == ["new"]


def test_an_interval_may_be_in_any_unit(connection, channel, new_queue):
    stream = new_queue("stream")
    publish(channel, stream, "ab")
    for interval in ("600s", "10m", "1h", "1D", "1M", "1Y"):
        assert bodies(stream_reader(connection, stream, interval).take(2)) == ["a", "b"]


def test_retention_by_size_leaves_an_unbroken_tail(connection, channel, new_queue):
    stream = new_queue("stream", max_length_bytes=20_000, stream_max_segment_size_bytes=5000)
    publish(channel, stream, [number + PADDING for number in numbered(40)])
    eventually(lambda: oldest(connection, stream) >= 20, "old messages to go")
    reader, kept = stream_reader(connection, stream, 1), []
    while 39 not in kept:
        kept.append(int(reader.take(1)[0].body))
    assert kept == list(range(kept[0], 40))
    assert len(kept) >= 5


def test_retention_by_age_spares_what_is_young(connection, channel, new_queue):
    brief, lasting = (new_queue("stream", max_age=age, stream_max_segment_size_bytes=5000) for age in ("1s", "1h"))
    numbers = itertools.count()

    def has_forgotten():
        publish(channel, lasting, [f"{next(numbers)}{PADDING}"], headers={"CC": [brief]})
        time.sleep(0.05)
        return oldest(connection, brief) > 0

    began = time.monotonic()
    eventually(has_forgotten, "old messages to go")
    assert time.monotonic() - began >= 0.99
    assert oldest(connection, lasting) == 0


def test_a_filter_follows_the_stream_and_spends_no_prefetch_on_what_it_skips(connection, channel, new_queue):
    stream = new_queue("stream", stream_filter_size_bytes=255)
    reader = subscribe(connection, stream, prefetch=2, stream_offset="first", stream_filter="red")
    publish_coloured(channel, stream, ["blue", None, "blue", "red", "blue", "red"])
    assert [message.headers["x-stream-offset"] for message in reader.take(2)] == [3, 5]


@pytest.mark.leveret_only  # RabbitMQ filters whole chunks
@pytest.mark.parametrize(("unfiltered", "wanted"), [(False, ["red", "green"]), (True, ["red", "plain", "green"])])
def test_a_filter_is_exact_within_a_burst(connection, new_queue, unfiltered, wanted):
    stream = new_queue("stream")
    publish_coloured(connection.channel(), stream, ["red", "reddish", None, "Red", "green"] * 50)
    reader = subscribe(
        connection, stream, stream_offset="first", stream_filter=["green", "red"], stream_match_unfiltered=unfiltered
    )
    assert bodies(reader.take(50 * len(wanted))) == wanted * 50
