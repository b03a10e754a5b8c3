"""The memory in which streams keep their latest messages."""

import pytest

from harness.api import Api
from harness.client import eventually
from harness.metrics import Scrape
from harness.stream_wire import StreamWire, at_offset, data_section, entry

pytestmark = pytest.mark.leveret_only

MIB = 1 << 20
COUNT = 48


def cached_bytes(node):
    return Scrape(node).value("leveret_stream_cache_bytes")


def fill(wire):
    """A stream of half a MiB a message, whose bodies are their numbers."""
    stream = wire.new_stream()
    wire.declare(stream)
    for number in range(COUNT):
        wire.send_entries([entry(number, data_section(str(number).ljust(MIB // 2)))])
        assert wire.confirms() == [number]
    return stream


def replay(node, stream):
    with StreamWire.opened(node.stream_port()) as reader:
        reader.subscribe(stream)
        return reader.numbers(COUNT)


@pytest.mark.parametrize(("size", "least", "most"), [("0", 0, 0), ("8MiB", 7 * MIB, 8 * MIB)])
def test_it_keeps_to_its_size_and_the_rest_comes_from_disk(new_node, size, least, most):
    node = new_node(f"shards = 1\nstream.cache_size = {size}")
    node.start()
    with StreamWire.opened(node.stream_port()) as wire:
        stream = fill(wire)
    assert least <= cached_bytes(node) <= most
    assert replay(node, stream) == list(range(COUNT))


@pytest.mark.parametrize(("start", "frame_max"), [(0, MIB), (70, MIB), (0, 40_000)])
def test_a_chunk_has_the_right_checksum_whether_its_blocks_are_whole_or_cut(node, start, frame_max):
    with StreamWire.opened(node.stream_port()) as wire:
        stream = wire.new_stream()
        wire.declare(stream)
        wire.send_entries(entry(number, data_section(str(number).ljust(1000))) for number in range(300))
        wire.confirms(300)
    with StreamWire.opened(node.stream_port(), frame_max=frame_max) as reader:
        reader.subscribe(stream, at_offset(start))
        assert reader.numbers(300 - start) == list(range(start, 300))


def test_it_is_given_up_before_the_memory_alarm_and_with_its_stream(new_node):
    node = new_node("vm_memory_high_watermark.absolute = 2GiB")
    node.start()
    api = Api(node.http_url())
    with StreamWire.opened(node.stream_port()) as wire:
        stream = fill(wire)
    assert cached_bytes(node) > COUNT * MIB // 2

    api.put("node-limits", {"memory_bytes": api.get("nodes")[0]["mem_used"] * 6 // 5})
    eventually(lambda: cached_bytes(node) == 0, "an empty cache")
    assert not api.get("nodes")[0]["mem_alarm"]
    assert replay(node, stream) == list(range(COUNT))

    api.put("node-limits", {"memory_bytes": 2 << 30})
    with StreamWire.opened(node.stream_port()) as wire:
        stream = fill(wire)
        wire.declare(stream, publisher=1)
        eventually(lambda: wire.publish([0], 1) or cached_bytes(node) > 0, "the cache to fill again")
    api.delete(f"queues/%2F/{stream}")
    eventually(lambda: cached_bytes(node) == 0, "the deleted stream to leave the cache")
