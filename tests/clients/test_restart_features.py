"""Timers, ranks, limits, counts and policies outlive a restart."""

import pytest

from harness.client import (
    HOUR_MS,
    bodies,
    dead_letters_to,
    declare,
    drain,
    eventually,
    get,
    is_routable,
    now_ms,
    offer,
    publish,
    ready_count,
    subscribe,
)
from harness.cluster import channel_on
from harness.control import ctl, listed

BOTH = ("classic", "quorum")
# Long enough for the node to go down first.
WAIT_MS = 700


@pytest.fixture
def node(new_node):
    node = new_node("shards = 2", "journal.max_size = 32MiB")
    node.start()
    return node


def await_sync(channel):
    """Nothing confirms a reject, but a later publish to the queue `quorum` is stored after it."""
    publish(channel, "quorum", ["marker"])


def test_time_passes_for_messages_while_the_node_is_down(node, restart):
    with channel_on(node) as channel:
        declare(channel, "target")
        for queue in BOTH:
            declare(channel, queue, queue, message_ttl=HOUR_MS, **dead_letters_to("target"))
            declare(channel, f"unused-{queue}", queue, expires=WAIT_MS)
        for queue in BOTH:
            publish(channel, queue, [queue], expiration=str(WAIT_MS))
            publish(channel, queue, ["lasting"])
    restart(down_seconds=WAIT_MS / 1000)
    with channel_on(node) as channel:
        for queue in BOTH:
            assert bodies(drain(channel, queue)) == ["lasting"]
        assert sorted(bodies(subscribe(channel.connection, "target").take(2))) == list(BOTH)
        eventually(lambda: not any(is_routable(channel, f"unused-{queue}") for queue in BOTH), "the queues to expire")


def test_priorities_still_rank_the_backlog(node, restart):
    with channel_on(node) as channel:
        for queue in (declare(channel, "classic", max_priority=9), declare(channel, "quorum", "quorum")):
            for body in ["1a", "7a", "3a", "9a", "1b"]:
                publish(channel, queue, [body], priority=int(body[0]))
    restart()
    with channel_on(node) as channel:
        publish(channel, "classic", ["7b"], priority=7)
        assert bodies(drain(channel, "classic")) == ["9a", "7a", "7b", "3a", "1a", "1b"]
        taken = bodies(drain(channel, "quorum"))
        assert taken[0] == "7a"
        assert sorted(taken, key=lambda body: body < "5") == ["7a", "9a", "1a", "3a", "1b"]


def test_limits_remember_what_is_there_and_what_was_dropped(node, restart):
    with channel_on(node) as channel:
        for kind in BOTH:
            publish(channel, declare(channel, f"ring-{kind}", kind, max_length=2), "abc")
            publish(channel, declare(channel, kind, kind, max_length_bytes=5, overflow="reject-publish"), ["four"])
            assert offer(channel, kind, ["refused"]) == []
    restart()
    with channel_on(node) as channel:
        for kind in BOTH:
            assert ready_count(channel, f"ring-{kind}") == 2
            publish(channel, f"ring-{kind}", "d")
            assert bodies(drain(channel, f"ring-{kind}")) == ["c", "d"]
            assert offer(channel, kind, "ab") == ["a"]
            assert bodies(drain(channel, kind)) == ["four", "a"]


def test_a_delivery_count_goes_on_from_where_it_was(node, restart):
    with channel_on(node) as channel:
        declare(channel, "quorum", "quorum", delivery_limit=2, **dead_letters_to(declare(channel, "target")))
        publish(channel, "quorum", ["poison"])
        for _ in range(2):
            channel.basic_reject(get(channel, "quorum").tag)
        await_sync(channel)
    restart()
    with channel_on(node) as channel:
        message = get(channel, "quorum")
        assert (message.body, message.headers["x-delivery-count"]) == ("poison", 2)
        channel.basic_reject(message.tag)
        assert subscribe(channel.connection, "target").take(1)[0].deaths == [("quorum", "delivery_limit", 1)]


def test_every_kind_of_delay_keeps_its_time(node, restart):
    with channel_on(node) as channel:
        channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
        channel.queue_bind(declare(channel, "target"), "later")
        declare(channel, "classic")
        declare(channel, "quorum", "quorum", delayed_retry_type="all", delayed_retry_min=WAIT_MS)
        publish(channel, "quorum", ["retried"])
        began = now_ms()
        channel.basic_reject(get(channel, "quorum").tag)
        for body, wait_ms in [("never", HOUR_MS), ("soon", WAIT_MS)]:
            publish(channel, "", [body], "later", headers={"x-delay": wait_ms})
            for queue in BOTH:
                publish(channel, queue, [body], headers={"x-opt-delivery-time": began + wait_ms})
    restart()
    with channel_on(node) as channel:
        expected = {"target": ["soon"], "classic": ["soon"], "quorum": ["retried", "soon"]}
        consumers = {queue: subscribe(channel.connection, queue) for queue in expected}
        for queue, consumer in consumers.items():
            messages = consumer.take(len(expected[queue]))
            assert sorted(bodies(messages)) == expected[queue]
            assert messages[0].received_ms >= began + WAIT_MS
            assert consumer.is_idle()
        assert ready_count(channel, "amq.delayed.later") == 1


def test_dead_letters_that_wait_for_their_target_are_kept(node, restart):
    with channel_on(node) as channel:
        publish(channel, declare(channel, "quorum", "quorum", **dead_letters_to("target", at_least_once=True)), "ab")
        for _ in range(2):
            channel.basic_reject(get(channel, "quorum").tag, requeue=False)
        await_sync(channel)
    restart()
    with channel_on(node) as channel:
        dead = subscribe(channel.connection, declare(channel, "target")).take(2)
        assert sorted((m.body, m.deaths) for m in dead) == [(body, [("quorum", "rejected", 1)]) for body in "ab"]
        assert bodies(drain(channel, "quorum")) == ["marker"]


def test_policies_and_the_default_queue_type_stay_in_force(node, restart):
    with channel_on(node) as channel:
        for queue in BOTH:
            declare(channel, queue, queue)
    ctl(node, "set_policy", "kept", ".", '{"max-length": 2}')
    ctl(node, "set_policy", "--priority", "1", "cleared", ".", '{"max-length": 3}')
    ctl(node, "clear_policy", "cleared")
    ctl(node, "set_operator_policy", "guard", "quorum", '{"max-length": 1}')
    ctl(node, "update_vhost_metadata", "/", "--default-queue-type", "quorum")
    restart()
    assert (list(listed(node)), list(listed(node, "list_operator_policies"))) == (["kept"], ["guard"])
    with channel_on(node) as channel:
        for queue, kept in [("classic", ["c", "d"]), ("quorum", ["d"])]:
            publish(channel, queue, "abcd")
            assert bodies(drain(channel, queue)) == kept
        channel.queue_declare("untyped", durable=True)
        declare(channel, "untyped", "quorum")
