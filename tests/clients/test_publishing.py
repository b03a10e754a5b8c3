"""Confirms, mandatory messages and returns."""

import pytest
from pika.exceptions import UnroutableError
from pika.spec import Basic, Channel, Confirm

from harness.client import QUEUE_TYPES, assert_reply, bodies, closes_channel, drain, get, numbered, publish
from harness.wire import Wire, publish_frames

TRANSIENT = b"\0\0"


def test_confirms_cover_each_publish_once_when_fast_and_slow_routes_interleave(url, new_queue):
    keys = [*map(new_queue, QUEUE_TYPES), "nowhere"] * 100
    with Wire.opened(url, confirms=True) as wire:
        for key in keys:
            wire.send(publish_frames(key, b"persistent"), publish_frames(key, b"transient", TRANSIENT))
        wire.await_confirms(2 * len(keys))
        wire.call(Basic.Qos(), Basic.QosOk)  # no stray confirm comes first


def test_publishes_before_confirm_select_are_neither_counted_nor_confirmed(wire, queue):
    wire.send(publish_frames(queue, b"unconfirmed"), Confirm.Select(), publish_frames(queue, b"confirmed"))
    wire.expect(Confirm.SelectOk)
    assert wire.expect(Basic.Ack).delivery_tag == 1
    wire.call(Basic.Qos(), Basic.QosOk)


def test_a_confirm_for_a_closed_channel_does_not_reach_its_successor(wire, queue):
    wire.call(Confirm.Select(), Confirm.SelectOk)
    wire.send(*[publish_frames(queue, b"old")] * 50, Channel.Close(200, "", 0, 0))
    while not isinstance(wire.next_method(), Channel.CloseOk):
        pass
    wire.call(Channel.Open(), Channel.OpenOk)
    wire.call(Confirm.Select(), Confirm.SelectOk)
    wire.send(publish_frames(queue, b"new"))
    wire.await_confirms(1)
    wire.call(Basic.Qos(), Basic.QosOk)


def test_a_return_carries_the_whole_message_and_precedes_its_confirm(url, new_exchange):
    exchange, body = new_exchange(), bytes(range(256)) * 1024
    with Wire.opened(url, confirms=True) as wire:
        wire.send(publish_frames("lost", body, TRANSIENT, exchange=exchange, mandatory=True))
        returned, content = wire.expect(Basic.Return), wire.content()
        wire.await_confirms(1)
    assert (returned.reply_code, returned.reply_text) == (312, "NO_ROUTE")
    assert (returned.exchange, returned.routing_key) == (exchange, "lost")
    assert (content.properties, content.body) == (TRANSIENT, body)


def test_returns_need_no_confirm_mode_and_keep_their_order(wire, name):
    absent = name()
    wire.send(*(publish_frames(absent, body.encode(), mandatory=body in "13") for body in numbered(4)))
    for body in (b"1", b"3"):
        wire.expect(Basic.Return)
        assert wire.content().body == body


def test_reaching_only_another_exchange_is_not_being_routed(channel, new_exchange):
    front, back = new_exchange("fanout"), new_exchange("fanout")
    channel.exchange_bind(back, front)
    with pytest.raises(UnroutableError):
        channel.basic_publish(front, "", b"lost", mandatory=True)


def test_a_deleted_queue_stops_being_a_route_at_once(connection, channel, queue):
    channel.basic_publish("", queue, b"routed", mandatory=True)
    connection.channel().queue_delete(queue)
    with pytest.raises(UnroutableError):
        channel.basic_publish("", queue, b"lost", mandatory=True)


def test_a_failed_publish_keeps_those_before_it_and_drops_those_after(wire, channel, queue, name):
    absent = name()
    wire.send(
        publish_frames(queue, b"before"), publish_frames(queue, b"", exchange=absent), publish_frames(queue, b"after")
    )
    close = wire.expect(Channel.Close)
    assert_reply(close, 404, f"NOT_FOUND - no exchange '{absent}' in vhost '/'")
    assert (close.class_id, close.method_id) == (60, 40)
    wire.send(Channel.CloseOk())
    wire.call(Channel.Open(), Channel.OpenOk)
    # On the same connection, since there is no order between two.
    wire.call(Confirm.Select(), Confirm.SelectOk)
    wire.send(publish_frames(queue, b"last"))
    wire.await_confirms(1)
    assert bodies(drain(channel, queue)) == ["before", "last"]


def test_user_id_must_be_the_logged_in_user(channel, new_queue):
    queue = new_queue()
    publish(channel, queue, ["honest"], user_id="guest")
    assert get(channel, queue).properties.user_id == "guest"
    with closes_channel(406, "user_id property set to 'admin' but authenticated user was 'guest'"):
        publish(channel, queue, ["forged"], user_id="admin")
