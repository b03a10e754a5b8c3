"""AMQP 1.0 as `rabbitmq-amqp-python-client` speaks it, with the management link. It needs Proton, so these are slow."""

import contextlib
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

from harness.api import Api
from harness.client import numbered, unique

client = pytest.importorskip("rabbitmq_amqp_python_client")
from rabbitmq_amqp_python_client.qpid.proton.utils import SendException  # noqa: E402

pytestmark = pytest.mark.slow

SPECIFICATIONS = {
    "classic": client.ClassicQueueSpecification,
    "quorum": client.QuorumQueueSpecification,
    "stream": client.StreamSpecification,
}
address_of = client.AddressHelper.queue_address


@contextlib.contextmanager
def dialled(broker):
    recovery = client.RecoveryConfiguration(active_recovery=False)
    with client.Environment(
        f"amqp://guest:guest@127.0.0.1:{urlsplit(broker.url()).port}/", recovery_configuration=recovery
    ) as it:
        connection = it.connection()
        connection.dial()
        yield connection


@pytest.fixture
def peer(stream_broker):
    with dialled(stream_broker) as connection:
        yield connection


@pytest.fixture
def management(peer):
    return peer.management()


class Enough(Exception):
    pass


class Collector(client.AMQPMessagingHandler):
    def __init__(self, count, settle=lambda context, event: context.accept(event)):
        super().__init__()
        self.messages, self.count, self.settle_with = [], count, settle

    def on_amqp_message(self, event):
        self.messages.append(event.message)
        self.settle_with(self.delivery_context, event)
        if len(self.messages) == self.count:
            raise Enough


def consume(peer, queue, collector, options=None):
    consumer = peer.consumer(address_of(queue), message_handler=collector, consumer_options=options)
    with pytest.raises(Enough):
        consumer.run()
    consumer.close()
    return [bytes(message.body).decode() for message in collector.messages]


def publish(peer, address, bodies, **fields):
    publisher = peer.publisher(address)
    with contextlib.closing(publisher):
        return {publisher.publish(client.Message(body=body.encode(), **fields)).remote_state for body in bodies}


@pytest.mark.parametrize("queue_type", SPECIFICATIONS)
def test_a_queue_is_declared_used_and_deleted(peer, management, queue_type):
    name = unique("a b/c")
    for _ in range(2):
        management.declare_queue(SPECIFICATIONS[queue_type](name=name, max_len_bytes=1 << 20))
    info = management.queue_info(name)
    assert (info.name, info.queue_type.value, info.is_durable) == (name, queue_type, True)
    assert info.arguments["x-max-length-bytes"] == 1 << 20
    assert publish(peer, address_of(name), numbered(30)) == {client.OutcomeState.ACCEPTED}
    options = client.StreamConsumerOptions(client.OffsetSpecification.first) if queue_type == "stream" else None
    assert consume(peer, name, Collector(30), options) == numbered(30)
    management.delete_queue(name)
    with pytest.raises(client.ValidationCodeException, match="404"):
        management.queue_info(name)


def test_an_inequivalent_declaration_is_a_conflict(management):
    name = unique("q")
    management.declare_queue(client.QuorumQueueSpecification(name=name, message_ttl=timedelta(seconds=1)))
    with pytest.raises(client.ValidationCodeException, match=r"ErrPreconditionFailed|409"):
        management.declare_queue(client.QuorumQueueSpecification(name=name, message_ttl=timedelta(seconds=2)))


def test_exchanges_are_bound_unbound_and_deleted(stream_broker, peer, management):
    queue, outer, inner = unique("q"), unique("outer"), unique("inner")
    management.declare_queue(client.ClassicQueueSpecification(name=queue))
    management.declare_exchange(client.ExchangeSpecification(outer, exchange_type=client.ExchangeType.topic))
    management.declare_exchange(client.ExchangeSpecification(inner, exchange_type=client.ExchangeType.fanout))
    between = client.ExchangeToExchangeBindingSpecification(outer, inner, "a.#")
    last = client.ExchangeToQueueBindingSpecification(inner, queue, "any key")
    address = client.AddressHelper.exchange_address(outer, "a.b")
    # The client's own path for the first takes its destination for a queue.
    for binding in (f"/bindings/src={outer};dste={inner};key=a.%23;args=", last):
        management.bind(between)
        management.bind(last)
        assert publish(peer, address, "ab") == {client.OutcomeState.ACCEPTED}
        assert management.purge_queue(queue) == 2
        management.unbind(binding)
        with pytest.raises(SendException) as refusal:
            publish(peer, address, "c")
        assert refusal.value.state == client.OutcomeState.RELEASED
    management.delete_exchange(outer)
    assert Api(stream_broker.http_url()).request("GET", f"exchanges/%2F/{outer}").status == 404


def test_a_message_is_requeued_and_then_discarded_with_annotations(peer, management):
    queue, dead = unique("q"), unique("dead")
    management.declare_queue(client.QuorumQueueSpecification(name=dead))
    exchange = management.declare_exchange(client.ExchangeSpecification(unique("dlx")))
    management.bind(client.ExchangeToQueueBindingSpecification(exchange.name, dead, queue))
    management.declare_queue(client.QuorumQueueSpecification(name=queue, dead_letter_exchange=exchange.name))
    publish(peer, address_of(queue), "a")

    def settle(context, event):
        if "x-opt-seen" in event.message.annotations:
            context.discard_with_annotations(event, {client.symbol("x-opt-why"): "twice"})
        else:
            context.requeue_with_annotations(event, {client.symbol("x-opt-seen"): "once"})

    assert consume(peer, queue, Collector(2, settle)) == ["a", "a"]
    consume(peer, dead, collector := Collector(1))
    assert collector.messages[0].annotations["x-opt-why"] == "twice"


@pytest.mark.parametrize(
    "wanted",
    [
        {"sql": "colour = 'red' AND p.subject LIKE 're%'"},
        {"application_properties": {"colour": "red"}},
        {"message_properties": client.MessageProperties(subject="red")},
        {"values": ["red"]},
    ],
)
def test_a_stream_is_filtered(peer, management, wanted):
    name = management.declare_queue(client.StreamSpecification(name=unique("stream"))).name
    for colour in ("blue", "red", "green", "red"):
        fields = {"subject": colour, "application_properties": {"colour": colour}}
        publish(
            peer, address_of(name), [colour], annotations={client.symbol("x-stream-filter-value"): colour}, **fields
        )
    options = client.StreamConsumerOptions(client.OffsetSpecification.first, client.StreamFilterOptions(**wanted))
    assert consume(peer, name, Collector(2), options) == ["red", "red"]


def test_a_direct_reply_arrives(stream_broker, peer):
    options = client.ConsumerOptions(client.ConsumerSettleStrategy.DirectReplyTo)
    collector = Collector(1, lambda context, event: None)
    consumer = peer.consumer(message_handler=collector, consumer_options=options)
    peer.management()  # a round trip, after which the consumer's credit has arrived
    with dialled(stream_broker) as responder:
        reply = client.AddressHelper.message_to_address_helper(client.Message(body=b"reply"), consumer.address)
        assert responder.publisher().publish(reply).remote_state == client.OutcomeState.ACCEPTED
    with pytest.raises(Enough):
        consumer.run()
    assert bytes(collector.messages[0].body) == b"reply"
