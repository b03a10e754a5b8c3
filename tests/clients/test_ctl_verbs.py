"""The verbs of RabbitMQ's tools that one node can answer. Tables and exit codes are those of RabbitMQ 4.2.5."""

import csv
import json
import stat
from urllib.parse import urlsplit

import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from harness.client import confirming, connected, declare, eventually, publish, pump, ready_count, subscribe, unique
from harness.cluster import SMALL_CONFIG
from harness.control import ctl, document, refusal, rows, run, run_ctl
from harness.node import Node, serving

HOSTILE_NAME = 'a/b?c%20{d}\t"e"\n\x1b[31m'
ESCAPED_NAME = r'a/b?c%20{d}\t"e"\n\u{1b}[31m'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    home = tmp_path_factory.mktemp("ctl")
    node = Node(home, *SMALL_CONFIG, f"log.file = {home}/node.log", "log.console = true")
    with serving(node):
        yield node


@pytest.fixture
def vhost(node):
    vhost = unique("vhost")
    ctl(node, "add_vhost", vhost)
    ctl(node, "set_permissions", "-p", vhost, "guest", ".*", ".*", ".*")
    yield vhost
    run_ctl(node, "delete_vhost", vhost)


@pytest.fixture
def user(node):
    user = unique("user")
    ctl(node, "add_user", user, "secret")
    return user


@pytest.fixture
def connection(node, vhost):
    with connected(node.url(vhost=vhost)) as connection:
        yield connection


def can_connect(node, *credentials):
    try:
        with connected(node.url(*credentials)):
            return True
    except AMQPConnectionError:
        return False


def test_a_user_from_creation_to_deletion(node, vhost, user):
    assert refusal(node, "add_user", user, "other", saying="already exists") == 70
    assert not can_connect(node, user, "secret", vhost)
    ctl(node, "set_permissions", "--vhost", vhost, user, "^a", "", ".*")
    ctl(node, "set_user_tags", user, "monitoring", "policymaker")
    assert can_connect(node, user, "secret", vhost)
    ctl(node, "change_password", user, input="from stdin\r\n")
    assert [user, "[monitoring, policymaker]"] in rows(node, "list_users")
    assert rows(node, "authenticate_user", user, "from stdin") == [["Success"]]
    assert refusal(node, "authenticate_user", user, "secret") == 65
    assert rows(node, "list_user_permissions", user) == [[vhost, "^a", "", ".*"]]
    ctl(node, "clear_password", user)
    assert not can_connect(node, user, "from stdin", vhost)
    ctl(node, "set_user_tags", user)
    assert {"user": user, "tags": []} in document(node, "list_users")
    for _ in range(2):
        ctl(node, "delete_user", user)
    assert refusal(node, "change_password", user, "x", saying="does not exist") == 67


def test_a_password_may_be_hashed_beforehand_and_is_never_printed(node):
    hashed, dashed = unique("user"), unique("user")
    ctl(node, "add_user", hashed, run("ctl", "-q", "hash_password", "pw").stdout.strip(), "--pre-hashed-password")
    ctl(node, "authenticate_user", hashed, "pw")
    assert "--odd" not in ctl(node, "--", "add_user", dashed, "--odd")
    ctl(node, "authenticate_user", dashed, input="--odd")
    assert refusal(node, "add_user", unique("user"), "!", "--pre-hashed-password", saying="Base64") == 65
    assert refusal(node, "add_user", unique("user"), saying="not provided") == 65
    assert "--odd" not in node.output()


