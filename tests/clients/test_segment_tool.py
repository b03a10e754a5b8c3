"""`leveret segment`, on directories that a real node wrote, and what the node makes of the same damage."""

import base64
import json
import struct
import subprocess
import zlib

import pytest
from pika.spec import BasicProperties

from harness import PATIENCE_SECONDS
from harness.client import QUEUE_TYPES, bodies, confirming, connected, declare, drain, eventually, publish
from harness.node import binary
from harness.wire import fill

SMALL_JOURNAL = ("journal.max_size = 16MiB", "shards = 1")
ORDERS = [f"<order {number}>" for number in range(10)]
BACKLOG = [f"<backlog {number}>".ljust(20_000, ".") for number in range(1200)]


def command(*arguments):
    return [str(binary()), "segment", *map(str, arguments)]


def tool(*arguments, status=0):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == status, done.stderr + done.stdout[:5000]
    assert "panicked" not in done.stderr
    return done


def report(name, path, status=0):
    return json.loads(tool(name, path, "--json", status=status).stdout)


def dump(path, *options):
    return [json.loads(line) for line in tool("dump", path, "--json", *options).stdout.split("\n") if line]


def dumped_bodies(path, *options):
    return [message["body"] for message in dump(path, *options)]


def kinds(verdict):
    return [finding["kind"] for finding in verdict["findings"]]


def flip(store, pattern, text):
    """Damages the first place where such a file has this text, and returns the file and the byte."""
    for path in sorted(store.glob(pattern)):
        if (at := path.read_bytes().find(text.encode())) >= 0:
            with path.open("r+b") as file:
                file.seek(at)
                file.write(b"\xff")
            return path, at
    raise AssertionError(f"{text} is in no {pattern} file")


@pytest.fixture
def node(new_node):
    node = new_node(*SMALL_JOURNAL)
    node.start()
    return node


@pytest.fixture
def stopped(node):
    """Each order is a block of its own in the journal, and the first two are acknowledged."""
    with connected(node.url()) as connection:
        channel = confirming(connection)
        publish(channel, declare(channel, "orders"), ORDERS)
        publish(channel, declare(channel, "others", "quorum"), ["other"])
        for _ in range(2):
            channel.basic_get("orders", auto_ack=True)
    node.stop()
    return node


@pytest.fixture
def backlogged(node):
    """Most of the backlog is in segments."""
    with connected(node.url()) as connection:
        channel = confirming(connection)
        declare(channel, "backlog")
        publish(channel, declare(channel, "others", "quorum"), ["other"])
    fill(node.url(), "backlog", BACKLOG)
    node.stop()
    return node


def test_ls_names_queues_and_offsets_and_nothing_is_changed(stopped):
    def contents():
        return {path: path.read_bytes() for path in stopped.data_dir.rglob("*") if path.is_file()}

    before = contents()
    logs = {log["queue"]: log for log in report("ls", stopped.data_dir)["logs"]}
    expected = {"vhost": "/", "type": "classic", "live_messages": 8, "first_offset": 2, "last_offset": 9}
    assert expected.items() <= logs["orders"].items()
    assert logs["others"]["type"] == "quorum"
    for name in ("ls", "stats", "verify", "dump"):
        assert tool(name, stopped.data_dir).stderr == ""
    assert contents() == before


def test_dump_filters_by_queue_offset_time_and_liveness(stopped):
    data = stopped.data_dir
    assert dumped_bodies(data, "--released", "--vhost", "/") == [*ORDERS, "other"]
    assert dumped_bodies(data, "--queue", "orders") == ORDERS[2:]
    assert dumped_bodies(data, "--queue", "orders", "--from-offset", 4, "--to-offset", 5) == ORDERS[4:6]
    everything = dump(data, "--queue", "orders", "--released")
    assert [message["live"] for message in everything] == [False] * 2 + [True] * 8
    time_ms = everything[6]["time_ms"]
    at_that_time = [message for message in everything if message["time_ms"] == time_ms]
    assert dump(data, "--queue", "orders", "--released", "--since", time_ms, "--until", time_ms) == at_that_time
    assert dump(data, "--until", "2001-01-01T00:00:00Z") == []
    assert "no such queue" in tool("dump", data, "--queue", "orders", "--vhost", "other", status=1).stderr


def test_the_metadata_is_never_printed(stopped):
    assert tool("dump", stopped.data_dir / "metadata", "--released", "--salvage").stdout == ""


def test_json_loses_nothing_and_tables_pass_no_escapes(node):
    queue, body = "red\x1b[31m", bytes(range(256))
    headers = {"text": "\x1b[2J\x9b\u202e", "bytes": b"\xff", "nested": {"list": [1, True, None]}}
    properties = BasicProperties(delivery_mode=2, content_type="a/b", message_id="\x1b]0;", headers=headers)
    with connected(node.url()) as connection:
        channel = confirming(connection)
        channel.queue_bind(declare(channel, queue), "amq.direct", "key\x07")
        channel.basic_publish("amq.direct", "key\x07", body, properties)
    [message] = dump(node.data_dir)
    assert (message["queue"], message["exchange"], message["routing_key"]) == (queue, "amq.direct", "key\x07")
    assert (message["body_encoding"], base64.b64decode(message["body"])) == ("base64", body)
    assert message["properties"]["headers"] == {**headers, "bytes": {"base64": "/w=="}}
    assert base64.b64decode(message["properties_base64"]) == b"".join(properties.encode())
    for name in ("ls", "dump"):
        assert tool(name, node.data_dir).stdout.replace("\n", "").isprintable()


