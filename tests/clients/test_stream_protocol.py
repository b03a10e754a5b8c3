"""The stream protocol frame by frame: codes, credit, updates and listings, all as RabbitMQ has them."""

import struct

import pytest

from harness.api import Api, escaped
from harness.client import confirming, connected, declare, eventually, unique
from harness.stream_wire import (
    FIRST,
    LAST,
    RESPONSE,
    Key,
    Status,
    StreamWire,
    at_offset,
    data_section,
    entry,
    frame,
    listed,
    pairs,
    text,
)

TEAM = {"single_active_consumer": "true", "name": "team"}


@pytest.fixture
def port(stream_broker):
    return stream_broker.stream_port()


@pytest.fixture
def wire(port):
    with StreamWire.opened(port) as wire:
        yield wire


@pytest.fixture
def other(port):
    with StreamWire.opened(port) as wire:
        yield wire


@pytest.fixture
def stream(wire):
    """With publisher 0 of `wire`, named p."""
    stream = wire.new_stream()
    assert wire.declare(stream, "p") == Status.OK
    return stream


@pytest.mark.parametrize(
    ("password", "mechanism", "status"),
    [("wrong", "PLAIN", Status.LOGIN_REFUSED), ("guest", "MAGIC", Status.UNKNOWN_MECHANISM)],
)
def test_a_bad_login_is_told_so_and_closed(port, password, mechanism, status):
    with StreamWire(port) as wire:
        assert wire.log_in("guest", password, mechanism) == status
        assert wire.is_closed()


@pytest.mark.parametrize("vhost", ["/", "missing"])
def test_opening_a_vhost_tells_the_advertised_address(port, vhost):
    with StreamWire(port) as wire:
        wire.log_in("guest", "guest")
        told = {"advertised_host": "127.0.0.1", "advertised_port": str(port)}
        assert wire.open(vhost) == ((Status.OK, told) if vhost == "/" else (Status.VHOST_REFUSED, {}))
        assert wire.tuning == (1 << 20, 60)


def test_logging_in_again_cannot_change_the_user(stream_broker, wire):
    Api(stream_broker.http_url()).add_user(user := unique("user"))
    assert wire.authenticate("guest", "guest") == Status.OK
    assert wire.authenticate(user, user) == Status.USER_CHANGED


def test_a_stream_is_created_and_deleted_once(stream_broker, port, wire):
    settings = {"max_age": "1h", "max_length_bytes": 5000, "stream_max_segment_size_bytes": 1000, "unknown": 1}
    stream = wire.new_stream(**settings)
    assert Api(stream_broker.http_url()).get(f"queues/%2F/{stream}")["arguments"] == {
        "x-queue-type": "stream",
        "x-max-age": "1h",
        "x-max-length-bytes": 5000,
        "x-stream-max-segment-size-bytes": 1000,
    }
    assert wire.whereabouts(stream) == (Status.OK, f"127.0.0.1:{port}", set())
    assert wire.status(Key.CREATE, text(stream), pairs(settings)) == Status.STREAM_EXISTS
    assert wire.status(Key.CREATE, text(stream), pairs({"max_age": "2h"})) == Status.PRECONDITION_FAILED
    assert [wire.status(Key.DELETE, text(stream)) for _ in range(2)] == [Status.OK, Status.NO_STREAM]
    assert wire.whereabouts(stream) == (Status.NO_STREAM, None, set())


@pytest.mark.parametrize(
    ("name", "settings"),
    [("", {}), ("amq.s", {}), ("s", {"initial_cluster_size": 0}), ("s", {"queue_leader_locator": "nearest"})],
)
def test_a_stream_that_cannot_be_is_refused(wire, name, settings):
    assert wire.status(Key.CREATE, text(name), pairs(settings)) == Status.PRECONDITION_FAILED


def test_another_kind_of_queue_is_no_stream(stream_broker, wire):
    with connected(stream_broker.url()) as connection:
        queue = declare(confirming(connection), unique("queue"))
    answers = [wire.declare(queue), wire.subscribe(queue), wire.status(Key.DELETE, text(queue))]
    answers += [wire.status(Key.STATS, text(queue)), wire.status(Key.QUERY_OFFSET, text("a"), text(queue))]
    assert set(answers) == {Status.NO_STREAM}