def test_permissions_everywhere_and_on_topics(node, vhost, user):
    ctl(node, "set_permissions_globally", user, "c", "w", "r")
    assert [row[0] for row in rows(node, "list_user_permissions", user)] == [
        row[0] for row in rows(node, "list_vhosts")
    ]
    assert [user, "c", "w", "r"] in rows(node, "list_permissions", "-p", vhost)
    for exchange in ["amq.topic", "amq.rabbitmq.trace"]:
        ctl(node, "set_topic_permissions", "-p", vhost, user, exchange, "^{username}", ".*")
    ctl(node, "clear_topic_permissions", "-p", vhost, user, "amq.rabbitmq.trace")
    assert rows(node, "list_topic_permissions", "-p", vhost) == [[user, "amq.topic", "^{username}", ".*"]]
    for verb in ["clear_topic_permissions", "clear_permissions"] * 2:
        ctl(node, verb, "-p", vhost, user)
    assert rows(node, "list_user_topic_permissions", user) == []
    assert [row[0] for row in rows(node, "list_permissions", "-p", vhost)] == ["guest"]
    assert refusal(node, "set_permissions", user, "(", "", "", saying="(") == 69
    assert refusal(node, "set_permissions", "nobody", "", "", "") == 67
    assert refusal(node, "set_permissions", "-p", "nowhere", user, "", "", "") == 65


def test_a_vhosts_metadata_changes_only_where_it_is_named(node):
    vhost = unique("vhost")

    def metadata():
        columns = "name,description,tags", "default_queue_type", "protected_from_deletion"
        return next(row[1:] for row in rows(node, "list_vhosts", *columns) if row[0] == vhost)

    ctl(node, "add_vhost", vhost, "--description", "d", "--tags", "a,b", "--default-queue-type", "quorum")
    ctl(node, "add_vhost", vhost)
    assert rows(node, "list_permissions", "-p", vhost) == []
    ctl(node, "update_vhost_metadata", vhost, "--description=e")
    ctl(node, "enable_vhost_deletion_protection", vhost)
    assert metadata() == ["e", "[a, b]", "quorum", "true"]
    ctl(node, "set_vhost_tags", vhost, "c")
    assert metadata() == ["e", "[c]", "quorum", "true"]
    assert refusal(node, "delete_vhost", vhost, saying="protected") == 65
    ctl(node, "disable_vhost_deletion_protection", vhost)
    ctl(node, "delete_vhost", vhost)
    assert refusal(node, "delete_vhost", vhost, saying="does not exist") == 65
    assert refusal(node, "update_vhost_metadata", vhost, "--tags=a", saying="does not exist") == 65


def test_limits(node, vhost, user):
    ctl(node, "set_vhost_limits", "-p", vhost, '{"max-queues": 1}')
    ctl(node, "set_vhost_limits", "-p", vhost, '{"max-connections": 0}')
    assert [vhost, '{"max-connections":0}'] in rows(node, "list_vhost_limits", "--global")
    assert not can_connect(node, "guest", "guest", vhost)
    ctl(node, "clear_vhost_limits", "-p", vhost)
    assert document(node, "list_vhost_limits", "-p", vhost) == []
    ctl(node, "set_user_limits", user, '{"max-channels": 2, "max-connections": 3}')
    ctl(node, "clear_user_limits", user, "max-channels")
    ctl(node, "set_user_tags", user, "management")
    ctl(node, "change_password", user, "other")
    assert refusal(node, "set_user_limits", user, '{"max-channels": 1, "max-x": 1}', saying="max-x") == 69
    assert rows(node, "list_user_limits", "--user", user) == [['{"max-connections":3}']]


def test_parameters(node, vhost):
    value = '{"uri":"amqp://u:secret@127.0.0.1:1"}'
    done = run_ctl(node, "set_parameter", "-p", vhost, "federation-upstream", "up", value)
    assert ("secret" in done.stdout, done.stderr) == (False, "")
    assert rows(node, "list_parameters", "-p", vhost) == [["federation-upstream", "up", value]]
    ctl(node, "clear_parameter", "-p", vhost, "federation-upstream", "up")
    assert refusal(node, "clear_parameter", "-p", vhost, "federation-upstream", "up") == 69
    ctl(node, "set_global_parameter", vhost, "[1]")
    assert {"name": vhost, "value": "[1]"} in document(node, "list_global_parameters")
    ctl(node, "clear_global_parameter", vhost)
    assert refusal(node, "set_global_parameter", vhost, "{", saying="not JSON") == 69


