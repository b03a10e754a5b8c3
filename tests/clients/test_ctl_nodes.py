"""How the tools find a node, and the verbs that stop nodes, join them and move replicas."""

import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pika.exceptions import AMQPConnectionError

from harness.client import connected, eventually, unique
from harness.cluster import SMALL_CONFIG, declare_on
from harness.control import ctl, document, refusal, rows, run, run_ctl
from harness.node import Node, binary


def named(node, name=None):
    """With a name that no other test's node has."""
    node.name = name or f"{unique('n')}@127.0.0.1"
    node.start()
    return node


def pid_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["pid"]


def status(*arguments, **options):
    return run("ctl", "status", "--formatter=json", *arguments, **options)


def test_a_node_is_found_by_its_name_or_its_directory(new_node, tmp_path):
    first, second = named(new_node(*SMALL_CONFIG, data_dir=tmp_path / "leveret-data")), named(new_node(*SMALL_CONFIG))
    by_name = {"RABBITMQ_NODENAME": second.name}
    assert pid_of(status("-n", second.name, cwd="/")) == second.pid
    assert pid_of(status("--node", second.name.split("@")[0], cwd=tmp_path)) == second.pid
    assert pid_of(status(cwd=tmp_path)) == first.pid
    assert pid_of(status(cwd=tmp_path, env=by_name)) == second.pid
    assert pid_of(status("-n", first.name, env=by_name)) == first.pid
    assert pid_of(status("--data-dir", str(first.data_dir), env=by_name)) == first.pid
    assert json.loads(run("cluster", "status", "--json", "-n", second.name).stdout)["node"] == second.name

    # The node that is at hand never stands in for a stranger.
    second.kill()
    done = run("ctl", "add_vhost", "v", "-n", second.name, cwd=tmp_path)
    assert (done.returncode, f"no node called {second.name}" in done.stderr) == (69, True)

    named(second, first.name)
    done = status("-n", first.name)
    assert (done.returncode, str(first.data_dir) in done.stderr, str(second.data_dir) in done.stderr) == (
        69,
        True,
        True,
    )

    first.freeze()
    assert refusal(first, "ping", "-t", "1", saying="does not answer") == 75


def test_the_binary_answers_to_rabbitmqs_names(shared_node, tmp_path):
    for link, verb in [
        ("rabbitmqctl", "list_users"),
        ("rabbitmq-diagnostics", "check_running"),
        ("rabbitmq-queues", "check_if_node_is_quorum_critical"),
        ("rabbitmq-streams", "list_stream_connections"),
        ("rabbitmq-upgrade", "await_online_quorum_plus_one"),
        ("rabbitmq-plugins", "list"),
    ]:
        (tmp_path / link).symlink_to(binary())
        done = run(verb, "--data-dir", str(shared_node.data_dir), program=tmp_path / link)
        assert done.returncode == 0, done.stderr
        assert f"Usage: {link} {verb}" in run("help", verb, program=tmp_path / link).stdout
    assert run("--version", program=tmp_path / "rabbitmqctl").stdout == "4.2.5\n"


@pytest.mark.parametrize("words", ["leveret ctl add_u", "rabbitmqctl add_u"])
def test_bash_completes_a_verb(words):
    program, *rest = words.split()
    script = run("completions", "bash", *([] if program == "leveret" else [program])).stdout
    script += f"COMP_WORDS=({words}); COMP_CWORD={len(rest)}; _{program} {program} add_u ''; echo $COMPREPLY"
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True).stdout == "add_user\n"


def test_a_script_waits_for_a_node_pauses_it_and_stops_it(new_node):
    node = new_node(*SMALL_CONFIG)
    assert refusal(node, "ping", saying="no node is running") == 69
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ctl, node, "await_startup")
        node.start()
        waiting.result()
    ctl(node, "wait", "--pid", str(node.pid))

    ctl(node, "stop_app")
    with pytest.raises(AMQPConnectionError), connected(node.url()):
        pass
    assert refusal(node, "list_users", saying="start_app") == 64
    assert refusal(node, "check_running", tool="diagnostics") == 69
    assert document(node, "is_running", tool="diagnostics")["result"] is False
    ctl(node, "start_app")
    declare_on(node, "classic")

    pid = node.pid
    ctl(node, "shutdown")
    assert "stopped" in node.output()
    node.finish_stop()
    assert refusal(node, "stop") == 69
    ctl(node, "stop", "--idempotent")
    assert refusal(node, "wait", "-P", str(pid), saying="is not running") == 69


