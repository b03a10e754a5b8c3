"""Permissions, topic permissions, password hashes and limits, as AMQP clients meet them."""

import base64
import hashlib

import pika
import pytest

from harness.api import Api, escaped
from harness.client import (
    closes_channel,
    closes_connection,
    confirming,
    connected,
    declare,
    eventually,
    publish,
    pump,
    unique,
)

TOPOLOGY = {
    "queues": [{"name": "q", "durable": True}],
    "exchanges": [{"name": "x", "type": "topic"}, {"name": "y", "type": "topic"}],
}
# What each operation needs, and no more.
NEEDS = {
    "declare queue": (lambda it: it.queue_declare("q", durable=True), {"configure": "q"}),
    "declare dead-lettering queue": (
        lambda it: it.queue_declare("n", arguments={"x-dead-letter-exchange": "x"}),
        {"configure": "n", "read": "n", "write": "x"},
    ),
    "delete queue": (lambda it: it.queue_delete("q"), {"configure": "q"}),
    "declare exchange": (lambda it: it.exchange_declare("x", "topic"), {"configure": "x"}),
    "declare exchange with alternate": (
        lambda it: it.exchange_declare("n", arguments={"alternate-exchange": "x"}),
        {"configure": "n", "read": "n", "write": "x"},
    ),
    "delete exchange": (lambda it: it.exchange_delete("x"), {"configure": "x"}),
    "bind queue": (lambda it: it.queue_bind("q", "x", "k"), {"write": "q", "read": "x"}),
    "unbind queue": (lambda it: it.queue_unbind("q", "x", "k"), {"write": "q", "read": "x"}),
    "bind exchange": (lambda it: it.exchange_bind("y", "x", "k"), {"write": "y", "read": "x"}),
    "unbind exchange": (lambda it: it.exchange_unbind("y", "x", "k"), {"write": "y", "read": "x"}),
    "publish": (lambda it: it.basic_publish("x", "k", b""), {"write": "x"}),
    "publish by name": (lambda it: it.basic_publish("", "q", b""), {"write": r"amq\.default"}),
    "get": (lambda it: it.basic_get("q"), {"read": "q"}),
    "consume": (lambda it: it.basic_consume("q", print), {"read": "q"}),
    "purge": (lambda it: it.queue_purge("q"), {"read": "q"}),
}


@pytest.fixture
def user(api, vhost):
    """It may do anything in `vhost`, and its password is its name."""
    name = unique("user")
    api.add_user(name, vhost=vhost)
    api.post(f"definitions/{vhost}", TOPOLOGY)
    yield name
    api.request("DELETE", f"users/{name}")


@pytest.fixture
def own(shared_node, vhost, user):
    with connected(shared_node.url(user, user, vhost)) as connection:
        yield connection


def permit(api, vhost, user, **patterns):
    api.put(f"permissions/{vhost}/{escaped(user)}", {"configure": "", "write": "", "read": ""} | patterns)


@pytest.mark.parametrize("operation", NEEDS)
def test_an_operation_needs_each_of_its_permissions_and_no_other(api, vhost, user, own, operation):
    act, needs = NEEDS[operation]
    needs = {kind: f"^{name}$" for kind, name in needs.items()}
    for lacking in needs:
        permit(api, vhost, user, **{"configure": ".*", "write": ".*", "read": ".*", lacking: "^other$"})
        with closes_channel(403, f"{lacking} access to", f"refused for user '{user}'"):
            act(confirming(own))
    permit(api, vhost, user, **needs)
    act(confirming(own))


def test_a_withdrawn_permission_stops_a_publisher_that_keeps_to_one_route(api, vhost, user, own):
    channel = confirming(own)
    publish(channel, "k", ["allowed"], exchange="x")
    permit(api, vhost, user, write="^(?!x$)")
    publish(channel, "k", ["allowed"], exchange="y")
    with closes_channel(403):
        publish(channel, "k", ["refused"], exchange="x")


def test_topic_patterns_take_the_users_name_as_text_and_cover_copies(shared_node, api, vhost, user):
    name = f"a.*{user}"
    api.add_user(name, vhost=vhost)
    rules = {"exchange": "x", "write": r"^{vhost}\.{username}\.", "read": r"^{username}\."}
    api.put(f"topic-permissions/{vhost}/{escaped(name)}", rules)
    with connected(shared_node.url(name, name, vhost)) as connection:
        publish(confirming(connection), f"{vhost}.{name}.1", ["own"], exchange="x")
        confirming(connection).queue_bind("q", "x", f"{name}.#")
        with closes_channel(403, "topic"):
            publish(confirming(connection), f"{vhost}.abc{user}.1", ["another's"], exchange="x")
        with closes_channel(403, "topic 'other'"):
            publish(confirming(connection), f"{vhost}.{name}.1", ["copied"], exchange="x", headers={"BCC": ["other"]})
        with closes_channel(403, "read access to topic '#'"):
            confirming(connection).queue_bind("q", "x", "#")
    api.delete(f"users/{escaped(name)}")