def test_flags_go_anywhere_and_choose_what_is_printed(node, vhost, channel):
    assert ctl(node, "-q", "-p", vhost, "list_queues") == ""
    publish(channel, declare(channel, "status", "quorum", max_length=5), "ab")
    banner, table = f"Listing queues for vhost {vhost} ...\n", "name\tmessages\nstatus\t2\n"
    assert ctl(node, "-l", "-t", "30", "list_queues", f"--vhost={vhost}") == banner + table
    assert ctl(node, "-qp", vhost, "list_queues") == table
    assert ctl(node, "-q", "--no-table-headers", "list_queues", "-p", vhost) == "status\t2\n"
    assert rows(node, "list_queues", "-p", vhost, "type", "policy,arguments", "members") == [
        ["quorum", "", '[{"x-max-length",5},{"x-queue-type","quorum"}]', f"[{node.name}]"]
    ]
    [queue] = document(node, "list_queues", "-p", vhost, "durable", "arguments")
    assert (queue["durable"], queue["arguments"][1]) == (True, ["x-queue-type", "longstr", "quorum"])
    assert rows(node, "--offline", "list_queues", "-p", vhost) == []
    ctl(node, "--priority", "-2", "-p", vhost, "set_policy", "status", "^x", '{"max-length": 1}')
    assert document(node, "list_policies", "-p", vhost)[0]["priority"] == -2
    ctl(node, "--dry-run", "purge_queue", "-p", vhost, "status")
    assert ready_count(channel, "status") == 2


def test_names_stay_text(node, vhost, channel):
    name = HOSTILE_NAME.replace("\n", "")  # as in RabbitMQ, a queue's name loses its line breaks
    escaped = ESCAPED_NAME.replace(r"\n", "")
    declare(channel, name)
    assert rows(node, "list_queues", "-p", vhost) == [[escaped, "0"]]
    assert document(node, "list_queues", "-p", vhost) == [{"name": name, "messages": 0}]
    table = ctl(node, "list_queues", "-p", vhost, "--formatter", "csv")
    assert list(csv.reader(table.splitlines())) == [["name", "messages"], [escaped, "0"]]
    assert escaped in ctl(node, "delete_queue", "-p", vhost, name)
    assert ESCAPED_NAME in ctl(node, "add_user", HOSTILE_NAME, "x")
    assert [ESCAPED_NAME, "[]"] in rows(node, "list_users")


def test_topology_and_clients_are_listed(node, vhost, connection, channel):
    channel.queue_bind(declare(channel, "q"), "amq.direct", "key")
    subscribe(connection, "q", prefetch=7)
    assert ["amq.direct", "direct"] in rows(node, "list_exchanges", "-p", vhost)
    assert ["amq.direct", "exchange", "q", "queue", "key", "[]"] in rows(node, "list_bindings", "-p", vhost)
    [[queue, channel_pid, _, *rest]] = rows(node, "list_consumers", "-p", vhost)
    assert (queue, rest) == ("q", ["true", "7", "true", "[]"])
    channels = {row["pid"]: row for row in document(node, "list_channels", "pid", "connection", "consumer_count")}
    assert channels[channel_pid]["consumer_count"] == 1
    assert [channels[channel_pid]["connection"], vhost] in rows(node, "list_connections", "pid", "vhost")


