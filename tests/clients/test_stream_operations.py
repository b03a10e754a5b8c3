"""The stream protocol's settings, limits and alarms, and the tools that show it."""

import json
import time

import pytest

from harness.api import Api
from harness.certificates import tls_port
from harness.client import eventually, unique
from harness.control import ctl, document, refusal, run
from harness.metrics import Scrape
from harness.node import Node, serving
from harness.stream_wire import Key, Status, StreamWire, entry
from harness.tokens import SigningKey

pytestmark = pytest.mark.leveret_only


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return SigningKey(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def node(tmp_path_factory, root, key):
    config = f"""
        journal.max_size = 32MiB
        proxy_protocol = true
        stream.listeners.ssl.1 = 127.0.0.1:0
        stream.advertised_host = mq.example
        stream.advertised_port = 1234
        stream.advertised_tls_host = secure.example
        stream.frame_max = 65536
        stream.heartbeat = 7
        ssl_options.verify = verify_peer
        ssl_cert_login_from = common_name
        auth_mechanisms.1 = PLAIN
        auth_mechanisms.2 = EXTERNAL
        auth_backends.1 = internal
        auth_backends.2 = oauth2
        auth_oauth2.resource_server_id = rabbitmq
        auth_oauth2.signing_keys.{key.id} = {key.public}
    """
    node = Node(tmp_path_factory.mktemp("streams"), config, *root.issue("/CN=server").options(root))
    with serving(node):
        yield node


@pytest.fixture
def wire(node):
    with StreamWire.opened(node.stream_port()) as wire:
        yield wire


def streams(node, *arguments):
    return document(node, *arguments, tool="streams")


def test_clients_are_told_the_address_for_their_kind_of_listener(node, root, wire):
    stream, port = wire.new_stream(), tls_port(node, "TLS with streams")
    assert (wire.tuning, wire.whereabouts(stream)[1]) == ((65536, 7), "mq.example:1234")
    with StreamWire(port, root.context(root.issue("/CN=guest"))) as secure:
        assert secure.log_in("", "", "EXTERNAL") == Status.OK
        assert secure.open()[1] == {"advertised_host": "secure.example", "advertised_port": str(port)}
        assert secure.whereabouts(stream)[1] == f"secure.example:{port}"
    Api(node.http_url()).get("health/checks/protocol-listener/stream,stream%2Fssl")


def test_a_new_token_brings_its_own_permissions(node, key, wire):
    def token(*scopes):
        return key.token(sub="app", scope=" ".join(f"rabbitmq.{it}:*/*" for it in scopes))

    stream = wire.new_stream()
    with StreamWire.opened(node.stream_port(), "", token("read", "write")) as client:
        client.declare(stream)
        client.publish([1])
        assert client.authenticate("", token("read")) == Status.OK
        assert client.has_had(Key.METADATA_UPDATE)
        assert client.declare(stream) == Status.ACCESS_REFUSED
        assert client.authenticate("", "no token") == Status.LOGIN_REFUSED
        assert client.is_closed()


def test_a_users_connections_are_limited_and_end_with_it(node):
    api, user = Api(node.http_url()), unique("user")
    api.add_user(user)
    api.put(f"user-limits/{user}/max-connections", {"value": 1})
    with StreamWire.opened(node.stream_port(), user) as first, StreamWire(node.stream_port()) as second:
        second.log_in(user, user)
        assert second.open()[0] == Status.VHOST_REFUSED
        api.delete(f"users/{user}")
        assert first.is_closed()


@pytest.mark.slow
def test_a_silent_client_gets_heartbeats_and_is_dropped(node):
    with StreamWire.opened(node.stream_port(), heartbeat=1) as wire:
        began = time.monotonic()
        wire.expect(Key.HEARTBEAT)
        assert wire.is_closed()
        assert 1.5 < time.monotonic() - began < 10


def test_an_alarm_holds_publishes_back_while_consumers_read(node, wire):
    api, stream = Api(node.http_url()), wire.new_stream()
    wire.declare(stream)
    wire.publish([1])
    with StreamWire.opened(node.stream_port()) as reader:
        api.put("node-limits", {"disk_free_bytes": 1 << 60})
        try:
            eventually(lambda: {it["state"] for it in api.get("stream/connections")} == {"blocking"}, "the alarm")
            assert reader.declare(stream) == Status.PRECONDITION_FAILED
            wire.send_entries([entry(2, b"held")])
            eventually(lambda: "blocked" in [it["state"] for it in api.get("stream/connections")], "the block")
            reader.subscribe(stream)
            assert (reader.numbers(1), reader.stats(stream)["committed_offset"]) == ([1], 0)
        finally:
            api.put("node-limits", {"disk_free_bytes": 1})
        assert wire.confirms() == [2]


def test_the_streams_tool_shows_and_changes_what_clients_use(node, wire):
    name = unique("super")
    streams(node, "add_super_stream", name, "--partitions", "2", "--max-age", "PT1M30S", "--max-length-bytes", "2mb")
    stream = f"{name}-1"
    arguments = Api(node.http_url()).get(f"queues/%2F/{stream}")["arguments"]
    assert (arguments["x-max-age"], arguments["x-max-length-bytes"]) == ("90s", 2_000_000)
    wire.declare(stream, "p")
    wire.publish([1, 2, 3])
    wire.subscribe(stream, credit=0, single_active_consumer="true", name="app", super_stream=name)
    wire.answer_update(wire.update()[0])
    wire.store_offset(stream, "app", 2)
    assert wire.offset(stream, "app") == 2

    assert streams(node, "list_stream_connections", "user", "subscriptions") == [{"user": "guest", "subscriptions": 1}]
    assert streams(node, "list_stream_publishers", "reference,messages_confirmed") == [
        {"reference": "p", "messages_confirmed": 3}
    ]
    assert streams(node, "list_stream_consumers", "offset_lag,activity_status") == [
        {"offset_lag": 3, "activity_status": "single_active"}
    ]
    group = {"stream": stream, "reference": "app", "partition_index": 1, "consumers": 1}
    assert streams(node, "list_stream_consumer_groups") == [group]
    named = ("--stream", stream, "--reference", "app")
    assert streams(node, "list_stream_group_consumers", "state", *named) == [{"state": "active (connected)"}]
    [replica] = streams(node, "stream_status", stream)
    assert (replica["role"], replica["first_offset"], replica["committed_offset"]) == ("writer", 0, 2)
    ctl(node, "reset_offset", *named)
    assert streams(node, "list_stream_tracking", stream, "--offset") == [
        {"type": "offset", "name": "app", "tracking_value": 0}
    ]
    assert refusal(node, "reset_offset", "--stream", stream, "--reference", "other", saying="no stored offset")
    streams(node, "delete_super_stream", name)
    wire.expect(Key.METADATA_UPDATE)
    assert "rabbitmq_stream_management" in run("plugins", "list").stdout


def test_the_metrics_count_stream_clients_under_their_protocol(node, wire):
    def counts(protocol):
        scrape, names = Scrape(node), ["received", "confirmed", "delivered"]
        return [scrape.value(f"rabbitmq_global_messages_{name}_total", protocol=protocol) for name in names]

    before, stream = counts("stream"), wire.new_stream()
    wire.declare(stream)
    wire.publish(range(5))
    wire.subscribe(stream)
    wire.numbers(5)
    assert (counts("stream"), counts("amqp091")) == ([it + 5 for it in before], [0, 0, 0])
    assert Scrape(node).value("rabbitmq_global_consumers", protocol="stream") == 1


def test_the_benchmark_accounts_for_every_message_and_cleans_up(node):
    options = f"--uri rabbitmq-stream://127.0.0.1:{node.stream_port()} --messages 9000 --streams 2 --readers 2"
    done = run("bench", "stream", "--json", "--deduplicate", *options.split())
    assert done.returncode == 0, done.stderr
    assert [json.loads(done.stdout)[phase]["messages"] for phase in ("publish", "replay")] == [9000, 18000]
    assert not Api(node.http_url()).get("queues?name=leveret-bench&page=1")["items"]
