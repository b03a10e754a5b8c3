"""What a reader of each protocol gets from a writer of each. The expectations hold for RabbitMQ too.

Qpid Proton encodes and decodes the sections of AMQP 1.0, and carries them as bytes, so that none is written anew.
"""

import contextlib
import datetime
import decimal
import struct
import uuid
from dataclasses import dataclass

import pytest
from pika.spec import BasicProperties

from harness import PATIENCE_SECONDS
from harness.client import QUEUE_TYPES, confirming, connected, dead_letters_to, declare, now_ms, pump, unique
from harness.node import Node
from harness.stream_wire import Key, StreamWire, entry, frame, listed, sized, text

pytestmark = pytest.mark.slow
proton = pytest.importorskip("proton")
reactor = pytest.importorskip("proton.reactor")
utils = pytest.importorskip("proton.utils")
symbol, timestamp, ubyte, uint, ulong = proton.symbol, proton.timestamp, proton.ubyte, proton.uint, proton.ulong

HEADER, DELIVERY_ANNOTATIONS, ANNOTATIONS, PROPERTIES, APPLICATION, DATA, SEQUENCE, VALUE, FOOTER = range(0x70, 0x79)
MESSAGE_ID, CORRELATION_ID = 0, 5
SECONDS, TTL_MS = 1_700_000_000, 600_000
UUID = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")


def section(code, value):
    data = proton.Data()
    data.put_object(proton.Described(ulong(code), value))
    return bytes(data.encode())


def annotations(values):
    return section(ANNOTATIONS, {symbol(name): value for name, value in values.items()})