def test_queues_are_peeked_at_purged_and_deleted(node, vhost, channel):
    publish(channel, declare(channel, "q", "quorum"), [str(number) for number in range(1, 104)], headers={"h": 1})
    message = document(node, "peek", "-p", vhost, "q", "102", tool="queues")["message"]
    assert (message["payload (max 64 bytes)"], message["header.h"]) == ("102", 1)
    assert refusal(node, "peek", "-p", vhost, "q", "104", tool="queues", saying="position") == 69
    assert refusal(node, "delete_queue", "-p", vhost, "q", "--if-empty") == 64
    ctl(node, "purge_queue", "-p", vhost, "q")
    assert ready_count(channel, "q") == 0
    assert "deleted with 0 ready" in ctl(node, "delete_queue", "-p", vhost, "q")
    assert refusal(node, "purge_queue", "-p", vhost, "q", saying="no queue 'q'") == 65


@pytest.mark.parametrize("verb", ["close_connection", "close_all_connections", "close_all_user_connections"])
def test_connections_are_closed_with_the_reason(node, vhost, user, connection, verb):
    other = unique("vhost")
    ctl(node, "add_vhost", other)
    ctl(node, "set_permissions", "-p", other, user, "", "", "")
    with connected(node.url(user, "secret", other)) as doomed:
        [pid] = [pid for pid, owner in rows(node, "list_connections", "pid", "user") if owner == user]
        subject = {"close_connection": [pid], "close_all_user_connections": [user]}.get(verb, ["-p", other])
        ctl(node, verb, *subject, "time & tide")
        with pytest.raises(ConnectionClosedByBroker, match="time & tide"):
            pump(doomed, lambda: False, "the connection to close")
    confirming(connection)


def test_definitions_go_out_and_come_back(node, vhost, channel, tmp_path):
    declare(channel, "kept")
    file = tmp_path / "definitions.json"
    ctl(node, "export_definitions", str(file))
    assert stat.filemode(file.stat().st_mode) == "-rw-------"
    exported = json.loads(ctl(node, "export_definitions", "-"))
    assert exported == json.loads(file.read_text())
    queue = next(queue for queue in exported["queues"] if queue["vhost"] == vhost)
    saved = json.dumps({"queues": [queue | {"name": "second"}]}, indent=50_000).replace("\n", "\r\n")
    file.write_text(saved, encoding="utf-8-sig")
    ctl(node, "import_definitions", str(file))
    ctl(node, "import_definitions", input=json.dumps({"queues": [queue | {"name": "third"}]}))
    assert rows(node, "list_queues", "name", "-p", vhost) == [["kept"], ["second"], ["third"]]
    file.write_text("{")
    for path in [str(file), str(tmp_path / "missing"), "/dev/zero"]:
        assert refusal(node, "import_definitions", path, saying=path) == 65


def test_status(node):
    port = urlsplit(node.url()).port
    ctl(node, "set_cluster_name", "warren")
    status, cluster = document(node, "status"), document(node, "cluster_status")
    assert (status["pid"], status["alarms"]) == (node.pid, [])
    assert [field for field, value in (status | cluster).items() if value is None] == []
    assert ("amqp", port) in [(listener["protocol"], listener["port"]) for listener in status["listeners"]]
    assert (cluster["cluster_name"], cluster["running_nodes"]) == ("warren", [node.name])
    assert f"RabbitMQ version: {run('ctl', 'version').stdout}" in ctl(node, "status")
    assert f"Running Nodes\n\n{node.name}\n" in ctl(node, "cluster_status")
    assert f"port: {port}, protocol: amqp" in ctl(node, "listeners", tool="diagnostics")
    assert sum(part["bytes"] for part in document(node, "memory_breakdown", tool="diagnostics").values()) > 0
    assert document(node, "log_location", tool="diagnostics")["paths"] == [str(node.data_dir.with_name("node.log"))]
    ctl(node, "enable_feature_flag", "all")
    assert ["quorum_queue", "enabled"] in rows(node, "list_feature_flags")


