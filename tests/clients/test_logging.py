"""The log's files, formats and levels."""

import json
import os
import time

from pika.spec import Connection

from harness.api import Api
from harness.client import connected, eventually
from harness.wire import Wire

FORGERY = "x\n2030-01-01T00:00:00Z ERROR forged\r\x1b[2J\x85\u2028\u202e"


def leave_a_warning(node, user):
    with Wire(node.url()) as wire:
        wire.greet_as(user, "wrong")
        wire.expect(Connection.Close)


def test_no_name_breaks_a_line_in_either_format(new_node, tmp_path):
    log = tmp_path / "made/for/it.log"
    # Unlike a user's name, the directory's reaches the formatter unquoted.
    node = new_node(f"log.file = {log}", "log.file.formatter = json", data_dir=tmp_path / FORGERY)
    node.start()
    leave_a_warning(node, FORGERY)
    node.stop()
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert any("x\n2030" in event["fields"]["message"] for event in events)
    assert {event["level"] for event in events} == {"INFO", "WARN"}
    lines = [line for line in node.output().splitlines() if "forged" in line]
    assert len(lines) >= 2
    assert all(line.isprintable() and not line.startswith("2030") for line in lines)


def test_a_full_file_is_rotated_and_so_many_are_kept(new_node, tmp_path):
    rotation = ["log.file.rotation.size = 500", "log.file.rotation.count = 2"]
    node = new_node(f"log.dir = {tmp_path / 'log'}", "log.file.level = warning", *rotation)
    node.start()
    for number in range(8):
        leave_a_warning(node, f"user-{number}-{'x' * 600}")
    kept = {path.name: path.read_text().split("user-")[1][0] for path in (tmp_path / "log").iterdir()}
    assert kept == {"leveret.log": "7", "leveret.log.0": "6", "leveret.log.1": "5"}


def test_yesterdays_file_is_rotated_and_logrotate_needs_no_signal(new_node, tmp_path):
    log = tmp_path / "node.log"
    log.write_text("yesterday\n")
    os.utime(log, (time.time() - 86400,) * 2)
    distant_hour = (time.gmtime().tm_hour + 12) % 24
    node = new_node(f"log.file = {log}", f"log.file.rotation.date = $D{distant_hour}")
    node.start()
    assert (tmp_path / "node.log.0").read_text() == "yesterday\n"
    log.rename(tmp_path / "moved")
    leave_a_warning(node, "after-moving")
    assert "after-moving" in log.read_text()
    assert "after-moving" not in (tmp_path / "moved").read_text()
    log.write_text("")
    leave_a_warning(node, "after-truncating")
    assert "after-truncating" in log.read_text()
    assert "\0" not in log.read_text()


def test_the_level_changes_while_the_node_runs(new_node, tmp_path):
    node = new_node("log.default.level = error", f"log.file = {tmp_path / 'unused.log'}")
    node.environment = {"RABBITMQ_LOGS": "-"}
    node.start()
    api = Api(node.http_url())
    leave_a_warning(node, "unheard")
    api.put("log-level", {"level": "notice"})
    assert api.get("log-level") == {"level": "warning"}
    api.put("log-level", {"level": "info"})
    assert api.get("log-level") == {"level": "info"}
    with connected(node.url()):
        eventually(lambda: "connected to vhost" in (node.data_dir.parent / "stdout").read_text(), "the line")
    api.put("log-level", {"level": "none"})
    leave_a_warning(node, "unheard")
    assert "unheard" not in node.output()
    assert not (tmp_path / "unused.log").exists()