def test_a_pattern_that_backtracks_for_ever_only_fails_to_match(api, vhost, user, own):
    permit(api, vhost, user, configure="^(?=(a+)+(?!a)b)")
    with closes_channel(403):
        declare(own.channel(), "a" * 200)


def test_only_an_impersonator_publishes_in_anothers_name(api, user, own):
    with closes_channel(406, "user_id"):
        publish(confirming(own), "q", ["forged"], user_id="someone")
    api.put(f"users/{user}", {"tags": "impersonator"})
    publish(confirming(own), "q", ["passed on"], user_id="someone")


@pytest.mark.parametrize("algorithm", ["md5", "sha256", "sha512"])
def test_a_hash_made_elsewhere_opens_with_its_password_only(shared_node, api, vhost, user, algorithm):
    salted = base64.b64encode(b"salt" + hashlib.new(algorithm, b"salt" + "pässword".encode()).digest()).decode()
    fields = {"password_hash": salted, "hashing_algorithm": f"rabbit_password_hashing_{algorithm}"}
    api.put(f"users/{user}", fields | {"tags": "management"})
    assert Api(api.url, user, "pässword").get("whoami")["name"] == user
    with connected(shared_node.url(user, "pässword", vhost)), pytest.raises(pika.exceptions.AMQPError, match="403"):
        pika.BlockingConnection(pika.URLParameters(shared_node.url(user, user, vhost)))


@pytest.mark.parametrize("fields", [{"password_hash": ""}, {"password": ""}, {}])
def test_a_user_without_a_password_cannot_log_in_with_any(api, user, fields):
    api.put(f"users/{user}", fields | {"tags": "management"})
    assert [Api(api.url, user, password).request("GET", "whoami").status for password in ("", user)] == [401, 401]


def test_a_users_channels_are_limited_across_its_connections(shared_node, api, vhost, user, own):
    api.put(f"user-limits/{user}/max-channels", {"value": 2})
    own.channel().close()
    own.channel()
    with connected(shared_node.url(user, user, vhost)) as second:
        second.channel()
        with closes_connection(530, "user limit of (2)"):
            second.channel()
    own.channel()


def test_connection_limits_hold_across_the_cluster_and_free_up(cluster):
    api, vhost = Api(cluster.nodes[0].http_url()), unique("vhost")
    api.put(f"vhosts/{vhost}")
    api.put(f"vhost-limits/{vhost}/max-connections", {"value": 1})

    def is_let_in():
        try:
            with connected(cluster.nodes[2].url(vhost=vhost)):
                return True
        except pika.exceptions.AMQPError as refusal:
            return "connection limit (1)" not in repr(refusal) and pytest.fail(repr(refusal))

    with connected(cluster.nodes[1].url(vhost=vhost)):
        eventually(lambda: not is_let_in(), "the other node to hear of the connection")
    eventually(is_let_in, "the place to be free")


@pytest.mark.parametrize("kind", ["user", "vhost"])
def test_a_deletion_closes_connections_on_every_node(cluster, kind):
    api, name = Api(cluster.nodes[0].http_url()), unique(kind)
    api.put(f"vhosts/{name}")
    api.add_user(name, vhost=name)
    with connected(cluster.nodes[1].url(name, name, name)) as connection:
        api.delete(f"{kind}s/{name}")
        with closes_connection(320, f"{kind} '{name}' is deleted"):
            pump(connection, lambda: False, "the close")


def test_users_permissions_and_limits_outlive_a_restart(node, restart):
    api = Api(node.http_url())
    api.put("vhosts/v", {"description": "kept", "tags": "a,b", "default_queue_type": "quorum"})
    api.post("vhosts/v/deletion/protection")
    api.add_user("u", "monitoring", "v", configure="^mine")
    api.put("topic-permissions/v/u", {"exchange": "amq.topic", "write": "^a", "read": ""})
    api.put("user-limits/u/max-connections", {"value": 1})
    api.put("vhost-limits/v/max-queues", {"value": 1})
    api.put("parameters/federation-upstream/v/u", {"value": {"uri": "amqp://"}})
    api.put("cluster-name", {"name": "site"})
    api.delete("permissions/%2F/guest")
    before = api.get("definitions")
    restart()
    assert Api(node.http_url()).get("definitions") == before
    assert Api(node.http_url()).request("DELETE", "vhosts/v").status == 412
    with connected(node.url("u", "u", "v")) as connection:
        declare(connection.channel(), "mine")
        with closes_channel(406, "queue limit"):
            declare(connection.channel(), "mine too")
        with closes_channel(403):
            declare(connection.channel(), "theirs")
        with pytest.raises(pika.exceptions.AMQPError, match="user connection limit"):
            pika.BlockingConnection(pika.URLParameters(node.url("u", "u", "v")))