def test_the_usual_scripts_build_a_cluster_and_take_it_apart(new_cluster):
    cluster = new_cluster()
    first, second, third = cluster.nodes
    cluster.unlist(*cluster.nodes)
    cluster.start()
    seed = f"{first.name}:{cluster.peer_ports[first]}"
    queue = declare_on(first, "quorum")
    ctl(second, "add_user", "old", "x")
    for node, verbs in [(second, ["stop_app", "reset"]), (third, ["stop_app"])]:
        for verb in verbs:
            ctl(node, verb)
        ctl(node, "join_cluster", seed)
        assert refusal(node, "check_running", tool="diagnostics") == 69
        ctl(node, "start_app")
        assert rows(node, "list_users") == [["guest", "[administrator]"]]
    ctl(first, "await_online_nodes", "3")
    assert "already a member" in ctl(second, "join_cluster", first.name)
    assert refusal(first, "join_cluster", seed, saying="itself") == 70

    def await_members(*nodes):
        cluster.await_whole()
        members = {row["Node Name"] for row in document(first, "quorum_status", queue, tool="queues")}
        assert members == {node.name for node in nodes}

    await_members(first, second, third)
    ctl(first, "await_online_quorum_plus_one", tool="upgrade")
    assert rows(first, "shrink", third.name, tool="queues") == [["/", queue, "2", "ok"]]
    await_members(first, second)
    assert refusal(first, "check_if_node_is_quorum_critical", tool="queues", saying=queue) == 69
    assert rows(first, "grow", third.name, "all", "--queue-pattern", "^other", tool="queues") == []
    assert rows(first, "grow", third.name, "even", "--queue-pattern", queue, tool="queues") == [["/", queue, "3", "ok"]]
    await_members(first, second, third)
    ctl(first, "delete_member", queue, "n1", tool="queues")
    await_members(first, third)
    ctl(first, "add_member", queue, second.name, tool="queues")
    await_members(first, second, third)
    assert sum(row["Number of quorum queues"] for row in document(first, "rebalance", "all", tool="queues")) == 1

    # Through one member, another may be named for what is cluster-wide.
    ctl(first, "-n", second.name, "add_vhost", "v")
    assert refusal(first, "-n", second.name, "drain", tool="upgrade", saying=f"acts on {second.name} itself") == 69
    assert run("cluster", "drain", "--data-dir", str(first.data_dir), "-n", second.name).returncode == 1
    ctl(second, "drain", tool="upgrade")
    assert document(first, "cluster_status")["maintenance_status"][second.name] == "marked for maintenance"
    ctl(second, "revive", tool="upgrade")

    for node, verb in [(third, "force_reset"), (second, "reset")]:
        for step in ["stop_app", verb, "start_app"]:
            ctl(node, step)
        assert (document(node, "cluster_status")["disk_nodes"], rows(node, "list_queues")) == ([node.name], [])
        if node is third:
            eventually(lambda: run_ctl(first, "forget_cluster_node", third.name).returncode == 0, "the node to go")
    assert document(first, "cluster_status")["disk_nodes"] == [first.name]
    assert rows(first, "list_queues", "name") == [[queue]]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="runs nodes as other users")
def test_root_reaches_another_users_node_and_tells_no_secret_to_a_persons(monkeypatch):
    service, person = 998, 54321
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        home.chmod(0o777)
        monkeypatch.setenv("LEVERET", shutil.copy(binary(), home))
        name = f"{unique('n')}@127.0.0.1"
        real, squatter = Node(home / "real", *SMALL_CONFIG), Node(home / "squatter", *SMALL_CONFIG)
        try:
            for node, user in [(squatter, person), (real, service)]:
                os.chown(node.data_dir.parent, user, user)
                node.launcher = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
                named(node, name)
            assert run("ctl", "-n", name, "add_user", "a", "secret", cwd="/").returncode == 0
            assert ["a", "[]"] in rows(real, "list_users")
            done = run("ctl", "--data-dir", str(real.data_dir), "stop", user=person)
            assert (done.returncode, "Permission denied" in done.stderr) == (69, True)

            real.stop()
            done = run("ctl", "-n", name, "add_user", "a", "secret")
            assert (done.returncode, f"user {person}" in done.stderr) == (69, True)
            assert rows(squatter, "list_users") == [["guest", "[administrator]"]]
            assert pid_of(status("-n", name)) == squatter.pid
            assert run("ctl", "-n", name, "add_user", "a", "secret", env={"SUDO_UID": str(person)}).returncode == 0
        finally:
            real.close()
            squatter.close()
