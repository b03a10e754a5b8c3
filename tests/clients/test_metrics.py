"""What Prometheus scrapes, and the alert rules that go with it."""

import re
import subprocess
from collections.abc import Callable, Iterator

import pytest
from pika.exceptions import ProbableAuthenticationError

from harness.api import Api, escaped, fetch
from harness.client import (
    HOUR_MS,
    Consumer,
    connected,
    declare,
    drain,
    eventually,
    get,
    is_routable,
    numbered,
    publish,
    unique,
)
from harness.cluster import Cluster, channel_on, declare_on
from harness.metrics import Scrape
from harness.node import REPOSITORY, Node

RULES = REPOSITORY / "node/deploy/prometheus"
HOSTILE = 'a"b\\n\\\n# TYPE x gauge\nforged{c="d"} 1 <i>é\t'
HOSTILE_QUEUE = HOSTILE.replace("\n", "")  # a declaration drops them
# RabbitMQ's names, which dashboards depend on, and what promtool says of each.
INHERITED = {
    "rabbitmq_unreachable_cluster_peers_count": '"_count" suffix',
    "rabbitmq_raft_term": '"_total" suffix',
    "rabbitmq_raft_commit_index": '"_total" suffix',
    "rabbitmq_raft_last_written_index": '"_total" suffix',
}
FAMILIES = [
    *("connection_churn_metrics", "node_coarse_metrics", "node_metrics", "node_persister_metrics"),
    *("auth_attempt_metrics", "connection_coarse_metrics", "connection_metrics", "exchange_metrics"),
    *("channel_metrics", "channel_exchange_metrics", "channel_queue_metrics", "channel_queue_exchange_metrics"),
    *("queue_coarse_metrics", "queue_consumer_count", "queue_metrics", "queue_delivery_metrics", "ra_metrics"),
    *("vhost_status", "exchange_bindings", "exchange_names"),
]


@pytest.fixture
def first(cluster: Cluster) -> Node:
    return cluster.nodes[0]


@pytest.fixture
def busy(first: Node) -> Iterator[Node]:
    """It has an object of every kind."""
    with channel_on(first) as channel:
        publish(channel, declare(channel, HOSTILE_QUEUE, "quorum"), ["a"])
        get(channel, HOSTILE_QUEUE)
        yield first
        channel.queue_delete(HOSTILE_QUEUE)


def across(nodes: list[Node], name: str, subpath: str = "", **labels: str) -> list[float]:
    return [value for node in nodes for value in Scrape(node, subpath).values(name, **labels)]


