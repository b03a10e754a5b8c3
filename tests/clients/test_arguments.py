"""Arguments that change nothing are accepted. Features that Leveret lacks are refused, never ignored."""

import pytest

from harness.client import QUEUE_TYPES, Consumer, bodies, closes_channel, closes_connection, drain, exists, publish


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-queue-mode": "lazy"},
        {"x-queue-mode": "default"},
        {"x-queue-version": 1},
        {"x-queue-version": 2},
        {"x-queue-master-locator": "min-masters"},
    ],
    ids=str,
)
def test_obsolete_arguments_are_accepted_on_classic_queues(channel, name, arguments):
    queue = name()
    for _ in range(2):
        channel.queue_declare(queue, durable=True, arguments=arguments)
    publish(channel, queue, ["kept"])
    assert bodies(drain(channel, queue)) == ["kept"]


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_unknown_arguments_are_accepted_and_never_compared(channel, name, queue_type):
    queue = name()
    for team in ["billing", ["shipping"]]:
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type, "x-team": team})


def test_a_consumer_may_send_the_default_priority_and_unknown_arguments(channel, queue):
    consumer = Consumer(channel, queue, arguments={"x-priority": 0, "x-team": "billing"})
    publish(channel, queue, "a")
    assert bodies(consumer.take(1)) == ["a"]


@pytest.mark.parametrize("queue_type", ["", "Quorum", 1, None])
def test_a_queue_type_must_be_one_of_the_three_names(channel, name, queue_type):
    with closes_channel(406, "invalid arg 'x-queue-type'"):
        channel.queue_declare(name(), durable=True, arguments={"x-queue-type": queue_type})


def test_only_a_stream_takes_an_offset(channel, queue):
    with closes_channel(406, "invalid arg 'x-stream-offset'"):
        Consumer(channel, queue, arguments={"x-stream-offset": "first"})


@pytest.mark.leveret_only
@pytest.mark.parametrize(
    ("queue_type", "argument", "value"),
    [
        ("classic", "x-message-ttl", 60_000),
        ("classic", "x-expires", 60_000),
        ("classic", "x-max-length", 10),
        ("classic", "x-dead-letter-exchange", "amq.fanout"),
        ("classic", "x-max-priority", 5),
        ("classic", "x-single-active-consumer", True),
        ("quorum", "x-message-ttl", 60_000),
        ("quorum", "x-delivery-limit", 3),
        ("stream", "x-max-age", "7D"),
    ],
)
def test_a_queue_argument_without_its_feature_is_refused(connection, channel, name, queue_type, argument, value):
    queue = name()
    with closes_channel(406, argument):
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type, argument: value})
    assert not exists(connection, queue=queue)


@pytest.mark.leveret_only
def test_an_alternate_exchange_is_refused(connection, channel, name):
    exchange = name()
    with closes_channel(406, "alternate-exchange"):
        channel.exchange_declare(exchange, arguments={"alternate-exchange": "amq.fanout"})
    assert not exists(connection, exchange=exchange)


@pytest.mark.leveret_only
@pytest.mark.parametrize(
    ("queue_type", "argument", "value"),
    [("classic", "x-priority", 5), ("quorum", "x-priority", -1), ("stream", "x-stream-filter", "red")],
)
def test_a_consumer_argument_without_its_feature_is_refused(channel, new_queue, queue_type, argument, value):
    queue = new_queue(queue_type)
    channel.basic_qos(prefetch_count=1)
    with closes_channel(406, argument):
        Consumer(channel, queue, arguments={argument: value})


@pytest.mark.leveret_only
def test_transactions_are_not_implemented(connection):
    with closes_connection(540, "NOT_IMPLEMENTED"):
        connection.channel().tx_select()


@pytest.mark.leveret_only
@pytest.mark.parametrize(
    "properties", [{"expiration": "60000"}, {"headers": {"CC": ["copy"]}}, {"headers": {"BCC": ["copy"]}}], ids=str
)
def test_a_property_without_its_feature_is_not_implemented(channel, new_queue, properties):
    queue = new_queue()
    with closes_connection(540, "NOT_IMPLEMENTED"):
        publish(channel, queue, ["refused"], **properties)
