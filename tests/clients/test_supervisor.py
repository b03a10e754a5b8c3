"""What a node tells systemd."""

import contextlib
import socket

import pytest

from harness import PATIENCE_SECONDS
from harness.client import connected, eventually, unique
from harness.control import ctl


@pytest.fixture
def supervise():
    """Returns a function that gives the node's next message, as a dictionary."""
    with contextlib.ExitStack() as cleanup:

        def attach(node, address=None):
            address = node.environment["NOTIFY_SOCKET"] = address or f"@{unique('supervisor')}"
            inbox = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            inbox.bind("\0" + address[1:] if address.startswith("@") else address)

            def hear(seconds=PATIENCE_SECONDS):
                inbox.settimeout(seconds)
                return dict(line.split("=", 1) for line in inbox.recv(4096).decode().splitlines())

            return hear

        yield attach


def test_a_node_is_ready_once_it_has_a_cluster_and_says_when_it_stops(new_cluster, supervise, tmp_path_factory):
    first, second = new_cluster(configs=[{}, {}]).nodes
    hear = supervise(first, str(tmp_path_factory.mktemp("notify") / "socket"))
    first.begin_start()
    assert list(hear()) == ["STATUS"]
    eventually(first.peer_ports)
    with pytest.raises(TimeoutError):
        hear(seconds=0.3)
    second.start()
    assert hear()["READY"] == "1"
    with connected(first.url()) as connection:
        assert connection.is_open
    first.begin_stop()
    assert hear()["STOPPING"] == "1"
    first.finish_stop()


def test_a_node_that_restarts_itself_does_not_say_that_it_stops(new_cluster, supervise):
    [node] = new_cluster(configs=[{}]).nodes
    hear = supervise(node)
    node.start()
    ctl(node, "stop_app")
    ctl(node, "force_reset")
    ctl(node, "stop")
    node.finish_stop()
    flags = [sorted(hear().keys() - {"STATUS"}) for _ in range(6)]
    assert flags == [[], ["READY"], [], [], ["READY"], ["STOPPING"]]


def test_a_standby_is_ready_without_its_primary(new_sites, supervise):
    [node] = new_sites().standby.nodes
    hear = supervise(node)
    node.begin_start()
    assert ["READY" in hear() for _ in range(2)] == [False, True]