def promtool(*arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(["promtool", *arguments], input=text, cwd=RULES, capture_output=True, text=True, check=False)


def test_counters_follow_the_traffic_and_outlive_its_objects(first: Node) -> None:
    before = Scrape(first)
    with channel_on(first) as channel:
        queue = declare(channel, unique("counted"))
        publish(channel, queue, ["x" * 100, "x" * 101, "x", "x"])
        publish(channel, "nowhere", [""])
        assert not is_routable(channel, "nowhere")
        channel.basic_reject(get(channel, queue).tag)
        consumer = Consumer(channel, queue)
        channel.basic_ack(consumer.take(4)[-1].tag, multiple=True)
        consumer.cancel()
        assert drain(channel, queue) == []
        channel.queue_delete(queue)
    with pytest.raises(ProbableAuthenticationError), connected(first.url(password="wrong")):
        pass

    messages = {"received": 6, "received_confirm": 6, "confirmed": 6, "routed": 4, "delivered": 5, "get_empty": 1}
    messages |= {"unroutable_dropped": 1, "unroutable_returned": 1, "redelivered": 1, "acknowledged": 4}
    messages |= {"delivered_consume_manual_ack": 4, "delivered_get_manual_ack": 1, "delivered_get_auto_ack": 0}
    others = ["connections_opened", "connections_closed", "channels_opened", "channels_closed", "auth_attempts_failed"]
    others += ["queues_declared", "queues_created", "queues_deleted"]
    expected = {f"rabbitmq_global_messages_{name}_total": count for name, count in messages.items()}
    expected |= {f"rabbitmq_{name}_total": 1 for name in others}
    expected |= {"rabbitmq_queue_messages_published_total": 4, "rabbitmq_channel_messages_acked_total": 4}
    expected |= {"rabbitmq_message_size_bytes_sum": 208, "leveret_commit_latency_seconds_count": 4}
    eventually(lambda: Scrape(first).value("rabbitmq_connections") == 0)
    after = Scrape(first)

    def rise(name: str, **labels: str) -> float:
        return sum(after.values(name, **labels)) - sum(before.values(name, **labels))

    assert {name: rise(name) for name in expected} == expected
    assert [rise("rabbitmq_message_size_bytes_bucket", le=bound) for bound in ("100.0", "1000.0", "+Inf")] == [5, 6, 6]
    assert rise("leveret_confirm_latency_seconds_count") >= 4
    assert rise("leveret_sync_latency_seconds_count") >= 4
    for name in ("leveret_sync_latency_seconds", "leveret_commit_latency_seconds", "leveret_confirm_latency_seconds"):
        buckets = after.values(f"{name}_bucket")
        assert buckets == sorted(buckets)
        assert buckets[-1] == after.value(f"{name}_count")
        assert rise(f"{name}_sum") > 0


def test_each_object_has_its_own_series(first: Node, queue_type: str) -> None:
    with channel_on(first) as channel:
        queue = declare(channel, unique("shown"), queue_type)
        channel.queue_bind(queue, "amq.direct", queue)
        publish(channel, queue, ["abc"] * 5, exchange="amq.direct")
        channel.basic_qos(prefetch_count=2)
        Consumer(channel, queue).take(2)
        scrape, aggregated = Scrape(first, "/per-object"), Scrape(first)
        channel.queue_delete(queue)

    expected = {"messages": 5, "messages_ready": 3, "messages_unacked": 2, "consumers": 1, "messages_bytes": 15}
    expected |= {"messages_published_total": 5, "messages_delivered_ack_total": 2}
    assert {name: scrape.value(f"rabbitmq_queue_{name}", vhost="/", queue=queue) for name in expected} == expected
    assert scrape.value("rabbitmq_queue_info", queue=queue, queue_type=f"rabbit_{queue_type}_queue") == 1
    assert len(scrape.values("rabbitmq_raft_commit_index", queue=queue)) == (queue_type == "quorum")
    assert scrape.value("rabbitmq_exchange_messages_published_total", vhost="/", exchange="amq.direct") >= 5
    assert scrape.value("rabbitmq_channel_messages_unacked") == scrape.value("rabbitmq_consumer_prefetch") == 2
    assert scrape.value("rabbitmq_channel_messages_published_total") == 5
    assert scrape.value("rabbitmq_connection_channels") == scrape.value("rabbitmq_global_publishers") == 1
    assert scrape.value("rabbitmq_identity_info", rabbitmq_node=first.name, rabbitmq_endpoint="per-object") == 1
    assert aggregated.value("rabbitmq_queue_messages_unacked") == 2
    assert not re.search("(queue|channel|exchange|vhost)=", aggregated.text)
    assert queue not in Scrape(first, "/per-object").text


def test_the_detailed_endpoint_shows_only_the_families_and_vhosts_asked_for(busy: Node) -> None:
    identity = {"rabbitmq_identity_info", "rabbitmq_build_info"}
    for subpath in ("/detailed", "/detailed?family=unknown", "/memory-breakdown"):
        assert set(Scrape(busy, subpath).series) == identity
    for family in FAMILIES:
        names = set(Scrape(busy, f"/detailed?family={family}").series) - identity
        assert names, family
        assert all(re.match("rabbitmq_cluster_|(rabbitmq|leveret)_detailed_", name) for name in names)

    asked = "/detailed?family=queue_consumer_count&family=queue_metrics&vhost=absent"
    assert set(Scrape(busy, asked).series) == identity
    scrape = Scrape(busy, f"{asked}&vhost=%2F")
    assert scrape.value("rabbitmq_detailed_queue_consumers", queue=HOSTILE_QUEUE) == 0
    assert "rabbitmq_detailed_queue_messages_ready" not in scrape.series
    assert fetch("GET", f"{busy.metrics_url()}/metrics/unknown").status == 404


def test_hostile_names_stay_label_values(first: Node) -> None:
    api, name = Api(first.http_url()), escaped(HOSTILE)
    api.put(f"vhosts/{name}")
    with connected(first.url(vhost=HOSTILE)) as connection:
        declare(connection.channel(), HOSTILE_QUEUE, "quorum")
    api.put("global-parameters/cluster_name", {"value": HOSTILE})
    scrape = Scrape(first, "/per-object")
    api.delete(f"vhosts/{name}")
    api.delete("global-parameters/cluster_name")

    assert scrape.value("rabbitmq_queue_messages", vhost=HOSTILE, queue=HOSTILE_QUEUE) == 0
    assert scrape.value("rabbitmq_identity_info", rabbitmq_cluster=HOSTILE) == 1
    assert "forged" not in scrape.series


def test_a_setting_makes_the_default_endpoint_per_object(new_node: Callable[..., Node]) -> None:
    node = new_node("prometheus.return_per_object_metrics = true", "disk_free_limit.absolute = 1000000GB")
    node.start()
    queue = declare_on(node, "classic")
    scrape = Scrape(node)
    assert scrape.labels("rabbitmq_queue_messages") == [{"vhost": "/", "queue": queue}]
    assert scrape.value("rabbitmq_alarms_free_disk_space_watermark") == 1
    assert scrape.value("rabbitmq_alarms_memory_used_watermark") == 0


def test_delayed_messages_are_counted_but_not_the_queue_that_hides_them(cluster: Cluster, first: Node) -> None:
    queues = sum(across(cluster.nodes, "rabbitmq_queues"))
    with channel_on(first) as channel:
        channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
        publish(channel, "key", numbered(2), exchange="later", headers={"x-delay": HOUR_MS})
        eventually(lambda: sum(across(cluster.nodes, "leveret_queue_messages_delayed")) == 2)
        assert sum(across(cluster.nodes, "rabbitmq_queues")) == queues
        channel.exchange_delete("later")


def test_one_node_counts_each_queue_whichever_are_up(cluster: Cluster) -> None:
    nodes = first, second, third = cluster.nodes
    queues = [declare_on(node, kind) for node in nodes for kind in ("classic", "quorum", "stream")]
    with channel_on(second) as channel:
        for queue in queues:
            publish(channel, queue, numbered(3))

    def totals(nodes: list[Node]) -> list[float]:
        return [sum(across(nodes, name)) for name in ("rabbitmq_queues", "rabbitmq_queue_messages_ready")]

    def shown(name: str, **labels: str) -> list[str]:
        series = [found for node in nodes for found in Scrape(node, "/per-object").labels(name)]
        return sorted(found["queue"] for found in series if labels.items() <= found.items())

    eventually(lambda: totals(nodes) == [9, 27])
    eventually(lambda: shown("rabbitmq_queue_messages") == sorted(queues))
    eventually(lambda: shown("rabbitmq_queue_info", membership="leader") == sorted(queues))
    assert across(nodes, "leveret_replicas") == [6, 6, 6]
    assert across(nodes, "leveret_ready") == [1, 1, 1]
    identities = [labels for node in nodes for labels in Scrape(node).labels("rabbitmq_identity_info")]
    assert len({(labels["rabbitmq_cluster"], labels["rabbitmq_cluster_permanent_id"]) for labels in identities}) == 1

    third.kill()
    eventually(lambda: totals([first, second]) == [8, 24], "all but the dead node's classic queue")
    assert across([first, second], "rabbitmq_unreachable_cluster_peers_count") == [1, 1]
    assert across([first, second], "leveret_replicas_without_majority") == [0, 0]

    second.kill()
    eventually(lambda: Scrape(first).value("leveret_peers_up") == 0)
    alone = Scrape(first)
    assert alone.value("leveret_replicas_without_majority") == 6
    assert alone.value("leveret_ready") == alone.value("leveret_metadata_majority") == 0

    cluster.restore()
    eventually(lambda: totals(nodes) == [9, 27])
    with channel_on(first) as channel:
        for queue in queues:
            channel.queue_delete(queue)


def test_a_leader_shows_how_far_its_follower_lags(cluster: Cluster, first: Node) -> None:
    queue, follower = declare_on(first, "quorum"), cluster.nodes[2]

    def lags_while_frozen() -> bool:
        """It counts only until the leader takes it for down."""
        follower.freeze()
        publish(channel, queue, numbered(3))
        scrape = Scrape(first, "/per-object")
        follower.thaw()
        lag = scrape.value("leveret_replica_lag_entries", queue=queue)
        assert scrape.value("leveret_replica_max_lag_entries") >= lag
        return lag >= 3 and scrape.value("rabbitmq_raft_commit_latency_seconds", queue=queue) > 0

    with channel_on(first) as channel:
        eventually(lags_while_frozen)
        eventually(lambda: Scrape(first).value("leveret_replica_max_lag_entries") == 0)
        eventually(lambda: len(set(across(cluster.nodes, "rabbitmq_raft_commit_index", "/per-object"))) == 1)
        channel.queue_delete(queue)


@pytest.mark.slow
@pytest.mark.parametrize("subpath", ["", "/per-object", "/detailed?family=" + "&family=".join(FAMILIES)])
def test_promtool_objects_only_to_names_inherited_from_rabbitmq(busy: Node, subpath: str) -> None:
    checked = promtool("check", "metrics", text=Scrape(busy, subpath).text)
    assert checked.returncode in (0, 3), checked.stderr  # 3 is for remarks on style
    for line in (checked.stdout + checked.stderr).splitlines():
        name, remark = line.split(" ", 1)
        assert INHERITED.get(name.replace("_detailed_", "_"), "no remark") in remark, line


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_accepts_the_rules(command: str) -> None:
    checked = promtool(*command.split())
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("subpath", ["", "/per-object"])
def test_the_rules_name_only_series_that_a_node_has(busy: Node, subpath: str) -> None:
    named = set(re.findall(r"\b(?:rabbitmq|leveret)_\w+", (RULES / "alerts.yml").read_text()))
    # Only a standby has these, and its tests look for them.
    named = {name for name in named if not name.startswith("leveret_standby_")}
    assert named
    # One that has a series for each link has none without links.
    assert named <= set(re.findall(r"^(?:# TYPE )?(\w+)", Scrape(busy, subpath).text, re.MULTILINE))


def test_every_rule_has_a_test() -> None:
    alerts = re.findall(r"- alert: (\w+)", (RULES / "alerts.yml").read_text())
    assert alerts == re.findall(r"- alertname: (\w+)", (RULES / "alerts.test.yml").read_text())


def test_the_path_and_a_login_for_metrics_can_be_configured(new_node):
    node = new_node("prometheus.path = /figures", "prometheus.authentication.enabled = true")
    node.start()
    api, url = Api(node.http_url()), node.metrics_url()
    logins = [{}, api.add_user("member", "management").headers, api.add_user("watcher", "monitoring").headers]
    assert [fetch("GET", f"{url}/figures", headers=login).status for login in logins] == [401, 401, 200]
    assert fetch("GET", f"{url}/metrics", headers=api.headers).status == 404