def typed(value):
    """In a form in which 1 as a byte differs from 1 as a long."""
    if isinstance(value, dict):
        return {typed(key): typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [typed(inner) for inner in value]
    if isinstance(value, proton.Array):
        return "array", [typed(inner) for inner in value.elements]
    return ("bytes", bytes(value)) if isinstance(value, memoryview) else (type(value).__name__, value)


def field(name, letter, value):
    """Of an AMQP 0-9-1 table."""
    return bytes([len(name)]) + name.encode() + letter.encode() + value


DURABLE, BODY = section(HEADER, [True]), section(DATA, b"body")


class Sections:
    def __init__(self, encoded):
        self.encoded, self.bare, self.values = encoded, b"", {}
        self._decoders = []  # a binary is a view of its decoder's memory
        while encoded:
            data = proton.Data()
            self._decoders.append(data)
            length = data.decode(encoded)
            data.rewind()
            data.next()
            described = data.get_object()
            self.values[described.descriptor] = described.value
            self.bare += encoded[:length] if described.descriptor >= PROPERTIES else b""
            encoded = encoded[length:]
        self.annotations = self.values.get(ANNOTATIONS, {})

    @property
    def header(self):
        """Durable, priority, time to live, first acquirer and delivery count."""
        return self._fields(HEADER, 5)

    @property
    def properties(self):
        return self._fields(PROPERTIES, 13)

    def _fields(self, code, count):
        return (self.values.get(code, []) + [None] * count)[:count]


@dataclass
class Content:
    exchange: str
    routing_key: str
    properties: dict
    headers: dict
    encoded_properties: bytes
    body: bytes


class Headers(BasicProperties):
    """With types that pika does not write."""

    def __init__(self, *fields):
        super().__init__()
        self.fields = b"".join(fields)

    def encode(self):
        return [b"\x20\x00" + sized(self.fields)]


class Inbox(proton.Handler):
    def __init__(self):
        super().__init__()
        self.deliveries = []

    def on_delivery(self, event):
        if event.delivery.readable and not event.delivery.partial:
            self.deliveries.append((event.delivery, event.link.recv(event.delivery.pending)))
            event.link.advance()


class Route:
    """A queue, which the two AMQPs reach by way of an exchange and the key `key`."""

    def __init__(self, broker, channel, queue_type, **features):
        self.broker, self.channel, self.is_stream = broker, channel, queue_type == "stream"
        self.is_leveret = isinstance(broker, Node)
        self.exchange, self.queue = unique("exchange"), declare(channel, unique("queue"), queue_type, **features)
        channel.exchange_declare(self.exchange, "direct", auto_delete=True)
        channel.queue_bind(self.queue, self.exchange, "key")

    def origin(self, writer):
        return ("", self.queue) if writer == "stream" else (self.exchange, "key")

    def remarks(self, writer, reader):
        """The annotations that the broker adds."""
        route = dict(zip([symbol("x-exchange"), symbol("x-routing-key")], self.origin(writer), strict=True))
        if reader == "stream":
            return {} if writer == "stream" else route
        return route | ({symbol("x-stream-offset"): 0} if self.is_stream else {})

    def publish(self, properties, body=b"body"):
        self.channel.basic_publish(self.exchange, "key", body, properties)

    def write(self, writer, *sections, filter_value=None):
        if writer == "stream":
            with StreamWire.opened(self.broker.stream_port()) as wire:
                wire.declare(self.queue)
                if filter_value:
                    filtered = struct.pack(">Q", 1) + text(filter_value) + sized(b"".join(sections))
                    wire.send(frame(Key.PUBLISH, b"\0", listed([filtered]), version=2))
                else:
                    wire.send_entries([entry(1, b"".join(sections))])
                assert wire.confirms() == [1]
            return
        with self._amqp_1_0() as connection:
            sender = connection.create_sender(f"/exchanges/{self.exchange}/key")
            delivery = sender.link.delivery("tag")
            sender.link.stream(b"".join(sections))
            sender.link.advance()
            connection.wait(lambda: delivery.settled)
            assert delivery.remote_state == proton.Delivery.ACCEPTED

    def read(self, reader, outcome=proton.Delivery.ACCEPTED):
        if reader == "stream":
            with StreamWire.opened(self.broker.stream_port()) as wire:
                wire.subscribe(self.queue)
                return Sections(wire.chunk().messages[0])
        spec = symbol("rabbitmq:stream-offset-spec")
        options = reactor.Filter({spec: proton.Described(spec, "first")}) if self.is_stream else None
        with self._amqp_1_0() as connection:
            inbox = Inbox()
            receiver = connection.create_receiver(f"/queues/{self.queue}", credit=1, handler=inbox, options=options)
            connection.wait(lambda: inbox.deliveries)
            [(delivery, encoded)] = inbox.deliveries
            delivery.update(outcome)
            delivery.settle()
            receiver.close()
        return Sections(encoded)

    def consume(self):
        deliveries, arguments = [], {"x-stream-offset": "first"} if self.is_stream else {}
        self.channel.basic_qos(prefetch_count=1)
        self.channel.basic_consume(self.queue, lambda _, *delivery: deliveries.append(delivery), arguments=arguments)
        pump(self.channel.connection, lambda: deliveries, "a delivery")
        [(method, properties, body)] = deliveries
        given = {name: value for name, value in vars(properties).items() if value is not None}
        headers, encoded = given.pop("headers", {}), given.pop("encoded")
        assert headers.pop("x-stream-offset", None) == (0 if self.is_stream else None)
        return Content(method.exchange, method.routing_key, given, headers, encoded, body)

    def _amqp_1_0(self):
        return contextlib.closing(utils.BlockingConnection(self.broker.url().rsplit("/", 1)[0], PATIENCE_SECONDS))


@pytest.fixture
def new_route(stream_broker, monkeypatch):
    def decode(properties, encoded, offset=0, original=BasicProperties.decode):
        properties.encoded = bytes(encoded[offset:])
        return original(properties, encoded, offset)

    def make(queue_type, **features):
        routes.append(Route(stream_broker, confirming(connection), queue_type, **features))
        return routes[-1]

    monkeypatch.setattr(BasicProperties, "decode", decode)
    routes = []
    with connected(stream_broker.url()) as connection:
        yield make
        for route in routes:
            route.channel.queue_delete(route.queue)


@pytest.fixture
def route(new_route, queue_type):
    return new_route(queue_type)


@pytest.fixture
def leveret(stream_broker):
    if not isinstance(stream_broker, Node):
        pytest.skip("RabbitMQ cannot convert this")


WAYS = [*(("1.0", queue_type) for queue_type in QUEUE_TYPES), ("stream", "stream")]
every_queue_type = pytest.mark.parametrize("queue_type", QUEUE_TYPES)
every_writer = pytest.mark.parametrize(("writer", "queue_type"), WAYS)
every_reader = pytest.mark.parametrize(("reader", "queue_type"), WAYS)
every_pair = pytest.mark.parametrize(
    ("writer", "reader", "queue_type"),
    [*(("1.0", *way) for way in WAYS), ("stream", "1.0", "stream"), ("stream", "stream", "stream")],
)

BASIC_PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "identity",
    "delivery_mode": 2,
    "priority": 7,
    "correlation_id": "request",
    "reply_to": "replies/é 1",
    "expiration": str(TTL_MS),
    "message_id": "id",
    "timestamp": SECONDS,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
}
ALL_PROPERTIES = [
    *("id", b"guest", "/queues/to", "subject", "/queues/replies%2F%C3%A9%201", "request"),
    *(symbol("text/plain"), symbol("identity"), timestamp(4_000_000_000_000), timestamp(SECONDS * 1000 + 999)),
    *("shop", uint(3), "reply group"),
]
# Values that cross in both directions with no loss: as AMQP 1.0 has each, and its letter and bytes in AMQP 0-9-1.
SIMPLE = {
    "null": (None, "V", b""),
    "bool": (True, "t", b"\x01"),
    "byte": (proton.byte(-2), "b", b"\xfe"),
    "ubyte": (ubyte(254), "B", b"\xfe"),
    "short": (proton.short(-2), "s", b"\xff\xfe"),
    "ushort": (proton.ushort(65534), "u", b"\xff\xfe"),
    "int": (proton.int32(-2), "I", struct.pack(">i", -2)),
    "uint": (uint(2**32 - 2), "i", struct.pack(">i", -2)),
    "long": (-(2**40), "l", struct.pack(">q", -(2**40))),
    "float": (proton.float32(1.5), "f", struct.pack(">f", 1.5)),
    "double": (-2.25, "d", struct.pack(">d", -2.25)),
    "timestamp": (timestamp(SECONDS * 1000), "T", struct.pack(">Q", SECONDS)),
    "string": ("é", "S", sized("é".encode())),
    "not-text": (b"\xff\xfe", "S", sized(b"\xff\xfe")),
}
LIST = ([True, "a"], "A", sized(b"t\x01S" + sized(b"a")))
MAP = ({symbol("inner"): "a"}, "F", sized(field("inner", "S", sized(b"a"))))
BODIES = {
    "data": BODY,
    "large data": section(DATA, bytes(range(256)) * 1024),
    "several data": section(DATA, b"bo") + section(DATA, b"") + section(DATA, b"dy"),
    "value": section(VALUE, {"a": [1, None]}),
    "sequence": section(SEQUENCE, [1, "a"]) + section(SEQUENCE, []),
}


