"""What one node makes of its name, its list, its secrets and its peer port."""

import socket

import pytest

from harness.client import eventually
from harness.cluster import new_secret, reserved_port

LOOPBACK = "distribution.listener.interface = 127.0.0.1"
ANY_PORT = (LOOPBACK, "distribution.listener.port_range.min = 0")
LIST = "cluster_formation.classic_config.nodes"


def test_without_a_secret_there_is_no_peer_port(new_node):
    with reserved_port() as port:
        node = new_node(LOOPBACK, f"distribution.listener.port_range.min = {port}")
        node.start()
        assert node.peer_ports() == []
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_a_busy_peer_port_is_passed_over(new_node):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        first = busy.getsockname()[1]
        last = min(first + 100, 65535)
        ports = f"distribution.listener.port_range.min = {first}", f"distribution.listener.port_range.max = {last}"
        node = new_node(LOOPBACK, *ports)
        node.environment["LEVERET_CLUSTER_SECRET"] = new_secret()
        node.start()
        [port] = node.peer_ports()
        assert first < port <= last


def test_a_list_of_other_nodes_needs_a_secret(new_node):
    with reserved_port() as own, reserved_port() as other:
        node = new_node(f"{LIST}.1 = test@127.0.0.1:{own}", f"{LIST}.2 = other@127.0.0.1:{other}")
        assert "LEVERET_CLUSTER_SECRET" in node.fail_to_start()


def test_a_list_must_name_the_node_itself(new_node):
    with reserved_port() as other:
        node = new_node(*ANY_PORT, f"{LIST}.1 = other@127.0.0.1:{other}")
        node.environment["LEVERET_CLUSTER_SECRET"] = new_secret()
        assert "does not name this node, test@127.0.0.1" in node.fail_to_start()


def test_a_bad_name_or_secret_stops_the_start(new_node, tmp_path):
    node = new_node(*ANY_PORT)
    node.environment = {"LEVERET_CLUSTER_SECRET": "hunter2"}
    assert "shorter than 16 bytes" in node.fail_to_start()
    node.environment = {"LEVERET_CLUSTER_SECRET_FILE": str(tmp_path / "absent")}
    assert str(tmp_path / "absent") in node.fail_to_start()
    node.name = "two words"
    assert "--node-name" in node.fail_to_start()
    assert "hunter2" not in node.output()


def test_the_secret_file_is_watched_and_never_quoted(new_node, tmp_path):
    old, new, file = new_secret(), new_secret(), tmp_path / "secret"
    file.write_text(old)
    file.chmod(0o644)
    node = new_node(*ANY_PORT, f"cluster_secret_file = {file}")
    node.start()
    file.write_text("hunter2")
    eventually(lambda: node.complaints("the last good secrets stay in use"), "a warning")
    file.write_text(f"\ufeff{old}\r\n{new}\r\n", encoding="utf-8")
    eventually(lambda: "secrets in use: 2" in node.output(), "the new secret")
    assert len(node.complaints("any user can read")) == 1
    assert not any(secret in node.output() for secret in (old, new, "hunter2"))