def test_ids_and_names_are_checked(wire, stream):
    assert wire.declare(stream) == Status.PRECONDITION_FAILED
    assert wire.declare(stream, "p", publisher=1) == Status.PRECONDITION_FAILED
    assert wire.declare(stream, "n" * 256, publisher=1) == Status.PRECONDITION_FAILED
    assert wire.status(Key.DELETE_PUBLISHER, b"\x07") == Status.NO_PUBLISHER
    wire.send_entries([entry(1, b"a"), entry(2, b"b")], publisher=7)
    assert wire.errors() == {1: Status.NO_PUBLISHER, 2: Status.NO_PUBLISHER}
    assert [wire.subscribe(stream) for _ in range(2)] == [Status.OK, Status.SUBSCRIPTION_EXISTS]
    assert [wire.status(Key.UNSUBSCRIBE, b"\0") for _ in range(2)] == [Status.OK, Status.NO_SUBSCRIPTION]
    assert wire.subscribe(stream, single_active_consumer="true") == Status.PRECONDITION_FAILED
    wire.credit(9)
    assert wire.expect(Key.CREDIT | RESPONSE).rest == struct.pack(">HB", Status.NO_SUBSCRIPTION, 9)


def test_only_rising_sequences_are_stored(wire, stream):
    assert wire.sequence(stream, "p") == 0
    for sequences in ([0, 1, 5], [4, 5, 6], [9, 7, 10]):
        wire.publish(sequences)
    assert wire.sequence(stream, "p") == 10
    wire.subscribe(stream)
    assert wire.numbers(6) == [0, 1, 5, 6, 9, 10]


def test_each_chunk_takes_one_credit(wire, stream):
    wire.subscribe(stream, credit=1)
    wire.publish([1])
    assert wire.chunk().first == 0
    wire.publish([2])
    assert wire.sequence(stream, "p") == 2
    assert not wire.has_had(Key.DELIVER)
    wire.credit()
    assert wire.chunk().messages == [data_section("2")]


def test_statistics_and_deliveries_say_where_the_stream_ends(wire, stream):
    def ends():
        stats = wire.stats(stream)
        return stats["first_chunk_id"], stats["committed_chunk_id"]

    assert ends() == (-1, -1)
    wire.publish([1])
    wire.publish([2])
    assert ends() == (0, 1)
    assert wire.status(Key.COMMAND_VERSIONS, listed([struct.pack(">3H", Key.DELIVER, 1, 2)])) == Status.OK
    wire.subscribe(stream)
    assert wire.chunk().last_batch == 1


def test_unfiltered_messages_come_only_if_asked_for(wire, other, stream):
    for sequence, value in enumerate([text("a"), b"\xff\xff", text("b"), text("a")]):
        filtered = struct.pack(">Q", sequence) + value + entry(0, data_section(str(sequence)))[8:]
        wire.send(frame(Key.PUBLISH, b"\0", listed([filtered]), version=2))
        wire.confirms()
    wire.subscribe(stream, **{"filter.0": "a"})
    other.subscribe(stream, match_unfiltered="true", **{"filter.0": "a"})
    assert (wire.numbers(2), other.numbers(3)) == ([0, 3], [0, 1, 3])


def test_a_deleted_streams_clients_are_told(port, wire, other, stream):
    other.subscribe(stream, LAST)
    with StreamWire.opened(port) as deleter:
        assert deleter.status(Key.DELETE, text(stream)) == Status.OK
    for client in (wire, other):
        assert client.expect(Key.METADATA_UPDATE).rest == struct.pack(">H", Status.NOT_AVAILABLE) + text(stream)
    assert wire.status(Key.DELETE_PUBLISHER, b"\0") == Status.NO_PUBLISHER
    assert other.status(Key.UNSUBSCRIBE, b"\0") == Status.NO_SUBSCRIPTION


def test_a_super_streams_partitions_keep_their_order(wire):
    def names(key, *fields):
        status, fields = wire.call(key, *map(text, fields))
        return status, [fields.text() for _ in fields.count()]

    name, keys = unique("super"), ["z", "a", "m"]
    assert [wire.create_super_stream(name, keys) for _ in range(2)] == [Status.OK, Status.STREAM_EXISTS]
    assert wire.create_super_stream(unique("super"), ["a", "a"]) == Status.PRECONDITION_FAILED
    assert names(Key.PARTITIONS, name) == (Status.OK, [f"{name}-{key}" for key in keys])
    assert [names(Key.ROUTE, key, name) for key in "ab"] == [(Status.OK, [f"{name}-a"]), (Status.OK, [])]
    assert [wire.status(Key.DELETE_SUPER_STREAM, text(name)) for _ in range(2)] == [Status.OK, Status.NO_STREAM]
    assert names(Key.PARTITIONS, name) == (Status.NO_STREAM, [])
    assert wire.whereabouts(f"{name}-a")[0] == Status.NO_STREAM