def values_of(table):
    return {name: value for name, (value, _, _) in table.items()}


def fields_of(table):
    return [field(name, letter, encoded) for name, (_, letter, encoded) in table.items()]


def x_values(route):
    """RabbitMQ fails on an annotation that is null when it has to encode it again."""
    table = SIMPLE | {"list": LIST, "map": MAP}
    return {f"x-{name}": row for name, row in table.items() if name != "null" or route.is_leveret}


def symbolic(values):
    return {symbol(name): value for name, value in values.items()}


def assert_headers(content, table):
    assert content.headers.keys() == table.keys()
    assert [it for it in fields_of(table) if it not in content.encoded_properties] == []


class TestWithinAmqp091:
    @every_queue_type
    def test_properties_and_body_are_unchanged(self, route):
        route.publish(BasicProperties(**BASIC_PROPERTIES), bytes(range(256)))
        content = route.consume()
        assert (content.exchange, content.routing_key) == (route.exchange, "key")
        assert (content.properties, content.headers, content.body) == (BASIC_PROPERTIES, {}, bytes(range(256)))

    @every_queue_type
    def test_headers_keep_their_types(self, route):
        table = SIMPLE | x_values(route)
        route.publish(Headers(*fields_of(table)))
        assert_headers(route.consume(), table)

    @every_queue_type
    def test_what_amqp_1_0_has_no_place_for_is_kept(self, route):
        if route.is_stream and not route.is_leveret:
            pytest.skip("RabbitMQ converts all that a stream stores to AMQP 1.0")
        headers = {"list": [1], "map": {"a": 1}, "bytes": b"a", "decimal": decimal.Decimal("1.5")}
        route.publish(BasicProperties(headers=headers, cluster_id="cluster"))
        content = route.consume()
        assert (content.headers, content.properties) == (headers, {"cluster_id": "cluster"})


