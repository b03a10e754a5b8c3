"""The three spellings of a delay: a delivery time, retry with back-off, and the delayed-message exchange."""

import time
from datetime import UTC, datetime

import pytest

from harness import PATIENCE_SECONDS
from harness.client import (
    HOUR_MS,
    Consumer,
    await_ready_count,
    bodies,
    closes_channel,
    dead_letters_to,
    drain,
    eventually,
    exists,
    get,
    marked,
    now_ms,
    offer,
    publish,
    ready_count,
    subscribe,
)

pytestmark = pytest.mark.leveret_only

DELIVERY_TIME = "x-opt-delivery-time"


@pytest.fixture
def delayed(channel, new_exchange, target):
    """A delayed exchange that routes as a topic exchange, with `target` bound to `order.*`."""
    exchange = new_exchange("x-delayed-message", durable=True, arguments={"x-delayed-type": "topic"})
    channel.queue_bind(target, exchange, "order.*")
    return exchange


def test_messages_are_released_in_the_order_of_their_times_and_none_early(connection, queue):
    consumer, pipelined, began = subscribe(connection, queue), connection.channel(), now_ms()
    for body, wait_ms in [("never", HOUR_MS), ("d", 400), ("a", 300), ("b", 350), ("c", 350)]:
        publish(pipelined, queue, [body], headers={DELIVERY_TIME: began + wait_ms})
    messages = consumer.take(4)
    assert marked(messages) == list("abcd")
    assert all(message.received_ms >= message.headers[DELIVERY_TIME] for message in messages)


def test_a_delayed_message_holds_up_no_other_and_a_past_time_means_now(channel, queue):
    tomorrow, long_ago = datetime.fromtimestamp(time.time() + 86_400, UTC), datetime(2000, 1, 1, tzinfo=UTC)
    for body, due in zip("abcdef", [tomorrow, 0, 2**63 - 1, long_ago, now_ms() - 1000, -1], strict=True):
        publish(channel, queue, [body], headers={DELIVERY_TIME: due})
    assert ready_count(channel, queue) == 4
    assert bodies(drain(channel, queue)) == list("bdef")


def test_delayed_messages_fill_a_length_limit_until_they_are_purged(channel, new_queue, queue_type):
    queue = new_queue(queue_type, max_length=2, overflow="reject-publish")
    assert offer(channel, queue, "abc", headers={DELIVERY_TIME: now_ms() + HOUR_MS}) == ["a", "b"]
    assert offer(channel, queue, "d") == []
    channel.queue_purge(queue)
    assert offer(channel, queue, "efg") == ["e", "f"]


def test_a_ttl_counts_from_the_release(connection, channel, new_queue, queue_type, target):
    queue, watcher = new_queue(queue_type, message_ttl=100, **dead_letters_to(target)), subscribe(connection, target)
    due = now_ms() + 150
    publish(channel, queue, "a", headers={DELIVERY_TIME: due})
    assert watcher.take(1)[0].received_ms >= due + 100


def test_a_released_message_takes_its_priority(channel, new_queue):
    queue = new_queue(max_priority=9)
    publish(channel, queue, ["urgent"], priority=9, headers={DELIVERY_TIME: now_ms() + 100})
    publish(channel, queue, ["backlog"])
    await_ready_count(channel, queue, 2)
    assert bodies(drain(channel, queue)) == ["urgent", "backlog"]


@pytest.mark.parametrize("due", ["tomorrow", True, [1]], ids=str)
def test_a_delivery_time_must_be_a_number(channel, target, due):
    with closes_channel(406, DELIVERY_TIME):
        publish(channel, target, "a", headers={DELIVERY_TIME: due})


def test_each_retry_waits_longer(connection, channel, new_queue):
    queue = new_queue("quorum", delayed_retry_type="all", delayed_retry_min=50, delayed_retry_max=HOUR_MS)
    publish(channel, queue, "a")
    consumer = subscribe(connection, queue)
    [message] = consumer.take(1)
    for count in (1, 2, 3):
        rejected_ms = now_ms()
        consumer.channel.basic_reject(message.tag)
        [message] = consumer.take(1)
        assert (message.redelivered, message.headers["x-delivery-count"]) == (True, count)
        assert message.received_ms >= rejected_ms + 50 * count


@pytest.mark.parametrize("maximum", [{}, {"delayed_retry_max": 300}], ids=["the minimum", "its own"])
def test_the_wait_stops_growing_at_a_maximum(connection, channel, new_queue, maximum):
    """Failures come back at once here, so they run the count up to where an unbounded wait would outlast the test."""
    queue = new_queue("quorum", delayed_retry_type="returned", delayed_retry_min=250, delivery_limit=-1, **maximum)
    publish(channel, queue, "a")
    consumer = subscribe(connection, queue)
    for _ in range(int(PATIENCE_SECONDS / 0.25) + 10):
        consumer.channel.basic_reject(consumer.take(1)[0].tag)
    [message] = consumer.take(1)
    returned_ms = now_ms()
    consumer.channel.basic_nack(message.tag)
    assert consumer.take(1)[0].received_ms >= returned_ms + maximum.get("delayed_retry_max", 250)