def test_every_file_can_be_read_by_itself(backlogged):
    store = backlogged.data_dir / "store-0"
    stats = report("stats", store)
    assert stats["total"]["live_messages"] == len(BACKLOG) + 1
    assert {"journal", "segment", "checkpoint"} <= {file["role"] for file in stats["files"]}
    for file in stats["files"]:
        if file["role"] != "reserve":
            assert report("verify", store / file["file"])["findings"] == []
        if file["role"] in ("journal", "segment"):
            assert len(dump(store / file["file"])) == file["live_messages"]
    assert "backlog" in tool("ls", store / "checkpoint.a").stdout
    assert "not a Leveret" in tool("ls", __file__, status=1).stderr


@pytest.mark.parametrize(
    ("directory", "pattern", "queue", "live"),
    [("stopped", "*.jnl", "orders", ORDERS[2:]), ("backlogged", "*.seg", "backlog", BACKLOG)],
    ids=["journal", "segment"],
)
def test_a_flipped_byte_is_found_and_costs_only_its_block(request, directory, pattern, queue, live):
    node = request.getfixturevalue(directory)
    path, at = flip(node.data_dir / "store-0", pattern, live[5].rstrip("."))
    [finding] = report("verify", node.data_dir, status=1)["findings"]
    assert (finding["kind"], finding["queue"], node.data_dir / finding["file"]) == ("lost_items", queue, path)
    assert finding["start_byte"] <= at < finding["end_byte"]
    assert "--salvage" in tool("dump", node.data_dir, status=1).stderr

    salvaged = dumped_bodies(node.data_dir, "--salvage", "--queue", queue)
    lost = set(live) - set(salvaged)
    assert live[5] in lost
    assert len(lost) == finding["lost_messages"] <= 3
    assert salvaged == [body for body in live if body not in lost]

    node.start()
    with connected(node.url()) as connection:
        channel = connection.channel()
        assert bodies(drain(channel, "others")) == ["other"]
        assert bodies(drain(channel, queue)) == salvaged
    eventually(lambda: list(node.data_dir.glob("damaged/*.txt")), "a loss report")
    node.stop()
    [loss_report] = node.data_dir.glob("damaged/*.txt")
    assert queue in loss_report.read_text()
    assert "loss_report" in kinds(report("verify", node.data_dir, status=1))
    loss_report.unlink()
    assert report("verify", node.data_dir)["ok"]


def test_damage_to_an_acknowledged_message_is_only_a_note(stopped):
    flip(stopped.data_dir / "store-0", "*.jnl", ORDERS[0])
    assert kinds(report("verify", stopped.data_dir)) == ["released_bytes"]


@pytest.mark.parametrize(
    ("store", "pattern", "text"),
    [("store-0", "*.jnl", "LVfr"), ("store-0", "checkpoint.b", "serial"), (".", "identity.a", "stores")],
)
def test_damage_that_a_copy_makes_good_is_reported(stopped, store, pattern, text):
    flip(stopped.data_dir / store, pattern, text)
    assert kinds(report("verify", stopped.data_dir, status=1)) == ["repaired"]
    assert dumped_bodies(stopped.data_dir) == [*ORDERS[2:], "other"]


def test_salvage_does_without_checkpoints(backlogged):
    for path in backlogged.data_dir.glob("store-0/checkpoint.*"):
        path.unlink()
    assert kinds(report("verify", backlogged.data_dir, status=1)) == ["lost_document"]
    assert "--salvage" in tool("dump", backlogged.data_dir, status=1).stderr
    assert "best guess" in tool("dump", backlogged.data_dir, "--salvage").stderr
    assert dumped_bodies(backlogged.data_dir, "--salvage") == [*BACKLOG, "other"]


def test_a_newer_format_is_refused_by_name(stopped):
    path = stopped.data_dir / "store-0/checkpoint.a"
    contents = path.read_bytes()
    header = contents[:8] + struct.pack("<I", 99) + contents[12:32]
    path.write_bytes(header + struct.pack("<I", zlib.crc32(header)) + contents[36:])
    for name in ("ls", "dump", "verify", "stats"):
        assert f"{path} is written in format version 99" in tool(name, stopped.data_dir, status=1).stderr


def test_a_closed_pipe_ends_the_dump_quietly(backlogged):
    arguments = command("dump", backlogged.data_dir, "--json")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE_SECONDS)) == (b"", 0)


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_beside_a_node_under_load_there_is_no_false_damage(node, queue_type):
    with connected(node.url()) as connection:
        declare(connection.channel(), "backlog")
    fill(node.url(), "backlog", BACKLOG[:100])
    load = [str(binary()), "bench", "amqp", "--uri", node.url(), "--queue-type", queue_type, "--quiet"]
    with subprocess.Popen([*load, "--messages", "40000", "--size", "4KiB"], stdout=subprocess.DEVNULL) as bench:
        try:
            while bench.poll() is None:
                assert set(kinds(report("verify", node.data_dir))) <= {"torn_tail"}
                assert dumped_bodies(node.data_dir, "--queue", "backlog") == BACKLOG[:100]
                assert tool("dump", node.data_dir).stderr == ""
        finally:
            bench.kill()
    assert bench.returncode == 0
