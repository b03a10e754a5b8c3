"""Shovels with AMQP 1.0 at either end or both: between two vhosts, with RabbitMQ, and with other brokers."""

import json
import time

import pytest

from harness.api import Api
from harness.client import (
    bodies,
    confirming,
    connected,
    declare,
    drain,
    eventually,
    numbered,
    publish,
    ready_count,
    subscribe,
    unique,
)
from harness.control import ctl, document
from harness.crossing import Crossing
from harness.foreign import ACTIVEMQ_AMQP_JARS, foreign_broker
from harness.rabbitmq import RabbitMQ
from harness.site import dashed, site_on
from harness.wire import fill

ACK_MODES = ["on-confirm", "on-publish", "no-ack"]
FROM_QUEUE, TO_QUEUE = {"src_queue": "in"}, {"dest_queue": "out"}
FROM_ADDRESS = {"src_protocol": "amqp10", "src_address": "/queues/in"}
TO_ADDRESS = {"dest_protocol": "amqp10", "dest_address": "/queues/out"}
WAYS = {"to": FROM_QUEUE | TO_ADDRESS, "from": FROM_ADDRESS | TO_QUEUE, "both": FROM_ADDRESS | TO_ADDRESS}
PROPERTIES = {"message_id": "m", "correlation_id": "c", "content_type": "text/plain", "priority": 3, "delivery_mode": 2}
PREFETCH = 30


@pytest.fixture(scope="module", params=["leveret", pytest.param("rabbitmq", marks=pytest.mark.slow)])
def peer_broker(request, tmp_path_factory):
    if request.param == "leveret":
        yield request.getfixturevalue("shared_node")
    else:
        with RabbitMQ(tmp_path_factory.mktemp("peer") / "rabbitmq", from_conda=True) as broker:
            yield broker


@pytest.fixture
def peer(peer_broker):
    """A vhost with the queues `in` and `out`, on Leveret, and among the slow tests on RabbitMQ 4.2 too."""
    with site_on(peer_broker) as site:
        declare(site.channel, "in")
        declare(site.channel, "out")
        yield site


@pytest.fixture(
    params=[
        "proton",
        pytest.param(
            "activemq",
            marks=pytest.mark.skipif(
                not ACTIVEMQ_AMQP_JARS,
                reason="ACTIVEMQ_AMQP_JARS must name activemq-amqp and proton-j, which Debian's activemq lacks",
            ),
        ),
    ]
)
def foreign(request, tmp_path):
    with foreign_broker(request.param, tmp_path / "foreign") as broker:
        yield broker


def assert_nothing_is_unsettled(near, source):
    """What was not accepted returns to the queue with the end of the connection."""
    near.api.put(f"shovels/vhost/{near.vhost}/s/pause")
    near.await_links("stopped")
    eventually(lambda: source.channel.queue_declare("in", passive=True).method.consumer_count == 0)
    assert drain(source.channel, "in") == []


@pytest.mark.parametrize("ack_mode", ACK_MODES)
@pytest.mark.parametrize("way", WAYS)
def test_a_backlog_moves_in_order(near, peer, way, ack_mode):
    sent = [*numbered(50), "x" * 1_500_000, ""]
    fill(peer.url, "in", sent)
    near.shovel(src_uri=peer.url, dest_uri=peer.url, ack_mode=ack_mode, src_prefetch_count=7, **WAYS[way])
    near.await_links()
    assert bodies(peer.take("out", len(sent))) == sent
    eventually(lambda: near.links()[0]["forwarded"] == len(sent))
    [link] = near.links()
    assert (link["pending"], link["last_error"]) == (0, None)
    for end in ("src", "dest"):
        assert link[f"{end}_protocol"] == WAYS[way].get(f"{end}_protocol", "amqp091")
        assert link.get(f"{end}_address") == WAYS[way].get(f"{end}_address")
    assert_nothing_is_unsettled(near, peer)


@pytest.mark.parametrize("ack_mode", ACK_MODES)
def test_a_pause_in_full_flow_loses_and_repeats_nothing(near, peer, ack_mode):
    fill(peer.url, "in", sent := numbered(1000))
    near.shovel(src_uri=peer.url, dest_uri=peer.url, ack_mode=ack_mode, src_prefetch_count=20, **WAYS["both"])
    eventually(lambda: ready_count(peer.channel, "out"))
    near.api.put(f"shovels/vhost/{near.vhost}/s/pause")
    near.await_links("stopped")
    eventually(lambda: ready_count(peer.channel, "in") + ready_count(peer.channel, "out") == len(sent))
    near.api.delete(f"shovels/vhost/{near.vhost}/s/pause")
    assert bodies(subscribe(peer.channel.connection, "out", prefetch=0).take(len(sent))) == sent


