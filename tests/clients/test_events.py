"""The event exchange, as an audit trail."""

import json
from collections.abc import Iterator
from typing import Any

import pytest
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import ProbableAuthenticationError

from harness.api import Api
from harness.client import Consumer, Message, closes_channel, connected, declare, now_ms, publish, unique
from harness.cluster import Cluster, channel_on

EXCHANGE = "amq.rabbitmq.event"
SECRET = "hunter2-hunter2"
BY = "user_who_performed_action"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
POLICY = {"pattern": "^q", "apply-to": "queues", "priority": 2, "definition": {"max-length": 1}}
TOPIC = {"exchange": "amq.topic", "write": "^a", "read": "^b"}
UPSTREAM = {"value": {"uri": f"amqp://u:{SECRET}@upstream.invalid"}}
BINDING = {"source_name": "x", "destination_name": "q", "destination_kind": "queue", "routing_key": "k", "vhost": "v"}

Expected = dict[str, dict[str, Any]]

# In order: a request, its body, and its events' keys with some of their headers.
OPERATIONS: list[tuple[str, Any, Expected]] = [
    ("PUT vhosts/v", {}, {"vhost.created": {"name": "v"}, "permission.created": {"user": "admin", "vhost": "v"}}),
    ("PUT vhosts/v", {"description": "d"}, {"vhost.updated": {"name": "v", "description": "d"}}),
    (
        "PUT users/u",
        {"password": SECRET, "tags": "monitoring"},
        {"user.created": {"name": "u"}, "user.tags.set": {"name": "u", "tags": ["monitoring"]}},
    ),
    (
        "PUT users/u",
        {"password": SECRET * 2, "tags": "administrator"},
        {"user.password.changed": {"name": "u"}, "user.tags.set": {"tags": ["administrator"]}},
    ),
    ("PUT users/u", {"password_hash": "", "tags": ""}, {"user.password.cleared": {}, "user.tags.set": {"tags": []}}),
    ("PUT permissions/v/u", EVERYTHING, {"permission.created": {"user": "u", "vhost": "v", **EVERYTHING}}),
    ("PUT topic-permissions/v/u", TOPIC, {"topic.permission.created": {"user": "u", **TOPIC}}),
    ("PUT policies/v/p", POLICY, {"policy.set": {"name": "p", "vhost": "v", **POLICY}}),
    ("PUT operator-policies/v/o", POLICY, {"policy.set": {"name": "o", "component": "operator_policy"}}),
    ("PUT vhost-limits/v/max-queues", {"value": 5}, {"vhost.limits.set": {"vhost": "v", "max-queues": 5}}),
    ("PUT user-limits/u/max-channels", {"value": 5}, {"user.limits.set": {"username": "u", "max-channels": 5}}),
    ("PUT parameters/federation-upstream/v/f", UPSTREAM, {"parameter.set": {"component": "federation-upstream"}}),
    ("PUT global-parameters/g", {"value": SECRET}, {"parameter.set": {"component": "global", "name": "g"}}),
    ("PUT exchanges/v/x", {"type": "topic"}, {"exchange.created": {"name": "x", "type": "topic", "vhost": "v"}}),
    ("PUT exchanges/v/x", {"type": "topic"}, {}),
    ("PUT queues/v/q", {"durable": True}, {"queue.created": {"name": "q", "type": "rabbit_classic_queue"}}),
    ("PUT queues/v/q", {"durable": True}, {}),
    ("POST bindings/v/e/x/q/q", {"routing_key": "k"}, {"binding.created": BINDING}),
    ("DELETE bindings/v/e/x/q/q/k", None, {"binding.deleted": BINDING}),
    ("DELETE exchanges/v/x", None, {"exchange.deleted": {"name": "x"}}),
    ("DELETE queues/v/q", None, {"queue.deleted": {"name": "q"}}),
    (
        "POST definitions",
        {"queues": [{"vhost": "v", "name": "r", "durable": True, "auto_delete": False, "arguments": {}}]},
        {"queue.created": {"name": "r"}},
    ),
    ("DELETE global-parameters/g", None, {"parameter.cleared": {"name": "g"}}),
    ("DELETE parameters/federation-upstream/v/f", None, {"parameter.cleared": {"name": "f", "vhost": "v"}}),
    ("DELETE user-limits/u/max-channels", None, {"user.limits.cleared": {"username": "u"}}),
    ("DELETE vhost-limits/v/max-queues", None, {"vhost.limits.cleared": {"vhost": "v"}}),
    ("DELETE operator-policies/v/o", None, {"operator.policy.cleared": {"name": "o"}}),
    ("DELETE policies/v/p", None, {"policy.cleared": {"name": "p"}}),
    ("DELETE topic-permissions/v/u", None, {"topic.permission.deleted": {"user": "u"}}),
    ("DELETE permissions/v/u", None, {"permission.deleted": {"user": "u"}}),
    ("DELETE users/u", None, {"user.deleted": {"name": "u"}}),
    ("DELETE vhosts/v", None, {"vhost.deleted": {"name": "v"}, "queue.deleted": {"name": "r"}}),
]