class TestWithinAmqp10AndStreams:
    @every_pair
    @pytest.mark.parametrize("body", BODIES)
    def test_the_bare_message_and_its_footer_are_unchanged(self, route, writer, reader, body):
        values = values_of(SIMPLE) | {"uuid": UUID, "char": proton.char("é"), "decimal": proton.decimal64(7)}
        bare = section(PROPERTIES, ALL_PROPERTIES) + section(APPLICATION, values) + BODIES[body]
        bare += section(FOOTER, {symbol("x-digest"): b"1"})
        route.write(writer, DURABLE, bare)
        assert route.read(reader).bare == bare

    @every_pair
    def test_an_encoding_that_is_not_the_shortest_is_unchanged(self, route, writer, reader):
        bare = (
            b"\x00\x53\x73\xd0" + sized(listed([b"\xb1" + sized(b"id"), b"\x40"])) + b"\x00\x53\x75\xb0" + sized(b"a")
        )
        route.write(writer, bare)
        assert route.read(reader).bare == bare

    @every_pair
    def test_annotations_are_kept_beside_those_of_the_broker(self, route, writer, reader):
        own = symbolic(values_of(x_values(route)) | {"x-uuid": UUID})
        route.write(writer, section(ANNOTATIONS, own), BODY)
        assert typed(route.read(reader).annotations) == typed(own | route.remarks(writer, reader))

    @every_reader
    def test_the_header_is_kept_but_for_what_it_says_of_deliveries(self, route, reader):
        route.write("1.0", section(HEADER, [True, ubyte(7), uint(TTL_MS), False, uint(9)]), BODY)
        assert typed(route.read(reader).header) == typed([True, ubyte(7), uint(TTL_MS), True, uint(0)])

    @every_writer
    def test_a_message_with_no_header_is_not_durable(self, route, writer):
        route.write(writer, BODY)
        assert route.read("1.0").header == [False, None, None, True, 0]

    @every_reader
    def test_delivery_annotations_go_no_further(self, route, reader):
        route.write("1.0", section(DELIVERY_ANNOTATIONS, {symbol("x-hop"): 1}), BODY)
        assert list(route.read(reader).values) == [HEADER, ANNOTATIONS, DATA]

    @every_reader
    def test_the_true_route_replaces_one_that_the_publisher_claims(self, route, reader):
        route.write("1.0", annotations({"x-exchange": "other", "x-routing-key": "other"}), BODY)
        assert route.read(reader).annotations == route.remarks("1.0", reader)

    @pytest.mark.parametrize("filter_value", [None, "red"])
    def test_the_stream_protocol_gets_back_every_byte_that_it_sent(self, new_route, filter_value):
        route = new_route("stream")
        sent = section(HEADER, [False]) + section(DELIVERY_ANNOTATIONS, {}) + annotations({"x-a": 1}) + BODY
        route.write("stream", sent, filter_value=filter_value)
        assert route.read("stream").encoded == sent

    @pytest.mark.parametrize("filter_value", [None, "red"])
    def test_a_message_of_the_stream_protocol_came_by_the_name_of_its_stream(self, new_route, filter_value):
        route = new_route("stream")
        route.write("stream", BODY, filter_value=filter_value)
        content = route.consume()
        assert (content.exchange, content.routing_key, content.properties, content.headers) == ("", route.queue, {}, {})
        assert route.read("1.0").annotations == route.remarks("stream", "1.0")

    def test_a_message_of_the_stream_protocol_may_name_its_own_route(self, new_route):
        route, named = new_route("stream"), {"x-exchange": "orders", "x-routing-key": "new"}
        route.write("stream", annotations(named), BODY)
        content = route.consume()
        assert (content.exchange, content.routing_key, content.headers) == ("orders", "new", {})
        assert route.read("1.0").annotations == named | {"x-stream-offset": 0}


