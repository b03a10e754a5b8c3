"""What the HTTP API shows and does, and what it makes of bad input."""

import http.client
import json
from urllib.parse import urlsplit

import pytest

from harness.api import Api, escaped, fetch
from harness.client import (
    confirming,
    connected,
    dead_letters_to,
    declare,
    drain,
    eventually,
    get,
    marked,
    numbered,
    publish,
    subscribe,
    unique,
)
from harness.cluster import channel_on, declare_on

DEPTH = ("messages_ready", "messages_unacknowledged", "message_bytes_ready", "message_bytes_unacknowledged")
READY = "health/checks/ready-to-serve-clients"


@pytest.fixture
def connection(shared_node, vhost):
    with connected(shared_node.url(vhost=vhost)) as connection:
        yield connection


def depth(api, path):
    return [api.get(f"queues/{path}")[key] for key in DEPTH]


def browse(api, vhost, queue, query=""):
    page = api.get(f"queues/{vhost}/{queue}/messages?{query}")
    return [message["payload"] for message in page["messages"]], page["next"]


def test_counts_are_current_as_soon_as_the_client_has_its_answer(api, vhost, channel, queue_type):
    declare(channel, "q", queue_type)
    publish(channel, "q", ["a", "bbb", "ccccc"])
    assert depth(api, f"{vhost}/q") == [3, 0, 9, 0]
    get(channel, "q")
    assert depth(api, f"{vhost}/q") == [2, 1, 8, 1]
    stats = api.get(f"vhosts/{vhost}")["message_stats"]
    assert (stats["publish"], stats["confirm"], stats["get"]) == (3, 3, 1)
    assert stats["publish_details"]["rate"] > 0
    assert api.get(f"exchanges/{vhost}/amq.default")["message_stats"]["publish_out"] == 3
    [listed] = api.get(f"vhosts/{vhost}/channels")
    assert (listed["messages_unacknowledged"], listed["message_stats"]["publish"]) == (1, 3)


def test_counts_and_sizes_outlive_a_restart(node, restart):
    with channel_on(node) as channel:
        for kind in ("classic", "quorum", "stream"):
            publish(channel, declare(channel, kind, kind), ["a", "bbb"])
    restart()
    for kind in ("classic", "quorum", "stream"):
        eventually(lambda kind=kind: depth(Api(node.http_url()), f"%2F/{kind}") == [2, 0, 4, 0], f"{kind}'s counts")


def test_queues_sort_by_figures_of_any_node_and_page(cluster):
    api, prefix = Api(cluster.nodes[0].http_url()), unique("sorted")
    for count, node in zip((2, 3, 1), cluster.nodes, strict=True):
        with channel_on(node) as channel:
            publish(channel, declare(channel, f"{prefix}-{count}"), numbered(count))
    query = f"name={prefix.upper()}&sort=messages&sort_reverse=true&columns=messages,node&page_size=2"
    assert api.get(f"queues?{query}&page=1")["items"] == [
        {"messages": 3, "node": cluster.nodes[1].name},
        {"messages": 2, "node": cluster.nodes[0].name},
    ]
    assert api.get(f"queues?{query}&page=2")["item_count"] == 1


def test_only_one_single_active_consumer_is_listed_as_active(cluster):
    queue = declare_on(cluster.nodes[0], "quorum", single_active_consumer=True)
    with connected(cluster.nodes[1].url()) as first, connected(cluster.nodes[0].url()) as second:
        subscribe(first, queue)
        subscribe(second, queue)
        details = Api(cluster.nodes[2].http_url()).get(f"queues/%2F/{queue}")["consumer_details"]
    statuses = {it["channel_details"]["node"]: it["activity_status"] for it in details}
    assert statuses == {cluster.nodes[1].name: "single_active", cluster.nodes[0].name: "waiting"}


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_browsing_pages_through_messages_and_changes_nothing(api, vhost, channel, kind):
    publish(channel, declare(channel, "q", kind), numbered(5))
    assert browse(api, vhost, "q", "count=3") == (["0", "1", "2"], 3)
    assert browse(api, vhost, "q", "from=3&count=2") == (["3", "4"], None)
    assert browse(api, vhost, "q", f"from={2**64 - 1}") == ([], None)
    if kind != "stream":
        get(channel, "q")
        assert browse(api, vhost, "q") == (numbered(4, start=1), None)
        assert marked(drain(channel, "q")) == numbered(4, start=1)


