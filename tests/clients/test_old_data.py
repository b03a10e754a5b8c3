"""Directories and backups that earlier versions wrote still open, with all that `old_data.contents` put into them."""

import json
import tarfile

import pytest

from harness.amqp10_wire import data
from harness.api import Api
from harness.client import (
    QUEUE_TYPES,
    bodies,
    confirming,
    connected,
    declare,
    drain,
    eventually,
    marked,
    numbered,
    publish,
    stream_reader,
    subscribe,
)
from harness.cluster import Cluster, channel_on
from harness.control import run
from harness.standby import report
from harness.stream_wire import StreamWire, at_offset
from old_data import HOME
from old_data.contents import AGES, DEFINITIONS, GIVING_TYPES, PROPERTIES, SETTINGS, SITES, YEAR_2200_MS, bulk
from old_data.files import files_in_use, is_compressed, is_plain_segment

FOLDERS = sorted(path.name for path in HOME.glob("format-*"))
each_age = pytest.mark.parametrize("age", AGES)


def segment(node, *arguments):
    done = run("segment", *arguments, str(node.data_dir), "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def verify(node):
    [verdict] = segment(node, "verify")
    assert verdict["ok"]
    assert verdict["live_messages"] > 0


@pytest.fixture(scope="module", params=FOLDERS)
def folder(request):
    return HOME / request.param


@pytest.fixture(scope="module", params=[*SITES, "backup"])
def source(request):
    return request.param


@pytest.fixture(scope="module")
def node(folder, source, tmp_path_factory):
    """The first node, which is the home of the classic queues. No two tests take from the same queue."""
    home = tmp_path_factory.mktemp(source)
    with Cluster(home, [{}] * SITES.get(source, 1), common=SETTINGS) as site:
        if source == "backup":
            site.start()
            report(site.nodes[0], "restore", folder / "node.backup")
        else:
            with tarfile.open(folder / f"{source}.tar.xz") as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4 on
                archive.extractall(home)
            for node in site.nodes:
                verify(node)
                files = files_in_use(node)
                assert any(map(is_compressed, files))
                assert any(map(is_plain_segment, files))
                assert any(file["file"].endswith(".jnl") for file in files)
            site.restore()
        yield site.nodes[0]
        for node in site.nodes:
            node.stop()
            verify(node)


@pytest.fixture
def channel(node):
    with channel_on(node) as channel:
        yield channel


def test_the_current_format_has_a_folder(new_node):
    node = new_node()
    node.start()
    version = int.from_bytes((node.data_dir / "identity.a").read_bytes()[8:12], "little")
    assert f"format-{version}" in FOLDERS, "docs/testing.md says how to add one"


def test_definitions(node):
    api = Api(node.http_url())
    exported = api.get("definitions")
    for kind, entries in DEFINITIONS.items():
        for entry in entries:
            assert any(entry.items() <= it.items() for it in exported[kind]), (entry, exported[kind])
    eventually(lambda: [it["state"] for it in api.get("shovels/shop")] == ["stopped"], "the shovel's pause")
    with connected(node.url("app", "secret", "shop")) as connection:
        channel = confirming(connection)
        publish(channel, "order.placed", "abc", "events")
        assert bodies(drain(channel, "orders")) == ["b", "c"]


@pytest.mark.parametrize("kind", QUEUE_TYPES)
def test_backlogs(channel, kind):
    expected, start = bulk(0) + bulk(1), {"stream_offset": "first"} if kind == "stream" else {}
    publish(channel, f"bulk.{kind}", ["new"])
    consumer = subscribe(channel.connection, f"bulk.{kind}", 2 * len(expected), **start)
    assert bodies(consumer.take(len(expected) + 1)) == [*expected, "new"]


def assert_properties(message):
    headers = {"n": message.headers["n"]}
    assert {name: getattr(message.properties, name) for name in PROPERTIES} | {"headers": headers} == PROPERTIES


@each_age
@pytest.mark.parametrize("kind", GIVING_TYPES)
def test_messages_of_both_amqps(channel, age, kind):
    messages = drain(channel, f"{age}.protocols.{kind}")
    assert bodies(messages) == ["0-9-1", "1.0"]
    assert [message.properties.delivery_mode for message in messages] == [2, 2]
    assert_properties(messages[0])


@each_age
def test_a_stream_with_its_offsets_and_sequences(node, channel, age):
    stream = f"{age}.protocols.stream"
    with StreamWire.opened(node.stream_port()) as wire:
        assert (wire.sequence(stream, "producer"), wire.offset(stream, "reader")) == (41, 1)
        wire.subscribe(stream, at_offset(2))
        assert wire.chunk().messages == [data("stream")]
        wire.declare(stream, "producer")
        wire.publish([41, 42])
    messages = stream_reader(channel.connection, stream, "first").take(4)
    assert [(it.headers["x-stream-offset"], it.body) for it in messages] == [
        *enumerate(["0-9-1", "1.0", "stream", "42"])
    ]
    assert_properties(messages[0])


@each_age
@pytest.mark.parametrize("kind", GIVING_TYPES)
def test_priorities(channel, age, kind):
    assert bodies(drain(channel, f"{age}.priorities.{kind}")) == ["9", "7", "1"]


@each_age
@pytest.mark.parametrize("kind", GIVING_TYPES)
def test_delays(node, channel, age, kind):
    queue = f"{age}.delays.{kind}"
    assert bodies(drain(channel, queue)) == ["now"]
    assert Api(node.http_url()).get(f"queues/%2F/{queue}")["messages_delayed"] == 1
    delayed = [it for it in segment(node, "dump", "--queue", queue) if it.get("due_ms")]
    assert [(it["body"], it["due_ms"]) for it in delayed] == [("later", YEAR_2200_MS)]


@each_age
@pytest.mark.parametrize("kind", GIVING_TYPES)
def test_what_was_held_comes_again_and_what_was_acked_does_not(channel, source, age, kind):
    messages = drain(channel, f"{age}.held.{kind}")
    assert bodies(messages) == ["0", *numbered(99, 2)]
    assert marked([*messages[:2], messages[-1]]) == ["0*", "2*", "100*" if source == "backup" else "100"]


@each_age
def test_dead_letters_and_delivery_counts(channel, age):
    assert [(it.body, it.deaths) for it in drain(channel, f"{age}.dead")] == [
        ("arrived", [(f"{age}.dying", "rejected", 1)])
    ]
    assert drain(channel, f"{age}.dying") == []
    returned, last = drain(channel, f"{age}.rejected")
    assert (returned.body, returned.headers["x-delivery-count"], last.body) == ("returned", 2, "last")
    [waiting] = subscribe(channel.connection, declare(channel, f"{age}.missing")).take(1)
    assert (waiting.body, waiting.deaths) == ("waiting", [(f"{age}.rejected", "rejected", 1)])