class TestFromAmqp091:
    @every_reader
    def test_every_property(self, route, reader):
        route.publish(BasicProperties(**BASIC_PROPERTIES, cluster_id="lost"))
        message = route.read(reader)
        assert typed(message.header) == typed([True, ubyte(7), uint(TTL_MS), True, uint(0)])
        expected = ["id", b"guest", None, None, *ALL_PROPERTIES[4:8], None, timestamp(SECONDS * 1000), "shop"]
        assert typed(message.properties) == typed([*expected, None, None])
        assert typed(message.annotations) == typed({symbol("x-basic-type"): "order"} | route.remarks("0-9-1", reader))
        assert list(message.values) == [HEADER, ANNOTATIONS, PROPERTIES, DATA]

    @every_reader
    @pytest.mark.parametrize("body", [b"", b"body", bytes(range(256)) * 1024], ids=len)
    def test_a_body_is_one_data_section(self, route, reader, body):
        route.publish(BasicProperties(), body)
        message = route.read(reader)
        assert (message.header, message.bare) == ([False, None, None, True, 0], section(DATA, body))

    @every_reader
    @pytest.mark.parametrize("body", ["value", "sequence"])
    def test_a_body_of_type_amqp_1_0_is_its_sections(self, route, reader, body):
        route.publish(BasicProperties(type="amqp-1.0"), BODIES[body])
        assert Sections(route.read(reader).bare).values == Sections(BODIES[body]).values

    @every_reader
    def test_identifiers_that_are_urns_become_uuids(self, route, reader):
        route.publish(BasicProperties(message_id=UUID.urn, correlation_id=UUID.urn))
        properties = route.read(reader).properties
        assert (properties[MESSAGE_ID], properties[CORRELATION_ID]) == (UUID, UUID)

    @every_reader
    def test_simple_headers_become_application_properties(self, route, reader):
        table = SIMPLE | {
            "bytes": (b"a", "x", sized(b"a")),
            "with a null": (b"a\0", "S", sized(b"a\0")),
            "longest text": ("a" * 4096, "S", sized(b"a" * 4096)),
            "longer": (b"a" * 4097, "S", sized(b"a" * 4097)),
        }
        route.publish(Headers(*fields_of(table | {"list": LIST, "map": MAP})))
        assert typed(route.read(reader).values[APPLICATION]) == typed(values_of(table))

    @every_reader
    def test_x_headers_and_cc_become_annotations(self, route, reader):
        table, keys = x_values(route), sized(b"S" + sized(b"copy"))
        route.publish(Headers(*fields_of(table), field("CC", "A", keys), field("BCC", "A", keys)))
        message, expected = route.read(reader), symbolic(values_of(table) | {"x-cc": ["copy"]})
        assert typed(message.annotations) == typed(expected | route.remarks("0-9-1", reader))
        assert message.bare == BODY

    @pytest.mark.usefixtures("leveret")
    @every_reader
    def test_a_decimal_becomes_a_double(self, route, reader):
        route.publish(BasicProperties(headers={"price": decimal.Decimal("1.5")}))
        assert typed(route.read(reader).values[APPLICATION]) == typed({"price": 1.5})