def test_checks_pass_on_a_healthy_node_and_fail_on_what_is_missing(node):
    for check in [
        "ping",
        "check_running",
        "check_alarms",
        "check_local_alarms",
        "check_port_connectivity",
        "check_virtual_hosts",
        "check_certificate_expiration",
        "check_if_node_is_quorum_critical",
        "check_if_metadata_store_is_initialized",
        "check_for_quorum_queues_without_an_elected_leader .*",
        "check_protocol_listener amqp",
        f"check_port_listener {urlsplit(node.url()).port}",
        "node_health_check",
        "server_version",
    ]:
        assert document(node, *check.split(), tool="diagnostics")["result"] == "ok", check
    done = run_ctl(node, "check_port_listener", "1", "--formatter=json", tool="diagnostics")
    assert (done.returncode, json.loads(done.stdout)["missing"]) == (69, 1)
    assert refusal(node, "check_protocol_listener", "mqtt", tool="diagnostics", saying="mqtt") == 69


@pytest.mark.parametrize(
    ("verb", "tight", "loose", "alarm"),
    [
        ("set_disk_free_limit", "900PB", "mem_relative 0", "Free disk space alarm"),
        ("set_vm_memory_high_watermark", "absolute 1MiB", "0.6", "Memory alarm"),
    ],
)
def test_a_new_limit_raises_and_clears_an_alarm(node, verb, tight, loose, alarm):
    def check():
        return run_ctl(node, "check_local_alarms", tool="diagnostics")

    ctl(node, verb, *tight.split())
    eventually(lambda: check().returncode == 69, "the alarm")
    assert alarm in check().stderr
    assert document(node, "alarms", tool="diagnostics")["local"] == [f"{alarm} on node {node.name}"]
    ctl(node, verb, *loose.split())
    eventually(lambda: check().returncode == 0, "the alarm to clear")


def test_the_log_level_changes(node):
    ctl(node, "set_log_level", "none")
    ctl(node, "rotate_logs")
    before = node.output()
    assert not can_connect(node, "guest", "wrong")
    assert node.output() == before
    ctl(node, "set_log_level", "info")
    assert not can_connect(node, "guest", "wrong")
    eventually(lambda: node.output() != before, "the refusal to be logged")


@pytest.mark.parametrize(
    ("command", "code", "saying"),
    [
        (["list_queue"], 64, "list_queues"),
        (["add_user"], 64, "<username>"),
        (["list_queues", "nmae"], 64, "no column `nmae`"),
        (["list_queues", "--formatter", "erlang"], 64, "json"),
        (["list_queues", "-p", "nowhere"], 65, "'nowhere' does not exist"),
        (["list_queues", "-p", ""], 65, "empty"),
        (["eval", "rabbit:status()."], 64, "no Erlang runtime"),
        (["set_disk_free_limit", "1XB"], 65, "1XB"),
        (["set_vm_memory_high_watermark", "1.5"], 65, "from 0 to 1"),
        (["enable_feature_flag", "wings"], 64, "wings"),
        (["reset"], 64, "stop_app"),
    ],
)
def test_mistakes_are_explained(node, command, code, saying):
    assert refusal(node, *command, saying=saying) == code


def test_plugins_are_built_in_or_missing_and_need_no_node():
    def plugins(*arguments):
        return run("plugins", *arguments)

    done = plugins("enable", "--offline", "rabbitmq_management", "rabbitmq_prometheus")
    assert (done.returncode, done.stdout.count("is built in")) == (0, 2)
    done = plugins("enable", "rabbitmq_management", "rabbitmq_mqtt")
    assert (done.returncode, done.stdout, "has no rabbitmq_mqtt" in done.stderr) == (70, "", True)
    assert plugins("list", "-q", "-E", "-m", "q_management$").stdout == "rabbitmq_management\n"
    for verb, codes in [("is_enabled", [0, 69]), ("set", [0, 70]), ("disable", [69, 0])]:
        assert [plugins(verb, name).returncode for name in ["rabbitmq_management", "rabbitmq_mqtt"]] == codes