def test_browsing_reads_from_disk_on_another_node(cluster):
    queue = declare_on(cluster.nodes[1], "classic")
    with channel_on(cluster.nodes[1]) as channel:
        publish(channel, queue, ["ä" * 100_000, "small"])
    cluster.nodes[1].stop()
    cluster.start()
    assert browse(Api(cluster.nodes[0].http_url()), "%2F", queue, "truncate=3") == (["ä", "sma"], None)


def test_dead_letters_go_back_to_their_own_queues_and_the_rest_stay(api, vhost, channel, queue_type):
    declare(channel, "dead", queue_type)
    publish(channel, "dead", ["never died"])
    for name, limit in [("one", 9), ("other", 9), ("full", 1), ("gone", 9)]:
        declare(channel, name, max_length=limit, overflow="reject-publish", **dead_letters_to("dead"))
        channel.queue_bind(name, "amq.topic", f"{name}.#")
        publish(channel, f"{name}.key", [name], exchange="amq.topic")
        channel.basic_reject(get(channel, name).tag, requeue=False)
    eventually(lambda: depth(api, f"{vhost}/dead")[0] == 5, "the dead letters")
    publish(channel, "full", ["took its place"])
    channel.queue_delete("gone")
    assert api.post(f"queues/{vhost}/dead/move-back") == {"moved": 2, "skipped": 3}
    assert sorted(browse(api, vhost, "dead")[0]) == ["full", "gone", "never died"]
    [back] = api.get(f"queues/{vhost}/one/messages")["messages"]
    assert (back["payload"], back["exchange"], back["routing_key"]) == ("one", "amq.topic", "one.key")
    assert back["properties"]["headers"]["x-death"][0]["reason"] == "rejected"


def test_letters_that_cannot_go_back_are_untouched_however_often_that_is_tried(api, vhost, channel):
    declare(channel, "dead", "quorum", delivery_limit=1)
    declare(channel, "q", max_length=2, **dead_letters_to("dead"))
    publish(channel, "q", numbered(5))
    forged = [{"queue": "q", "exchange": "", "routing-keys": ["q"], "reason": "rejected"}]
    eventually(lambda: depth(api, f"{vhost}/dead")[0] == 3, "the dead letters")
    publish(channel, "dead", ["forged"], headers={"x-death": forged})
    for _ in range(3):
        assert api.post(f"queues/{vhost}/dead/move-back") == {"moved": 0, "skipped": 4}
    channel.basic_ack(get(channel, "q").tag)
    assert api.post(f"queues/{vhost}/dead/move-back") == {"moved": 1, "skipped": 3}
    assert marked(drain(channel, "q")) == ["4", "0"]
    assert api.post(f"queues/{vhost}/dead/move-back") == {"moved": 2, "skipped": 1}
    assert marked(drain(channel, "dead")) == ["forged"]


def test_many_letters_go_back_in_order_between_other_nodes(cluster):
    dead = declare_on(cluster.nodes[1], "quorum")
    queue = declare_on(cluster.nodes[2], "classic", **dead_letters_to(dead))
    api = Api(cluster.nodes[0].http_url())
    with channel_on(cluster.nodes[2]) as channel:
        publish(channel, queue, numbered(300), delivery_mode=1)
        assert len(api.post(f"queues/%2F/{queue}/get", {"count": 999, "ackmode": "reject_requeue_false"})) == 300
        eventually(lambda: depth(api, f"%2F/{dead}")[0] == 300, "the dead letters")
        assert api.post(f"queues/%2F/{dead}/move-back") == {"moved": 300, "skipped": 0}
        assert (marked(drain(channel, queue)), depth(api, f"%2F/{dead}")) == (numbered(300), [0, 0, 0, 0])


def test_stalled_requests_hold_no_other_up(api, vhost):
    stalled = [http.client.HTTPConnection(urlsplit(api.url).netloc) for _ in range(6)]
    for connection in stalled:
        connection.request("PUT", f"/api/queues/{vhost}/never", headers=api.headers | {"content-length": "20000000"})
    api.put(f"queues/{vhost}/q", {"arguments": {"note": "x" * 100_000}})
    for connection in stalled:
        connection.close()


def test_bindings_answer_as_ansible_and_terraform_expect(api, vhost, channel):
    path = f"bindings/{vhost}/e/amq.topic/q/{declare(channel, 'q')}"
    api.post(path, {"routing_key": "a.#"})
    api.delete(f"{path}/{api.get(path)[0]['properties_key']}")
    for missing in (path, f"queues/{vhost}/absent/bindings", "bindings/absent/e/x/q/q"):
        assert api.get(missing) == []