class TestToAmqp091:
    @every_writer
    def test_every_property(self, route, writer):
        header = section(HEADER, [True, ubyte(7), uint(TTL_MS)])
        route.write(writer, header, annotations({"x-basic-type": "order"}), section(PROPERTIES, ALL_PROPERTIES), BODY)
        content = route.consume()
        assert (content.exchange, content.routing_key) == route.origin(writer)
        assert (content.properties, content.headers, content.body) == (BASIC_PROPERTIES, {}, b"body")

    @every_writer
    def test_a_message_that_is_not_durable_is_transient(self, route, writer):
        route.write(writer, section(HEADER, [False]), BODY)
        assert route.consume().properties in ({}, {"delivery_mode": 1})

    @every_writer
    @pytest.mark.parametrize(
        ("identifier", "as_property", "as_header"),
        [
            (UUID, UUID.urn, None),
            (ulong(2**63), str(2**63), None),
            (b"\xff", None, b"\xff"),
            ("a" * 256, None, "a" * 256),
        ],
        ids=["uuid", "ulong", "binary", "long string"],
    )
    def test_identifiers(self, route, writer, identifier, as_property, as_header):
        route.write(writer, section(PROPERTIES, [identifier, None, None, None, None, identifier]), BODY)
        content = route.consume()
        assert [content.properties.get(name) for name in ("message_id", "correlation_id")] == [as_property] * 2
        assert [content.headers.get(name) for name in ("x-message-id", "x-correlation-id")] == [as_header] * 2

    @every_writer
    def test_a_foreign_address_is_kept_and_a_long_group_is_not(self, route, writer):
        route.write(
            writer, DURABLE, section(PROPERTIES, [*[None] * 4, "/exchanges/a%20b", *[None] * 5, "g" * 256]), BODY
        )
        assert route.consume().properties == {"delivery_mode": 2, "reply_to": "/exchanges/a%20b"}

    @every_writer
    def test_application_properties_become_headers(self, route, writer):
        table = SIMPLE | {
            "ulong": (ulong(7), "l", struct.pack(">Q", 7)),
            "symbol": (symbol("a"), "S", sized(b"a")),
            "milliseconds": (timestamp(SECONDS * 1000 + 999), "T", struct.pack(">Q", SECONDS)),
        }
        lost = {"n" * 256: 1, "decimal": proton.decimal64(7)}
        route.write(writer, section(APPLICATION, values_of(table) | lost), BODY)
        assert_headers(route.consume(), table)

    @every_writer
    def test_x_annotations_become_headers(self, route, writer):
        array = (proton.Array(proton.UNDESCRIBED, proton.Data.STRING, "a"), "A", sized(b"S" + sized(b"a")))
        table = x_values(route) | {"x-array": array}
        lost = {"x-basic-other": 1, "x-death": ["forged"]}
        route.write(writer, annotations(values_of(table) | lost), BODY)
        assert_headers(route.consume(), table)

    @every_writer
    def test_annotations_with_other_names_as_headers(self, route, writer):
        route.write(writer, annotations({"x-cc": ["copy"], "x-opt-rabbitmq-received-time": timestamp(1234)}), BODY)
        assert route.consume().headers == {"CC": ["copy"], "timestamp_in_ms": 1234}

    @every_writer
    def test_an_annotation_wins_over_an_application_property(self, route, writer):
        route.write(writer, annotations({"x-a": "annotation"}), section(APPLICATION, {"x-a": "property"}), BODY)
        assert route.consume().headers == {"x-a": "annotation"}

    @every_writer
    def test_data_sections_are_joined_and_lose_their_footer(self, route, writer):
        route.write(writer, DURABLE, BODIES["several data"], section(FOOTER, {symbol("x-digest"): b"1"}))
        content = route.consume()
        assert (content.properties, content.headers, content.body) == ({"delivery_mode": 2}, {}, b"body")

    @every_writer
    @pytest.mark.parametrize("body", ["value", "sequence"])
    def test_other_bodies_stay_encoded_with_their_footer(self, route, writer, body):
        encoded = BODIES[body] + section(FOOTER, {symbol("x-digest"): b"1"})
        route.write(writer, DURABLE, annotations({"x-basic-type": "order"}), encoded)
        content = route.consume()
        assert (content.properties, content.body) == ({"delivery_mode": 2, "type": "amqp-1.0"}, encoded)

    @pytest.mark.usefixtures("leveret")
    @every_writer
    def test_a_uuid_becomes_a_urn_and_what_has_no_counterpart_is_left_out(self, route, writer):
        values = {"uuid": UUID, "char": proton.char("a"), "described": proton.Described(symbol("a"), 1)}
        route.write(writer, annotations({"plain": 1}), section(APPLICATION, values), BODY)
        assert route.consume().headers == {"uuid": UUID.urn}


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
class TestDeadLetters:
    BARE = section(PROPERTIES, ["id"]) + section(APPLICATION, {"a": "b"}) + BODY

    @pytest.fixture
    def grave(self, new_route):
        return new_route("classic")

    @pytest.fixture
    def route(self, new_route, queue_type, grave):
        return new_route(queue_type, **dead_letters_to(grave.queue))

    def summaries(self, route, reason):
        death = {"queue": route.queue, "reason": reason, "exchange": route.exchange}
        return {f"x-{which}-death-{name}": value for which in ("first", "last") for name, value in death.items()}

    @pytest.mark.parametrize("writer", ["0-9-1", "1.0"])
    @pytest.mark.parametrize("reason", ["rejected", "expired"])
    def test_amqp_1_0_reads_the_history_in_annotations(self, route, grave, writer, reason):
        ttl_ms, began_ms = TTL_MS if reason == "rejected" else 1, now_ms()
        if writer == "1.0":
            route.write(writer, section(HEADER, [True, None, uint(ttl_ms)]), self.BARE)
        else:
            route.publish(BasicProperties(delivery_mode=2, expiration=str(ttl_ms), message_id="id", headers={"a": "b"}))
        if reason == "rejected":
            route.read("1.0", proton.Delivery.REJECTED)
        letter = grave.read("1.0")

        [death] = letter.annotations.pop("x-opt-deaths").elements
        for name in ("first-time", "last-time"):
            moment = death.pop(name)
            assert isinstance(moment, timestamp)
            assert began_ms - 1000 <= moment <= now_ms()
        expected = {"queue": route.queue, "reason": symbol(reason), "count": ulong(1), "exchange": route.exchange}
        keys = proton.Array(proton.UNDESCRIBED, proton.Data.STRING, "key")
        assert typed(death) == typed(symbolic(expected | {"routing-keys": keys, "ttl": uint(ttl_ms)}))
        assert letter.annotations == self.summaries(route, reason) | {"x-exchange": "", "x-routing-key": grave.queue}
        keeps_ttl = writer == "0-9-1" and not route.is_leveret  # though it no longer acts on it
        assert letter.header[:4] == [True, None, ttl_ms if keeps_ttl else None, False]
        assert (letter.properties[MESSAGE_ID], letter.values[APPLICATION]) == ("id", {"a": "b"})
        assert writer == "0-9-1" or letter.bare == self.BARE

    def assert_history_in_headers(self, content, route):
        [death] = content.headers.pop("x-death")
        assert isinstance(death.pop("time"), datetime.datetime)
        where = {"queue": route.queue, "exchange": route.exchange, "routing-keys": ["key"]}
        assert death == where | {"reason": "rejected", "count": 1, "original-expiration": str(TTL_MS)}
        assert content.headers == self.summaries(route, "rejected") | {"a": "b"}
        assert (content.properties, content.body) == ({"delivery_mode": 2, "message_id": "id"}, b"body")

    def test_amqp_0_9_1_reads_the_history_in_headers(self, route, grave):
        route.write("1.0", section(HEADER, [True, None, uint(TTL_MS)]), self.BARE)
        route.read("1.0", proton.Delivery.REJECTED)
        self.assert_history_in_headers(grave.consume(), route)

    def test_a_letter_that_is_published_again_keeps_its_history(self, route, grave):
        route.write("1.0", section(HEADER, [True, None, uint(TTL_MS)]), self.BARE)
        route.read("1.0", proton.Delivery.REJECTED)
        grave.write("1.0", grave.read("1.0").encoded)
        self.assert_history_in_headers(grave.consume(), route)