def test_a_partition_passes_to_a_new_consumer_once_the_old_one_has_answered(wire, other):
    wire.create_super_stream(name := unique("super"), ["0", "1"])
    wire.declare(f"{name}-1")
    wire.publish([0, 1])
    for index in range(2):
        wire.subscribe(f"{name}-{index}", FIRST, subscription=index, super_stream=name, **TEAM)
        correlation, subscription, is_active = wire.update()
        assert (subscription, is_active) == (index, True)
        wire.answer_update(correlation)
    assert wire.numbers(2, subscription=1) == [0, 1]

    for index in range(2):
        other.subscribe(f"{name}-{index}", FIRST, subscription=index, super_stream=name, **TEAM)
    correlation, *told = wire.update()
    assert told == [1, False]
    wire.publish([2])
    assert not other.has_had(Key.CONSUMER_UPDATE)
    wire.answer_update(correlation)
    correlation, *told = other.update()
    assert told == [1, True]
    other.answer_update(correlation, at_offset(2))
    assert other.numbers(1, subscription=1) == [2]
    assert not wire.has_had(Key.DELIVER)


def test_permissions_are_those_of_the_queue(stream_broker, port, wire, stream):
    api = Api(stream_broker.http_url())
    api.add_user(reader := unique("user"), configure="", write="")
    api.add_user(writer := unique("user"), configure="", read="")
    refused = Status.ACCESS_REFUSED
    for user, expected in [(reader, [refused, Status.OK, Status.OK]), (writer, [Status.OK, refused, refused])]:
        with StreamWire.opened(port, user) as client:
            assert [
                client.declare(stream),
                client.subscribe(stream),
                client.status(Key.STATS, text(stream)),
            ] == expected
            assert client.status(Key.CREATE, text("s"), pairs({})) == client.status(Key.DELETE, text(stream)) == refused
            assert client.create_super_stream("s", ["0"]) == refused
            client.store_offset(stream, user, 1)
            client.status(Key.QUERY_OFFSET, text(user), text(stream))
    assert [wire.offset(stream, user) for user in (reader, writer)] == [1, None]


def test_an_unknown_frame_closes_its_connection(wire, other):
    wire.send(frame(999, b"corr"))
    assert wire.expect(Key.CLOSE).rest[4:6] == struct.pack(">H", Status.UNKNOWN_FRAME)
    assert other.new_stream()


def test_the_api_shows_publishers_consumers_and_what_is_tracked(stream_broker, wire, stream):
    api = Api(stream_broker.http_url())
    wire.publish([1, 2, 3])
    wire.subscribe(stream, credit=5, name="app")
    wire.numbers(3)
    wire.store_offset(stream, "app", 2)
    assert wire.offset(stream, "app") == 2
    assert api.get(f"stream/%2F/{stream}/tracking") == {"offsets": {"app": 2}, "writers": {"p": 3}}

    def shows(path, **expected):
        found = [it for it in api.get(path) if it["queue"] == {"name": stream, "vhost": "/"}]
        return [it for it in found if expected.items() <= it.items() and it.get("connection_details", True)]

    counts = {"publisher_id": 0, "reference": "p", "published": 3, "confirmed": 3, "errored": 0}
    eventually(lambda: shows(f"stream/publishers/%2F/{stream}", **counts), "the publisher")
    path = f"stream/connections/%2F/{escaped(shows('stream/publishers')[0]['connection_details']['name'])}"
    state = {"subscription_id": 0, "consumed": 3, "credits": 5, "activity_status": "up", "properties": {"name": "app"}}
    eventually(lambda: shows(f"{path}/consumers", **state), "the consumer")
    assert shows("consumers", consumer_tag="stream.subid-0", ack_required=False)
    shown = api.get(path)
    assert (shown["protocol"], shown["user"], shown["client_properties"]) == ("stream", "guest", {"product": "wire"})
    assert shown["name"] in [it["name"] for it in api.get("stream/connections")]
    api.delete(path)
    assert wire.is_closed()


def test_the_api_makes_super_streams(stream_broker, wire):
    api, name = Api(stream_broker.http_url()), unique("super")
    api.put(f"stream/super-streams/%2F/{name}", {"binding-keys": "b, a", "arguments": {"max-age": "1h"}})
    assert wire.call(Key.PARTITIONS, text(name))[1].rest == listed([text(f"{name}-b"), text(f"{name}-a")])
    assert api.get(f"queues/%2F/{name}-a")["arguments"]["x-max-age"] == "1h"
    for body in [{"partitions": 2}, {"partitions": 0}, {}]:
        assert api.request("PUT", f"stream/super-streams/%2F/{name}", body).status == 400