def test_an_exclusive_queue_names_its_owner_and_is_out_of_bounds(api, vhost, channel):
    channel.queue_declare("own", exclusive=True)
    [connection] = api.get(f"vhosts/{vhost}/connections")
    assert api.get(f"queues/{vhost}/own")["owner_pid_details"]["name"] == connection["name"]
    assert api.request("POST", f"bindings/{vhost}/e/amq.topic/q/own", {}).status == 400
    assert api.request("DELETE", f"queues/{vhost}/own").status == 400


def test_a_publish_that_a_full_queue_refuses_is_an_error(api, vhost, channel):
    declare(channel, "q", max_length=0, overflow="reject-publish")
    reply = api.request("POST", f"exchanges/{vhost}/amq.default/publish", {"routing_key": "q", "payload": "lost"})
    assert (reply.status, "full" in reply.json["reason"]) == (400, True)


@pytest.mark.parametrize("name", ['<img src=x onerror="a">', "a/b/../c", "100% ?#&+;", "tab\tquote'\\", "日本"])
def test_any_name_goes_in_and_comes_out_as_it_is(api, name):
    path = escaped(name)
    api.put(f"vhosts/{path}")
    api.put(f"queues/{path}/{path}")
    api.post(f"bindings/{path}/e/amq.direct/q/{path}", {"routing_key": name})
    assert api.post(f"exchanges/{path}/amq.direct/publish", {"routing_key": name, "payload": name})["routed"]
    [message] = api.get(f"queues/{path}/{path}/messages")["messages"]
    assert (message["routing_key"], api.get(f"queues/{path}?columns=name")) == (name, [{"name": name}])
    api.delete(f"vhosts/{path}")


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("queues/V/q", b"{oops", "not valid JSON"),
        ("queues/V/q", b"[" * 10_000, "recursion limit"),
        ("queues/V/q", {"arguments": {"a": [{}] * 20_000}}, "20000 values"),
        ("vhosts/V", {"description": "x" * 20_000}, "`description`"),
        ("queues/V/q", b"\xff\xfe{\x00}\x00", "not valid JSON"),
        ("queues/V/q", [1], "must be a JSON object"),
        ("queues/V/q", {"durable": "perhaps"}, "`durable` must be true or false"),
        ("queues/V/q", {"arguments": {"x-queue-type": 1}}, "unsupported queue type"),
        ("queues/V/q", {"arguments": {"x-max-length": "ten"}}, "x-max-length"),
        ("queues/V/q", {"arguments": {"k" * 256: 1}}, "255 bytes"),
        ("queues/V/q", {"arguments": {"big": "x" * 200_000}}, "larger than"),
        ("queues/V/q", {"arguments": json.loads('{"a":' * 80 + "1" + "}" * 80)}, "`arguments` is refused"),
        ("queues/V/q", {"node": "else@where"}, "`node`"),
        ("queues/V/" + "q" * 256, {}, "255 bytes"),
        ("queues/V/%FF", {}, "UTF-8"),
        ("exchanges/V/x", {"type": "nope"}, "unknown exchange type"),
        ("policies/V/p", {"pattern": "(", "definition": {"max-length": 1}}, "invalid pattern '('"),
        ("policies/V/p", {"pattern": "(a{999}){999}", "definition": {"max-length": 1}}, "too large"),
        ("permissions/V/guest", {"configure": "[", "write": "", "read": ""}, "invalid pattern '['"),
        ("permissions/V/guest", {"configure": ""}, "`write` is missing"),
        ("users/u", {"tags": "", "password_hash": "***"}, "base64"),
        ("users/u", {"tags": "", "password": "p", "limits": {"max-fun": 1}}, "max-fun"),
        ("vhosts/V", {"tracing": True}, "tracing"),
        ("vhost-limits/V/max-queues", {"value": 1.5}, "whole number"),
        ("global-parameters/big", {"value": "x" * 2_000_000}, "larger than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_and_changes_nothing(api, vhost, path, body, cause):
    before = api.get("definitions")
    reply = api.request("PUT", path.replace("V", vhost), body)
    assert (reply.status, cause in reply.json["reason"]) == (400, True), reply.text
    assert api.get("definitions") == before


def test_a_body_over_the_limit_is_refused_before_it_is_sent(api):
    connection = http.client.HTTPConnection(urlsplit(api.url).netloc)
    connection.request("POST", "/api/definitions", headers=api.headers | {"content-length": "20000001"})
    response = connection.getresponse()
    assert (response.status, b"management.http.max_body_size" in response.read()) == (413, True)
    connection.close()


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://elsewhere.test"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}],
    ids=str,
)
def test_another_sites_page_cannot_act(api, vhost, headers):
    reply = api.request("POST", f"definitions/{vhost}", {"queues": [{"name": "q"}]}, headers)
    assert (reply.status, "access-control-allow-origin" in reply.headers) == (401, False)
    assert api.get(f"queues/{vhost}") == []
    assert api.request("PUT", f"queues/{vhost}/q", {}, {"origin": api.url}).status == 201