class Trail:
    """The events of the whole cluster, as a client of its first node gets them."""

    def __init__(self, cluster: Cluster, channel: BlockingChannel) -> None:
        self.apis = [Api(node.http_url()) for node in cluster.nodes]
        queue = str(channel.queue_declare("", exclusive=True).method.queue)
        channel.queue_bind(queue, EXCHANGE, "#")
        self.consumer = Consumer(channel, queue, auto_ack=True)
        self.rest()

    def rest(self) -> list[Message]:
        """All so far. A node's events keep their order, so a last one from each shows that no more are on the way."""
        marker, events = unique("marker"), []
        for api in self.apis:
            api.put(f"global-parameters/{marker}", {"value": unique("value")})
            while (event := self.consumer.take(1)[0]).headers.get("name") != marker:
                events.append(event)
        return events

    def expect(self, expected: Expected, **common: str) -> list[Message]:
        events = self.consumer.take(len(expected)) + self.rest()
        assert sorted(event.routing_key for event in events) == sorted(expected)
        for event in events:
            wanted = common | expected[event.routing_key]
            assert {name: event.headers.get(name) for name in wanted} == wanted, event.routing_key
            assert SECRET not in json.dumps(event.headers)
        return events


@pytest.fixture
def trail(cluster: Cluster) -> Iterator[Trail]:
    with channel_on(cluster.nodes[0]) as channel:
        yield Trail(cluster, channel)


def test_each_change_is_told_once_with_who_made_it_and_no_secret(cluster: Cluster, trail: Trail) -> None:
    trail.apis[0].add_user("admin", "administrator")
    trail.rest()
    for number, (request, body, expected) in enumerate(OPERATIONS):
        node, (method, path) = cluster.nodes[number % 3], request.split()
        reply = Api(node.http_url(), "admin", "admin").request(method, path, body)
        assert reply.status < 300, f"{request}: {reply.text}"
        for event in trail.expect(expected, **{BY: "admin"}):
            assert event.headers["node"] == node.name or event.routing_key == "queue.deleted"  # by its own node
            assert not [name for name in event.headers if "password" in name]


def test_what_changes_nothing_is_not_told(cluster: Cluster, trail: Trail) -> None:
    invalid = {"vhosts": [{"name": "undone"}], "policies": [{"vhost": "/", "name": "p", **POLICY, "pattern": "("}]}
    assert trail.apis[1].request("POST", "definitions", invalid).status == 400
    assert trail.apis[1].request("DELETE", "users/absent").status == 404
    trail.expect({})

    with channel_on(cluster.nodes[1]) as channel:
        queue = declare(channel, unique("queue"))
        channel.queue_bind(queue, "amq.direct", "k")
        trail.rest()
        channel.queue_bind(queue, "amq.direct", "k")
        channel.queue_unbind(queue, "amq.direct", "other")
        channel.exchange_delete("absent")
        channel.queue_delete("absent")
        binding = {"source": "amq.direct", "destination": queue, "destination_type": "queue", "routing_key": "k"}
        trail.apis[1].post("definitions", {"bindings": [{"vhost": "/", "arguments": {}, **binding}]})
        trail.expect({})


def test_a_client_is_followed_from_its_login_to_its_close(cluster: Cluster, trail: Trail) -> None:
    node = cluster.nodes[1]
    trail.apis[0].put("users/app", {"password": SECRET, "tags": ""})
    trail.apis[0].put("permissions/%2F/app", EVERYTHING)
    trail.rest()
    common = {BY: "app", "vhost": "/", "node": node.name}

    with pytest.raises(ProbableAuthenticationError), connected(node.url("app", SECRET + "!")):
        pass
    trail.expect({"user.authentication.failure": {"name": "app", "peer_host": "127.0.0.1"}})

    with connected(node.url("app", SECRET) + "?client_properties={'connection_name':'till'}") as connection:
        opened = {"user": "app", "user_provided_name": "till", "auth_mechanism": "PLAIN", "port": node.port, **common}
        trail.expect({"user.authentication.success": {"name": "app"}, "connection.created": opened})
        channel = connection.channel()
        trail.expect({"channel.created": {"number": 1}}, **common)
        queue = declare(channel, unique("queue"), "quorum")
        trail.expect({"queue.created": {"name": queue, "type": "rabbit_quorum_queue", "durable": True}}, **common)
        consumer = Consumer(channel, queue)
        consumed = {"queue": queue, "consumer_tag": consumer.tag}
        trail.expect({"consumer.created": {"ack_required": True, **consumed}}, **common)
    trail.expect({"consumer.deleted": consumed, "channel.closed": {}, "connection.closed": {"user": "app"}}, **common)


def test_an_alarm_is_told_by_its_node(cluster: Cluster, trail: Trail) -> None:
    for key, limit in (("alarm.set", 1 << 60), ("alarm.cleared", 1)):
        trail.apis[2].put("node-limits", {"disk_free_bytes": limit})
        trail.expect({key: {"source": "disk", "node": cluster.nodes[2].name}})


def test_an_event_is_persistent_and_dated_and_has_no_body(trail: Trail) -> None:
    began_ms = now_ms()
    trail.apis[0].put("global-parameters/dated", {"value": 1})
    [event] = trail.expect({"parameter.set": {"name": "dated"}})
    assert (event.exchange, event.body, event.properties.delivery_mode) == (EXCHANGE, "", 2)
    assert began_ms <= event.headers["timestamp_in_ms"] <= now_ms()
    assert event.properties.timestamp == event.headers["timestamp_in_ms"] // 1000


def test_no_client_can_forge_an_event_or_delete_the_exchange(cluster: Cluster) -> None:
    with channel_on(cluster.nodes[0]) as channel, closes_channel(403):
        publish(channel, "user.deleted", [""], exchange=EXCHANGE)
    with channel_on(cluster.nodes[0]) as channel, closes_channel(403):
        channel.exchange_delete(EXCHANGE)