@pytest.mark.parametrize("way", WAYS)
def test_a_message_keeps_its_properties(near, peer, way):
    near.shovel(src_uri=peer.url, dest_uri=peer.url, **WAYS[way])
    publish(peer.channel, "in", ["1"], headers={"mine": 1, "x-mine": "a"}, expiration="600000", **PROPERTIES)
    [message] = peer.take("out", 1)
    assert {name: getattr(message.properties, name) for name in PROPERTIES} == PROPERTIES
    assert (message.headers["mine"], message.headers["x-mine"], message.properties.expiration) == (1, "a", "600000")


@pytest.mark.parametrize("way", ["to", "both"])
def test_properties_and_annotations_are_laid_over_the_messages_own(near, peer, way):
    near.shovel(
        src_uri=peer.url,
        dest_uri=peer.url,
        dest_properties={"correlation_id": "new", "reply_to": "there", "creation_time": 5000},
        dest_application_properties={"replaced": "new", "added": 2},
        dest_message_annotations={"x-site": "west"},
        dest_add_forward_headers=True,
        dest_add_timestamp_header=True,
        **WAYS[way],
    )
    publish(peer.channel, "in", ["1"], headers={"mine": 1, "replaced": "old"}, **PROPERTIES)
    [message] = peer.take("out", 1)
    properties = PROPERTIES | {"correlation_id": "new", "reply_to": "there", "timestamp": 5}
    assert {name: getattr(message.properties, name) for name in properties} == properties
    headers = {"mine": 1, "replaced": "new", "added": 2, "x-site": "west", "x-opt-shovel-name": "s"}
    assert (message.body, {name: message.headers.get(name) for name in headers}) == ("1", headers)
    assert abs(message.headers["x-opt-shovelled-timestamp"] - message.received_ms) < 60_000


def test_a_message_from_an_address_keeps_its_route(near, peer):
    peer.channel.queue_bind("in", "amq.topic", "#")
    near.channel.queue_bind(declare(near.channel, "out"), "amq.topic", "a.b")
    near.shovel(src_uri=peer.url, dest_publish_properties={"app_id": "shovel"}, **FROM_ADDRESS)
    publish(peer.channel, "a.b", ["1"], "amq.topic")
    [message] = near.take("out", 1)
    assert (message.exchange, message.routing_key, message.properties.app_id) == ("amq.topic", "a.b", "shovel")


def test_a_released_message_waits_for_a_route_unless_it_is_to_be_dropped(near, peer):
    to_exchange = {"dest_uri": peer.url, "dest_protocol": "amqp10", "dest_address": "/exchanges/amq.direct/key"}
    fill(near.url, declare(near.channel, "in"), ["dropped"])
    near.shovel(dest_unroutable="drop", **FROM_QUEUE, **to_exchange)
    eventually(lambda: near.api.get(f"queues/{near.vhost}/in")["messages"] == 0)
    near.shovel("waits", src_queue="other", **to_exchange)
    near.api.delete(f"shovels/vhost/{near.vhost}/s")
    near.await_links()
    publish(near.channel, "other", numbered(3))
    near.await_links("blocked", saying="refused a message")
    peer.channel.queue_bind("out", "amq.direct", "key")
    assert sorted(bodies(peer.take("out", 3))) == numbered(3)
    near.await_links()


def test_a_full_destination_loses_nothing(near, peer):
    fill(peer.url, "in", numbered(30))
    declare(peer.channel, "short", max_length=5, overflow="reject-publish")
    near.shovel(src_uri=peer.url, dest_uri=peer.url, **WAYS["both"] | {"dest_address": "/queues/short"})
    near.await_links("blocked", saying="refused a message")
    assert sorted(bodies(subscribe(peer.channel.connection, "short").take(30)), key=int) == numbered(30)
    eventually(lambda: near.links()[0]["forwarded"] == 30)
    assert_nothing_is_unsettled(near, peer)