def test_the_keys_for_proxies_other_sites_and_restrictions_take_effect(new_node):
    node = new_node(
        "management.path_prefix = /mq/",
        "management.cors.allow_origins.1 = https://tools.test",
        "management.hsts.policy = max-age=60",
        "management.http.max_body_size = 200",
        "management.restrictions.operator_policy_changes.disabled = true",
        "credential_validator.validation_backend = rabbit_credential_validator_min_password_length",
        "credential_validator.min_length = 5",
    )
    node.start()
    api = Api(node.http_url() + "/mq")
    assert Api(node.http_url()).request("GET", "overview").status == 404
    assert fetch("GET", node.http_url() + "/").headers["location"] == "/mq/"
    assert "<title>Leveret" in fetch("GET", api.url + "/").text
    reply = api.request("PUT", "queues/%2F/q", {}, {"origin": "https://tools.test", "sec-fetch-site": "cross-site"})
    assert (reply.status, reply.headers["access-control-allow-origin"]) == (201, "https://tools.test")
    assert reply.headers["strict-transport-security"] == "max-age=60"
    assert api.request("PUT", "vhosts/v", {"description": "x" * 200}).status == 413
    assert api.request("PUT", "operator-policies/%2F/p", {"pattern": "", "definition": {"expires": 1}}).status == 405
    parameter = {"component": "operator_policy", "name": "p", "value": {"pattern": "", "definition": {"expires": 1}}}
    assert api.request("POST", "definitions/%2F", {"parameters": [parameter]}).status == 405
    assert "5 characters" in api.request("PUT", "users/u", {"tags": "", "password": "four"}).json["reason"]


def test_an_alarm_set_at_run_time_shows_and_refuses_publishes(node):
    api = Api(node.http_url())
    api.put("node-limits", {"memory_bytes": 1})
    reply = api.request("GET", "health/checks/alarms")
    assert (reply.status, reply.json["alarms"]) == (503, [{"node": node.name, "resource": "memory"}])
    message = {"routing_key": "", "payload": ""}
    eventually(lambda: api.request("POST", "exchanges/%2F/amq.fanout/publish", message).status == 503, "the alarm")
    api.put("node-limits", {"memory_share": 0.9})
    api.get("health/checks/alarms")
    with connected(node.url()) as connection:
        publish(confirming(connection), "nowhere", ["goes on"])


def test_a_node_is_ready_unless_it_is_drained_cut_off_or_starting(new_cluster):
    cluster = new_cluster()
    node, *others = cluster.nodes

    def reason():
        return Api(node.http_url()).request("GET", READY).json.get("reason", "ready")

    node.begin_start()
    eventually(lambda: "for the HTTP API" in node.output(), "the HTTP listener")
    assert (Api(node.http_url()).request("GET", READY).status, reason()) == (503, "the node is starting")
    cluster.start()
    eventually(lambda: reason() == "ready", "readiness")
    assert Api(node.http_url()).request("POST", "cluster/drain", {"node": others[0].name}).status == 400
    Api(node.http_url()).post("cluster/drain", {"node": node.name})
    assert "maintenance" in reason()
    Api(node.http_url()).post("cluster/revive")
    assert reason() == "ready"
    for other in others:
        other.kill()
    eventually(lambda: "cut off" in reason(), "the node to notice")
    assert Api(node.http_url()).request("GET", READY).status == 503
    cluster.start()
    eventually(lambda: reason() == "ready", "readiness")


def test_a_node_joins_and_leaves_a_cluster_over_http(new_cluster):
    cluster = new_cluster(configs=({}, {}))
    first, second = cluster.nodes
    cluster.unlist(first, second)
    cluster.start()

    def members():
        return len(Api(first.http_url()).get("nodes"))

    join = {"address": f"127.0.0.1:{cluster.peer_ports[first]}"}
    assert not Api(second.http_url()).post("cluster/join", join)["is_done"]
    second.expect_restart()
    Api(second.http_url()).post("cluster/join", join | {"confirm": True})
    second.finish_start()
    assert members() == 2
    assert Api(second.http_url()).post("cluster/leave", {"confirm": True})["is_done"]
    assert members() == 1
