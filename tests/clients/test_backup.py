"""`leveret backup` and `leveret restore`."""

import contextlib
import stat

import pytest

from harness.api import Api
from harness.client import QUEUE_TYPES, bodies, declare, drain, eventually, now_ms, numbered, publish
from harness.cluster import channel_on
from harness.control import run
from harness.sequence import Sequence, read_all
from harness.standby import report, run_on


@pytest.fixture
def backup(node, tmp_path):
    with channel_on(node) as channel:
        publish(channel, declare(channel, "q", "quorum"), numbered(20), content_type="text/plain", headers={"k": 1})
    report(node, "backup", tmp_path / "a.backup")
    return tmp_path / "a.backup"


@pytest.fixture
def empty(new_node):
    node = new_node()
    node.start()
    return node


@pytest.mark.parametrize("sizes", [(3, 1), pytest.param((1, 3), marks=pytest.mark.slow)])
def test_a_backup_under_load_has_each_queue_as_of_one_moment(new_cluster, tmp_path, sizes):
    source, target = (new_cluster(configs=[{}] * size) for size in sizes)
    source.start()
    first, last, file = source.nodes[0], source.nodes[-1], tmp_path / "under-load.backup"
    Api(first.http_url()).add_user("app")
    Api(first.http_url()).put("policies/%2F/p", {"pattern": "^quorum", "definition": {"delivery-limit": 7}})
    with channel_on(first) as channel:
        for kind in QUEUE_TYPES:
            channel.queue_bind(declare(channel, kind, kind), "amq.topic", f"{kind}.#")
    with contextlib.ExitStack() as stack:
        loads = [stack.enter_context(Sequence(first.url(), kind, kind == "stream")) for kind in QUEUE_TYPES]
        loads[-1].await_more(3000)
        began = now_ms()
        written = report(last, "backup", file)
        loads[0].await_more()

    target.start()
    assert report(target.nodes[0], "restore", file) == written
    [before, after] = [Api(cluster.nodes[-1].http_url()).get("definitions") for cluster in (source, target)]
    assert after == before
    counts = {queue["name"]: queue["messages"] for queue in written["queues"]}
    for load in loads:
        numbers = read_all(target.nodes[-1].url("app", "app"), load.queue, load.is_stream)
        load.check_state(numbers, began)
        assert len(numbers) == counts[load.queue]


def test_a_damaged_or_partial_backup_is_refused_before_anything_changes(backup, empty):
    whole, bad = backup.read_bytes(), backup.with_name("bad")
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 23)]
    for contents in [*flipped, *(whole[:length] for length in range(0, len(whole), 97)), whole[:-1], whole + b"\0"]:
        bad.write_bytes(contents)
        done = run_on(empty, "restore", bad)
        assert (done.returncode, "nothing was changed" in done.stderr) == (1, True), done.stderr
    assert Api(empty.http_url()).get("queues") == []

    assert "20 messages in 1 queue, 1 vhost and 1 user," in run("restore", "--check", str(backup)).stdout
    report(empty, "restore", backup)
    empty.kill()
    empty.start()
    with channel_on(empty) as channel:
        messages = drain(channel, "q")
    assert (bodies(messages), messages[0].properties.content_type, messages[0].headers["k"]) == (
        numbered(20),
        "text/plain",
        1,
    )


def test_a_backup_replaces_no_file_and_a_restore_no_data(node, backup):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "it exists" in run_on(node, "backup", backup).stderr
    assert "not empty" in run_on(node, "restore", backup).stderr
    assert report(node, "standby", "status")["role"] == "primary"


def test_an_interrupted_restore_keeps_clients_out_until_it_is_run_again(backup, empty):
    api = Api(empty.http_url())
    api.put("node-limits", {"disk_free_bytes": 1 << 60})
    eventually(lambda: empty.complaints("disk"), "the alarm")
    assert "low on disk" in run_on(empty, "restore", backup).stderr
    empty.kill()
    empty.start()
    assert "being restored" in Api(empty.http_url()).request("GET", "health/checks/ready-to-serve-clients").text
    report(empty, "restore", backup)
    with channel_on(empty) as channel:
        assert bodies(drain(channel, "q")) == numbered(20)