@pytest.mark.parametrize(
    ("retry_type", "back_at_once"),
    [
        ("disabled", ["reject", "nack", "close"]),
        ("failed", ["nack"]),
        ("returned", ["reject", "close"]),
        ("all", []),
    ],
)
def test_the_retry_type_chooses_which_returns_wait(connection, channel, new_queue, retry_type, back_at_once):
    queue, holder = new_queue("quorum", delayed_retry_type=retry_type, delayed_retry_min=HOUR_MS), connection.channel()
    publish(channel, queue, ["reject", "nack", "close"])
    rejected, nacked, _ = (get(holder, queue) for _ in range(3))
    holder.basic_reject(rejected.tag)
    holder.basic_nack(nacked.tag)
    holder.close()
    consumer = subscribe(connection, queue)
    assert bodies(consumer.take(len(back_at_once))) == back_at_once
    assert consumer.is_idle()


def test_a_retried_message_comes_back_ahead_of_the_backlog(channel, new_queue):
    queue = new_queue("quorum", delayed_retry_type="all", delayed_retry_min=50)
    publish(channel, queue, "abc")
    channel.basic_reject(get(channel, queue).tag)
    await_ready_count(channel, queue, 3)
    assert marked(drain(channel, queue)) == ["a*", "b", "c"]


def test_with_retry_only_failures_count_towards_the_delivery_limit(connection, channel, new_queue, target):
    queue = new_queue(
        "quorum", delayed_retry_type="all", delayed_retry_min=5, delivery_limit=1, **dead_letters_to(target)
    )
    publish(channel, queue, "a")
    consumer, counts = subscribe(connection, queue), []
    for give_back in [consumer.channel.basic_nack] * 3 + [consumer.channel.basic_reject] * 2:
        [message] = consumer.take(1)
        counts.append(message.headers.get("x-delivery-count", 0))
        give_back(message.tag)
    assert counts == [0, 0, 0, 0, 1]
    assert subscribe(connection, target).take(1)[0].deaths == [(queue, "delivery_limit", 1)]


def test_a_retry_type_needs_a_minimum(new_queue):
    with closes_channel(406, "x-delayed-retry-min"):
        new_queue("quorum", delayed_retry_type="all")


@pytest.mark.parametrize("delay", [100, "100"], ids=repr)
def test_the_exchange_holds_a_message_and_then_routes_it_as_published(connection, channel, delayed, target, delay):
    consumer, began = subscribe(connection, target), now_ms()
    publish(channel, "refund.1", ["unrouted"], delayed, headers={"x-delay": delay})
    publish(channel, "order.1", ["routed"], delayed, headers={"x-delay": delay, "colour": "red"}, message_id="7")
    [message] = consumer.take(1)
    assert (message.body, message.exchange, message.routing_key) == ("routed", delayed, "order.1")
    assert (int(message.headers["x-delay"]), message.headers["colour"]) == (-100, "red")
    assert message.properties.message_id == "7"
    assert message.received_ms >= began + 100


def test_without_a_positive_delay_the_exchange_routes_at_once(channel, delayed, target):
    for body, headers in zip("abcd", [{"x-delay": HOUR_MS}, None, {"x-delay": 0}, {"x-delay": -5}], strict=True):
        publish(channel, "order.1", [body], delayed, headers=headers)
    assert bodies(drain(channel, target)) == list("bcd")


def test_the_bindings_count_as_they_are_when_a_message_is_due(connection, channel, delayed, target):
    publish(channel, "refund.1", "a", delayed, headers={"x-delay": 500})
    channel.queue_bind(target, delayed, "refund.*")
    assert bodies(subscribe(connection, target).take(1)) == ["a"]


def test_a_blind_copy_is_routed_when_due_and_stays_blind(connection, channel, delayed, target):
    publish(channel, "refund.1", "a", delayed, headers={"x-delay": 50, "BCC": ["order.1"]})
    [message] = subscribe(connection, target).take(1)
    assert (message.body, "BCC" in message.headers) == ("a", False)


def test_a_message_that_is_due_waits_for_room_in_its_queue(connection, channel, delayed, new_queue):
    queue = new_queue("classic", max_length=1, overflow="reject-publish")
    channel.queue_bind(queue, delayed, "refund.*")
    publish(channel, "refund.1", "abc", delayed, headers={"x-delay": 50})
    await_ready_count(channel, queue, 1)
    time.sleep(0.2)
    assert sorted(bodies(subscribe(connection, queue).take(3))) == list("abc")


def test_the_exchanges_hidden_queue_can_be_counted_and_purged_and_goes_with_it(connection, channel, delayed):
    hidden = f"amq.delayed.{delayed}"
    publish(channel, "order.1", "abc", delayed, headers={"x-delay": HOUR_MS})
    assert ready_count(channel, hidden) == 3
    channel.queue_purge(hidden)
    assert ready_count(channel, hidden) == 0
    channel.exchange_delete(delayed)
    eventually(lambda: not exists(connection, queue=hidden), "the hidden queue to go")


def test_the_hidden_queue_is_closed_to_other_uses(connection, delayed):
    hidden = f"amq.delayed.{delayed}"
    for use in (
        lambda channel: Consumer(channel, hidden),
        lambda channel: channel.basic_get(hidden),
        lambda channel: channel.queue_bind(hidden, "amq.direct"),
        lambda channel: channel.queue_delete(hidden),
    ):
        with closes_channel(403, hidden):
            use(connection.channel())


@pytest.mark.parametrize("routing", [None, 1, "sideways", "x-delayed-message"])
def test_the_exchange_needs_a_type_to_route_by(connection, channel, name, routing):
    exchange = name()
    with closes_channel(406, "x-delayed-type"):
        channel.exchange_declare(exchange, "x-delayed-message", arguments=routing and {"x-delayed-type": routing})
    assert not exists(connection, exchange=exchange)
