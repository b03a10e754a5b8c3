"""`leveret doctor`."""

import json
import resource
import socket
import sys
from pathlib import Path

import pytest

from harness.cluster import SMALL_CONFIG, new_secret, reserved_port
from harness.control import ctl, run
from harness.node import REPOSITORY, binary

CHECKS = "kernel io_uring configuration memlock open_files data_dir file_system free_space direct_io sync_latency port"
LIST = "cluster_formation.classic_config.nodes"


def findings_in(done):
    report = json.loads(done.stdout)
    has_failed = any(finding["verdict"] == "failure" for finding in report["findings"])
    assert (done.returncode, report["is_fit"], done.stderr) == (int(has_failed), not has_failed, "")
    assert all(bool(finding["fix"]) == (finding["verdict"] != "ok") for finding in report["findings"])
    return report["findings"]


def examine(node, **options):
    return findings_in(run("doctor", "--json", *node.options(), env=node.environment, **options))


def those(findings, check, verdict):
    return [f"{it['found']}; {it['fix']}" for it in findings if (it["check"], it["verdict"]) == (check, verdict)]


def test_a_fit_machine_passes_every_check_and_nothing_is_left_behind(new_node, tmp_path):
    (tmp_path / "disk").mkdir()
    findings = examine(new_node(data_dir=tmp_path / "disk/not/yet"))
    assert {finding["check"] for finding in findings} == set(CHECKS.split())
    assert [finding for finding in findings if finding["verdict"] == "failure"] == []
    assert list((tmp_path / "disk").iterdir()) == []


def test_the_ports_of_the_running_node_are_no_failure_but_a_strangers_are(new_node):
    with reserved_port() as port, socket.create_server(("127.0.0.1", 0)) as squatter:
        node = new_node(*SMALL_CONFIG)
        node.port = port
        node.start()
        node.config.append(f"listeners.tcp.2 = 127.0.0.1:{squatter.getsockname()[1]}")
        findings = examine(node)
        assert any(f"{port} on" in it and "running node" in it for it in those(findings, "port", "ok"))
        [failure] = those(findings, "port", "failure")
        assert str(squatter.getsockname()[1]) in failure
    ctl(node, "check_running", tool="diagnostics")


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("stream.listeners.tcp.2 = 127.0.0.1:{}", "stream.listeners.tcp"),
        ("standby.listeners.tcp.1 = 127.0.0.1:{}", "standby.listeners.tcp"),
        ("distribution.listener.port_range.min = {}", "distribution.listener"),
    ],
)
def test_a_busy_port_is_named_with_its_key(new_node, line, key):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        node = new_node(line.format(port), "distribution.listener.interface = 127.0.0.1")
        secret = "LEVERET_CLUSTER_SECRET" if key == "distribution.listener" else "LEVERET_STANDBY_SECRET"
        node.environment[secret] = new_secret()
        [failure] = those(examine(node), "port", "failure")
    assert f"{port} on 127.0.0.1, for `{key}`" in failure


def test_two_listeners_on_one_free_port_fail(new_node):
    node = new_node()
    with reserved_port() as port:
        node.port = node.http_port = port
        [failure] = those(examine(node), "port", "failure")
    assert "for `management.tcp`, is also for `listeners.tcp`" in failure


def test_low_limits_come_with_the_settings_that_raise_them(new_node):
    def lower():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, 64 << 10))
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))

    findings = examine(new_node(*SMALL_CONFIG), preexec_fn=lower)
    assert "LimitMEMLOCK" in those(findings, "memlock", "failure")[0]
    assert "LimitMEMLOCK" in those(findings, "io_uring", "failure")[0]
    assert "the limit is 1024, which leaves room for 896" in those(findings, "open_files", "warning")[0]


def test_refused_io_uring_is_put_down_to_the_filter(new_node, tmp_path):
    profile = json.loads((REPOSITORY / "node/deploy/seccomp.json").read_text())
    profile["syscalls"] = [group for group in profile["syscalls"] if "io_uring_setup" not in group["names"]]
    (tmp_path / "default.json").write_text(json.dumps(profile))
    launcher = ["-I", str(REPOSITORY / "tests/clients/harness/seccomp.py"), str(tmp_path / "default.json")]
    done = run(*launcher, str(binary()), "doctor", "--json", *new_node().options(), program=Path(sys.executable))
    assert "seccomp.json" in those(findings_in(done), "io_uring", "failure")[0]


def test_a_directory_that_is_unusable_or_full_fails_and_one_in_memory_is_warned_of(new_node, tmp_path):
    (tmp_path / "file").touch()
    assert those(examine(new_node(data_dir=tmp_path / "file/data")), "data_dir", "failure")
    assert those(examine(new_node("disk_free_limit.absolute = 100PB")), "free_space", "failure")
    in_memory = findings_in(run("doctor", "--json", *new_node().options()[:2], "--data-dir", "/dev/shm"))
    assert "a reboot loses" in those(in_memory, "file_system", "warning")[0]


def test_a_bad_configuration_is_reported_as_text_with_its_fix(new_node):
    done = run("doctor", *new_node("listners.tcp.default = 1").options())
    assert done.returncode == 1
    assert "FAILURE  configuration" in done.stdout
    assert "listeners.tcp.default" in done.stdout
    assert "fix: correct that" in done.stdout


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["standby.listeners.tcp.1 = 127.0.0.1:0"], "LEVERET_STANDBY_SECRET"),
        (["standby.listeners.tcp.1 = 127.0.0.1:0", "standby.secret_file = {}"], "absent"),
        ([f"{LIST}.1 = test@127.0.0.1:1", f"{LIST}.2 = other@127.0.0.1:2"], "no secret"),
        ([f"{LIST}.1 = other@127.0.0.1:2"], "does not name this node"),
        (["listeners.ssl.1 = 127.0.0.1:0", "ssl_options.certfile = {}", "ssl_options.keyfile = {}"], "absent"),
        (["load_definitions = {}"], "absent"),
    ],
)
def test_a_configuration_that_serve_refuses_is_a_failure(new_node, tmp_path, lines, cause):
    node = new_node(*SMALL_CONFIG, *(line.format(tmp_path / "absent") for line in lines))
    [failure] = those(examine(node), "configuration", "failure")
    assert (cause in failure, cause in node.fail_to_start()) == (True, True)