@pytest.mark.parametrize("count", [0, 12])
def test_it_deletes_itself_having_touched_no_more_than_it_moves(near, peer, count):
    fill(peer.url, "in", numbered(20))
    near.shovel(src_uri=peer.url, dest_uri=peer.url, src_delete_after=count, src_prefetch_count=5, **WAYS["both"])
    eventually(lambda: near.api.get(f"parameters/shovel/{near.vhost}") == [])
    assert bodies(drain(peer.channel, "out")) == numbered(count)
    left = [(it.body, it.redelivered) for it in drain(peer.channel, "in")]
    assert left == [(body, False) for body in numbered(20 - count, count)]


def test_the_query_names_the_vhost_and_the_frame_size(near, peer):
    host = peer.url.rsplit("/", 1)[0]
    uri = f"{host}?hostname=vhost:{peer.vhost}&sasl=plain&max_frame_size=8192&idle_time_out=5000"
    near.shovel(src_uri=uri, dest_uri=uri, **WAYS["both"])
    publish(peer.channel, "in", ["x" * 100_000])
    assert bodies(peer.take("out", 1)) == ["x" * 100_000]


@pytest.mark.parametrize("way", ["to", "from"])
def test_a_refused_login_or_address_shows_without_the_password(shared_node, near, peer_broker, peer, way):
    user, password, (end, queue) = (
        unique("user"),
        unique("secret"),
        {"to": ("dest", "out"), "from": ("src", "in")}[way],
    )
    peer.channel.queue_delete(queue)
    near.shovel(**WAYS[way], **{f"{end}_uri": peer_broker.url(user, password, peer.vhost)})
    shown = near.await_links("terminated", saying="it has refused the login")
    peer.api.put(f"users/{user}", {"password": password, "tags": ""})
    peer.api.put(f"permissions/{peer.vhost}/{user}", dict.fromkeys(["configure", "write", "read"], ".*"))
    shown += near.await_links("terminated", saying=f"no queue '{queue}'")
    declare(peer.channel, queue)
    shown += near.await_links()
    assert password not in json.dumps(shown) + shared_node.output() + ctl(shared_node, "shovel_status")
    peer.api.delete(f"users/{user}")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"src_address": None}, "`src-address` is missing"),
        ({"dest_address": None}, "`dest-address` is missing"),
        ({"src_queue": "in"}, "`src-queue`"),
        ({"dest_publish_properties": {"app_id": "a"}}, "`dest-publish-properties`"),
        ({"dest_protocol": "amqp091"}, "`dest-address`"),
        ({"src_delete_after": "queue-length"}, "queue-length"),
        ({"dest_properties": {"subjet": "a"}}, "`dest-properties`: unknown key `subjet`"),
        ({"dest_properties": {"group_sequence": "a"}}, "`group_sequence` must be"),
        ({"dest_application_properties": {"a": [1]}}, "`dest-application-properties` must be"),
        ({"src_uri": "amqp://u:secret@127.0.0.1:1?sasl=scram"}, "`sasl` must be"),
        ({"src_uri": "amqp://u:secret@127.0.0.1:1?sasl=none&sasl=plain"}, "takes one `sasl`"),
        ({"src_uri": "amqp://u:secret@127.0.0.1:1?auth_mechanism=amqplain"}, "amqplain"),
        ({"src_uri": "amqp://u:secret@127.0.0.1:1/shop?hostname=other"}, "exclude each other"),
    ],
)
def test_an_invalid_definition_is_refused_with_its_cause(near, keys, cause):
    value = dashed({"src_uri": near.direct, "dest_uri": near.direct} | WAYS["both"] | keys)
    reply = near.api.request("PUT", f"parameters/shovel/{near.vhost}/s", {"value": value})
    assert (reply.status, cause in reply.text, "secret" in reply.text) == (400, True, False), reply.text


def test_what_a_uri_gives_in_vain_draws_a_warning(shared_node, near, far):
    near.shovel(dest_uri=f"{far.url}?channel_max=5&sasl=none", **WAYS["to"])
    near.await_links("terminated", saying="it needs SASL")
    assert shared_node.complaints("`channel_max` in `dest-uri`, `password` in `dest-uri` has no effect")


def test_hostname_reaches_no_local_vhost_that_the_author_may_not_use(near, far):
    name = unique("author")
    author = near.api.add_user(name, "policymaker", near.vhost)
    for uri in [f"{near.direct}?hostname=vhost:{far.vhost}", "amqp://?hostname=other"]:
        value = dashed({"src_uri": uri, "dest_uri": near.direct} | WAYS["from"])
        reply = author.request("PUT", f"parameters/shovel/{near.vhost}/s", {"value": value})
        assert (reply.status, "may not connect to vhost" in reply.text) == (400, True)
    near.api.delete(f"users/{name}")


