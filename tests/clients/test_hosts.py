"""What a host or a container can do to a starting node."""

import json
import socket
import subprocess
import sys
import threading

from harness.client import confirming, connected, declare
from harness.control import ctl
from harness.node import REPOSITORY, binary

PROFILE = REPOSITORY / "node/deploy/seccomp.json"
UNDER_PROFILE = [sys.executable, "-I", str(REPOSITORY / "tests/clients/harness/seccomp.py")]


def test_refused_io_uring_is_explained_and_names_the_profile_that_ships(new_node, tmp_path):
    profile = json.loads(PROFILE.read_text())
    profile["syscalls"] = [group for group in profile["syscalls"] if "io_uring_setup" not in group["names"]]
    (tmp_path / "default.json").write_text(json.dumps(profile))
    node = new_node()
    node.launcher = [*UNDER_PROFILE, str(tmp_path / "default.json")]
    complaint = node.fail_to_start()
    assert "io_uring is not available" in complaint
    assert str(PROFILE.relative_to(REPOSITORY)) in complaint


def test_the_profile_that_ships_is_enough_to_serve_and_to_stop(new_node):
    node = new_node()
    node.launcher = [*UNDER_PROFILE, str(PROFILE)]
    node.start()
    with connected(node.url()) as connection:
        channel = confirming(connection)
        channel.basic_publish("", declare(channel, "q", "quorum"), b"m")
    ctl(node, "list_queues")
    node.stop()
    node.start()
    with connected(node.url()) as connection:
        assert connection.channel().basic_get("q")[2] == b"m"


def test_the_profile_lets_a_shell_run_commands_and_the_doctor_work(new_node):
    command = [*UNDER_PROFILE, str(PROFILE), "/bin/sh", "-ec", '"$@" | cat', "sh", binary(), "doctor", "--json"]
    done = subprocess.run([*command, *new_node().options()], capture_output=True, check=True, env={})
    assert json.loads(done.stdout)["is_fit"]


def test_a_port_that_is_about_to_come_free_is_waited_for(new_node):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        node = new_node(f"listeners.tcp.1 = 127.0.0.1:{port}")
        threading.Timer(1, squatter.close).start()
        node.start()
    assert f":{port}/" in node.url()


def test_a_port_that_stays_busy_is_an_error_that_names_it(new_node):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        address = f"127.0.0.1:{squatter.getsockname()[1]}"
        assert f"cannot listen on {address}" in new_node(f"listeners.tcp.1 = {address}").fail_to_start()


def test_a_directory_whose_node_is_about_to_be_killed_is_waited_for(new_node, node):
    successor = new_node(data_dir=node.data_dir)
    killer = threading.Timer(1, node.kill)
    killer.start()
    successor.start()
    killer.join()
    assert successor.running
