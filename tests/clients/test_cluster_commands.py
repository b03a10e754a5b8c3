"""`leveret cluster` as a program: its socket, its errors, its questions and its text."""

import contextlib
import json
import os
import pty
import socket
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import PATIENCE_SECONDS
from harness.client import declare, eventually
from harness.cluster import SMALL_CONFIG, Cluster, channel_on, declare_on, operate, reserved_port
from harness.node import Node

HOSTILE_NAME = "red\x1b[31m\x07\u202e\tname"
ESCAPED_NAME = r"red\u{1b}[31m\u{7}\u{202e}\tname"
MAX_CLIENTS = 16


@pytest.fixture
def node(new_node: Callable[..., Node]) -> Node:
    node = new_node(*SMALL_CONFIG)
    node.start()
    return node


@contextlib.contextmanager
def control_socket(node: Node) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as client, contextlib.chdir(node.data_dir):
        client.settimeout(PATIENCE_SECONDS)
        client.connect("control/socket")
        yield client


def answer(client: socket.socket) -> Any:
    with client.makefile("rb") as lines:
        return json.loads(lines.readline())


def failure(node: Node, *arguments: str) -> str:
    """The error, which must be on both outputs."""
    done = operate(node, *arguments, "--json")
    error = str(json.loads(done.stdout)["error"])
    assert (done.returncode, done.stderr) == (1, f"error: {error}\n")
    return error


def test_only_the_nodes_user_can_open_the_socket(node: Node) -> None:
    folder = node.data_dir / "control"
    node.stop()
    folder.chmod(0o777)
    node.start()
    assert [stat.filemode(path.stat().st_mode) for path in (folder, folder / "socket")] == ["drwx------", "srw-------"]


def test_the_path_may_be_longer_than_a_socket_address(new_node: Callable[..., Node], tmp_path: Path) -> None:
    node = new_node("shards = 1", data_dir=tmp_path / ("a" * 200) / ("b" * 200))
    node.start()
    assert json.loads(operate(node, "status", "--json").stdout)["node"] == node.name


def test_it_says_when_no_node_is_running(new_node: Callable[..., Node], node: Node) -> None:
    assert "no node is running" in failure(new_node(), "status")
    node.kill()
    assert (node.data_dir / "control/socket").exists()
    assert f"no node is running in {node.data_dir}" in failure(node, "status")
    node.start()
    assert operate(node, "status").returncode == 0
    node.stop()
    assert not (node.data_dir / "control/socket").exists()
    assert "no node is running" in failure(node, "drain")


def test_a_node_answers_while_it_waits_for_its_cluster(new_cluster: Callable[..., Cluster]) -> None:
    node = new_cluster().nodes[0]
    node.begin_start()
    eventually(lambda: "waiting for its cluster" in failure(node, "status"), "an answer")
    assert not node.is_ready()


def test_garbage_gets_an_error_and_does_no_harm(node: Node) -> None:
    for garbage, complaint in [
        (b"", "not a message of the control protocol"),
        (b"\xff\x00\xfe\n", "not a message of the control protocol"),
        (b'{"version": 1, "body": ' + b"[" * 10_000 + b"\n", "not a message of the control protocol"),
        (b'{"version": 1, "body": {"operate": "Dance"}}\n', "unknown variant `Dance`"),
        (b'{"version": 2, "other": []}\n', "versions 1 and 2"),
        (b"x" * (2**26 + 1), "at most 67108864 bytes"),
    ]:
        with control_socket(node) as client:
            client.sendall(garbage)
            client.shutdown(socket.SHUT_WR)
            response = answer(client)
            assert response["version"] == 1
            assert complaint in response["body"]["error"]
    assert operate(node, "status").returncode == 0


def test_silent_clients_are_bounded_in_number_and_in_time(node: Node) -> None:
    with contextlib.ExitStack() as cleanup:
        silent = [cleanup.enter_context(control_socket(node)) for _ in range(MAX_CLIENTS)]
        assert "busy" in failure(node, "status")
        assert all("no whole request" in answer(client)["body"]["error"] for client in silent)
        assert operate(node, "status").returncode == 0


def test_names_stay_text(node: Node) -> None:
    with channel_on(node) as channel:
        declare(channel, HOSTILE_NAME, "quorum")
    for arguments in [("status", "--queues"), ("shrink", node.name), ("remove-member", HOSTILE_NAME, node.name)]:
        done = operate(node, *arguments)
        text = done.stdout + done.stderr
        assert ESCAPED_NAME in text
        assert text.replace("\n", "").isprintable()
    assert [queue["name"] for queue in json.loads(operate(node, "status", "--json").stdout)["queues"]] == [HOSTILE_NAME]


def test_mistakes_are_explained(node: Node) -> None:
    classic, quorum = declare_on(node, "classic"), declare_on(node, "quorum")
    assert f"its nodes are {node.name}" in failure(node, "grow", "nobody@127.0.0.1")
    assert "no vhost 'other'" in failure(node, "add-member", quorum, node.name, "--vhost", "other")
    assert "no queue 'missing'" in failure(node, "add-member", "missing", node.name)
    assert "classic queue" in failure(node, "add-member", classic, node.name)
    assert "is running" in failure(node, "forget", node.name, "--yes")
    assert "no other node" in failure(node, "leave", "--yes")
    assert "nothing to force" in failure(node, "force", "--queue", quorum, "--yes")
    for usage in [("force",), ("force", "--metadata", "--queue", quorum), ("force", "--metadata", "--vhost", "v")]:
        assert operate(node, *usage).returncode == 2


def test_a_join_that_cannot_work_changes_nothing(new_cluster: Callable[..., Cluster], node: Node) -> None:
    cluster = new_cluster(configs=[{}])
    cluster.start()
    [alone] = cluster.nodes
    own_address = f"127.0.0.1:{cluster.peer_ports[alone]}"
    assert "no cluster secret" in failure(node, "join", own_address, "--yes")
    assert "is this one" in failure(alone, "join", own_address, "--yes")
    with reserved_port() as port:
        assert "cannot join through" in failure(alone, "join", f"127.0.0.1:{port}", "--yes")
    assert not [*alone.data_dir.glob("set-aside-*"), *alone.data_dir.glob("departure*")]


def test_a_record_from_a_later_release_stops_the_start(node: Node) -> None:
    node.stop()
    (node.data_dir / "departure.json").write_text('{"version": 2}')
    assert "departure.json records: it has version 2" in node.fail_to_start()
    assert (node.data_dir / "identity.a").exists()


def test_status_lists_what_is_not_whole_and_a_terminal_is_asked_before_a_loss(
    new_cluster: Callable[..., Cluster],
) -> None:
    cluster = new_cluster()
    cluster.start()
    first, _, gone = cluster.nodes
    whole, lost = declare_on(first, "classic"), declare_on(gone, "classic")
    cluster.await_whole()
    gone.stop()
    text = operate(first, "status").stdout
    assert "Queues: 2, of which 1 not whole" in text
    assert f"{gone.name} (down)" in text
    assert (lost in text, whole in text) == (True, False)

    keyboard, terminal = pty.openpty()
    try:
        for reply, status, nodes in [(b"\n", 1, 3), (b"yes\n", 0, 2)]:
            os.write(keyboard, reply)
            done = operate(first, "forget", gone.name, stdin=terminal)
            assert done.returncode == status
            assert done.stderr.index("will be lost") < done.stderr.index(lost) < done.stderr.index("[y/N]")
            assert len(cluster.command(first, "status")["nodes"]) == nodes
    finally:
        os.close(keyboard)
        os.close(terminal)
