"""Arguments that change nothing are accepted. Bad values, and features that Leveret lacks, are refused by name."""

import pytest

from harness.client import QUEUE_TYPES, Consumer, bodies, closes_channel, drain, exists, publish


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


def each(queue_types, argument, *values, marks=()):
    return [pytest.param(kind, argument, value, marks=marks) for kind in queue_types.split() for value in values]


@pytest.mark.parametrize(
    ("queue_type", "argument", "value"),
    [
        *each("classic quorum", "x-message-ttl", -1, 1.5, True, 2**62),
        *each("classic quorum", "x-expires", 0, "soon", 2**62),
        *each("classic quorum", "x-max-length", -(2**40), [1]),
        *each("classic quorum stream", "x-max-length-bytes", -1, "1MB"),
        *each("classic quorum", "x-overflow", "Reject-Publish", 1),
        *each("classic quorum", "x-dead-letter-exchange", 1, None),
        *each("classic quorum", "x-dead-letter-routing-key", "without an exchange"),
        *each("classic quorum", "x-single-active-consumer", 1),
        *each("classic", "x-max-priority", 1000, 2.5),
        *each("quorum", "x-dead-letter-strategy", "", True),
        *each("stream", "x-max-age", "7", "7d", 7),
        *each("stream", "x-stream-filter-size-bytes", 15, 256),
        # Each belongs to another type of queue.
        *each("classic stream", "x-delivery-limit", 3),
        *each("classic", "x-dead-letter-strategy", "at-least-once"),
        *each("classic quorum", "x-max-age", "7D"),
        *each("quorum", "x-max-priority", 5),
        *each("stream", "x-message-ttl", 1000),
        *each("stream", "x-max-length", 10),
        # RabbitMQ 4.2.5 overlooks these, or crashes on them.
        *each("quorum", "x-delivery-limit", "3", 1.5, marks=pytest.mark.leveret_only),
        *each("stream", "x-max-age", "D", "-1D", marks=pytest.mark.leveret_only),
        *each("classic quorum", "x-consumer-timeout", -1, "long", marks=pytest.mark.leveret_only),
        *each("quorum", "x-delayed-retry-type", "sometimes", 1, marks=pytest.mark.leveret_only),
        *each("quorum", "x-delayed-retry-min", -1, "1s", marks=pytest.mark.leveret_only),
        *each("quorum", "x-delayed-retry-max", -1, "1s", marks=pytest.mark.leveret_only),
        *each("classic", "x-delayed-retry-min", 1000, marks=pytest.mark.leveret_only),
        # Leveret lacks the feature.
        *each("quorum", "x-consumer-disconnected-timeout", 60_000, marks=pytest.mark.leveret_only),
        *each("quorum", "x-member-placement-tag", "zone", marks=pytest.mark.leveret_only),
    ],
)
def test_a_bad_queue_argument_is_refused_by_name(connection, channel, name, queue_type, argument, value):
    queue = name()
    with closes_channel(406, argument):
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type, argument: value})
    assert not exists(connection, queue=queue)


@pytest.mark.parametrize(
    ("queue_type", "argument", "value"),
    [
        *each("classic quorum", "x-priority", 1.5, "1"),
        *each("classic quorum", "x-consumer-timeout", -1, "long", marks=pytest.mark.leveret_only),
        *each("stream", "x-stream-offset", "5 minutes"),
        *each("stream", "x-stream-offset", 1.5, marks=pytest.mark.leveret_only),
        *each("stream", "x-stream-filter", 1, marks=pytest.mark.leveret_only),
        *each("stream", "x-stream-match-unfiltered", "yes", marks=pytest.mark.leveret_only),
    ],
)
def test_a_bad_consumer_argument_is_refused_by_name(channel, new_queue, queue_type, argument, value):
    queue = new_queue(queue_type)
    channel.basic_qos(prefetch_count=1)
    with closes_channel(406, argument):
        Consumer(channel, queue, arguments={argument: value})