def test_a_static_shovel_inside_a_node_needs_no_mechanism(new_node):
    node = new_node("auth_mechanisms.1 = PLAIN")
    node.data_dir.with_name("advanced.config").write_text("""[{rabbitmq_shovel, [{shovels, [{s, [
        {source, [{protocol, amqp10}, {uris, ["amqp://"]}, {source_address, <<"/queues/in">>}]},
        {destination, [{protocol, amqp10}, {uris, ["amqp://"]}, {target_address, <<"/queues/out">>},
                       {properties, [{message_id, <<"m">>}]},
                       {application_properties, [{<<"added">>, 1}]},
                       {message_annotations, [{<<"x-site">>, <<"west">>}]}]},
        {reconnect_delay, 0.1}]}]}]}].""")
    node.start()
    with connected(node.url()) as connection:
        channel = confirming(connection)
        declare(channel, "out")
        publish(channel, declare(channel, "in"), ["1"])
        [message] = subscribe(connection, "out").take(1)
    assert (message.properties.message_id, message.headers["added"], message.headers["x-site"]) == ("m", 1, "west")
    assert [(it["type"], it["state"]) for it in document(node, "shovel_status")] == [("static", "running")]
    assert not node.complaints("has no effect")


def there_and_back(uri, **keys):
    """Two shovels, from `in` through a queue of that broker to `out`."""
    return {
        "push": FROM_QUEUE | {"dest_protocol": "amqp10", "dest_uri": uri, "dest_address": "via"} | keys,
        "pull": TO_QUEUE | {"src_protocol": "amqp10", "src_uri": uri, "src_address": "via"} | keys,
    }


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_another_broker_returns_messages_as_they_were(near, foreign):
    declare(near.channel, "in")
    declare(near.channel, "out")
    sent = [*numbered(300), "x" * 1_500_000, ""]
    # Each change of mode reconnects, which would bring back whatever was left unsettled.
    for ack_mode, query in zip(ACK_MODES[::-1], ["", "sasl=none", "idle_time_out=2000"], strict=True):
        for name, keys in there_and_back(f"{foreign.url}?{query}", ack_mode=ack_mode).items():
            near.shovel(name, **keys)
        near.await_links(count=2)
        publish(near.channel, "in", sent, headers={"mine": 1}, **PROPERTIES)
        messages = near.take("out", len(sent))
        assert bodies(messages) == sent
        assert {name: getattr(messages[0].properties, name) for name in PROPERTIES} == PROPERTIES
        assert messages[0].headers["mine"] == 1
    failures = [link["failures"] for link in near.links()]
    time.sleep(6)  # beyond the idle time-outs
    assert [link["failures"] for link in near.await_links(count=2)] == failures


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_message_is_lost_while_either_broker_is_killed(node, foreign):
    api = Api(node.http_url())
    usual = {"src_uri": "amqp://", "dest_uri": "amqp://", "reconnect_delay": 0.1, "src_prefetch_count": PREFETCH}
    for name, keys in there_and_back(foreign.url).items():
        api.put(f"parameters/shovel/%2F/{name}", {"value": dashed(usual | keys)})
    for queue in ("in", "out"):
        api.put(f"queues/%2F/{queue}", {"durable": True})
    with Crossing([node], "", "in", [node], "out") as crossing:

        def shovels():
            return {link["name"]: link for link in api.get("shovels")}

        def await_progress():
            goal = len(crossing.arrived) + 2 * PREFETCH
            eventually(lambda: len(crossing.arrived) > goal, "flow")

        await_progress()
        for turn, victim in enumerate([foreign, node] * 2):
            # The backlog is let go at once, so that both shovels have their hands full when the broker dies.
            api.put("shovels/vhost/%2F/push/pause")
            eventually(lambda: shovels()["push"]["state"] == "stopped")
            backlog = [f"{turn}/{number}" for number in range(1000)]
            fill(node.url(), "in", backlog)
            crossing.confirmed.update(backlog)
            goal = shovels()["pull"]["forwarded"] + 2 * PREFETCH
            api.delete("shovels/vhost/%2F/push/pause")
            eventually(lambda goal=goal: shovels()["pull"]["forwarded"] > goal, "the backlog to be under way")
            print(f"killed with {api.get('queues/%2F/in')['messages']} yet to leave")
            victim.kill()
            victim.start()
            api = Api(node.http_url())
            await_progress()
        print(f"{crossing.settle()} repeats")
