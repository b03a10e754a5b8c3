"""Where a node finds its configuration: `conf.d`, and RabbitMQ's variables."""

import socket

import pytest

from harness.client import closes_channel, connected, declare

WITHOUT_FLAGS = ["sh", "-c", 'exec "$0" serve']


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_conf_d_follows_the_file_in_alphabetical_order(new_node):
    node = new_node("default_user = first", "default_vhost = shop")
    files = {
        "10-user.conf": "default_user = second\r\ndefault_pass = $(PASSWORD)",
        "9-last.conf": "\ufeffdefault_user = ada\ndefault_permissions.configure = ^$(default_user)-",
        "empty.conf": "",
        ".hidden.conf": "not read",
        "notes.txt": "not read",
    }
    write(node.data_dir.parent / "conf.d", files)
    node.environment = {"PASSWORD": "s3#cret"}
    node.start()
    with connected(node.url("ada", "s3#cret", "shop")) as connection:
        declare(connection.channel(), "ada-work")
        with closes_channel(403):
            declare(connection.channel(), "work")
    assert node.complaints("no effect") == []


def test_errors_name_their_own_file_and_line(new_node):
    node = new_node("heartbeat = often")
    write(node.data_dir.parent / "conf.d", {"a.conf": "\n\nshards = 0\n", "b.conf": "[main]"})
    complaint = node.fail_to_start()
    for place in ("leveret.conf line 2: `heartbeat`", "a.conf line 3: `shards`", "b.conf line 1: "):
        assert place in complaint


def test_variables_stand_in_for_the_flags(new_node, tmp_path):
    node = new_node("default_user = overruled")
    write(tmp_path, {"more/vhost": "default_vhost = shop"})
    write(node.data_dir.parent, {"conf.d/unused.conf": "not read", "advanced.config": "[{rabbit, [{x, 1}]}]."})
    node.launcher = WITHOUT_FLAGS
    node.environment = {
        "RABBITMQ_CONFIG_FILE": str(node.data_dir.parent / "leveret"),
        "RABBITMQ_CONFIG_FILES": str(tmp_path / "more"),
        "RABBITMQ_NODENAME": "hare",
        "RABBITMQ_MNESIA_BASE": str(node.data_dir),
        "RABBITMQ_MNESIA_DIR": "",
        "RABBITMQ_LOG_BASE": str(tmp_path / "log"),
        "RABBITMQ_PID_FILE": str(tmp_path / "run/pid"),
        "RABBITMQ_DEFAULT_USER": "ada",
        "RABBITMQ_DEFAULT_PASS": "$(as #written)",
        "RABBITMQ_ERLANG_COOKIE": "crumbs",
    }
    node.start()
    name = f"hare@{socket.gethostname().partition('.')[0]}"
    with connected(node.url("ada", "$(as #written)", "shop")) as connection:
        assert connection.is_open
    assert [path.name for path in node.data_dir.iterdir()] == [name]
    assert f"starts as {name}" in (tmp_path / "log" / f"{name}.log").read_text()
    assert (tmp_path / "run/pid").read_text() == str(node.pid)
    assert len(node.complaints("(RABBITMQ_ERLANG_COOKIE|`rabbit.x`) has no effect")) == 2
    assert "crumbs" not in node.output()
    node.stop()
    assert not (tmp_path / "run/pid").exists()


def test_flags_win_over_variables(new_node, tmp_path):
    node = new_node()
    node.environment = {
        "RABBITMQ_CONFIG_FILE": str(tmp_path / "absent"),
        "RABBITMQ_NODENAME": "not a name",
        "RABBITMQ_MNESIA_DIR": str(tmp_path / "unused"),
    }
    node.start()
    assert f"starts as {node.name} in {node.data_dir}" in node.output()
    assert not (tmp_path / "unused").exists()


def test_a_rabbitmq_nodes_directory_is_left_alone(new_node):
    node = new_node()
    write(node.data_dir, {"quorum/names.dets": "", "node-type.txt": "disc."})
    before = sorted(node.data_dir.rglob("*"))
    assert "holds a RabbitMQ node's data" in node.fail_to_start()
    assert sorted(node.data_dir.rglob("*")) == before


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("RABBITMQ_NODENAME", "a b", "RABBITMQ_NODENAME must be"),
        ("RABBITMQ_CONFIG_FILE", "{}/absent", "absent: cannot read the file"),
        ("RABBITMQ_CONFIG_FILE", "{}/old", "old.config line 1: this is the Erlang-term format"),
        ("RABBITMQ_CONFIG_FILES", "{}/o*.c*", "old.config line 1"),
        ("RABBITMQ_CONFIG_FILES", "{}/[", "RABBITMQ_CONFIG_FILES is neither"),
        ("RABBITMQ_DIST_PORT", "many", "RABBITMQ_DIST_PORT: "),
        ("RABBITMQ_DEFAULT_PASS", "caf\udce9", "RABBITMQ_DEFAULT_PASS is not UTF-8"),
        ("RABBITMQ_PID_FILE", "{}/old.config/pid", "cannot write RABBITMQ_PID_FILE"),
    ],
)
def test_a_bad_variable_is_named(new_node, tmp_path, variable, value, cause):
    node = new_node()
    write(tmp_path, {"old.config": "[{rabbit, []}]."})
    node.launcher = WITHOUT_FLAGS
    node.environment = {
        "RABBITMQ_CONFIG_FILE": str(node.data_dir.parent / "leveret.conf"),
        "RABBITMQ_MNESIA_DIR": str(node.data_dir),
        variable: value.format(tmp_path),
    }
    assert cause in node.fail_to_start()


def test_an_invalid_pattern_stops_the_start(new_node):
    assert "`default_permissions.read`: invalid pattern" in new_node("default_permissions.read = (").fail_to_start()
