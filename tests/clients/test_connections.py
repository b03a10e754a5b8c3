"""Logging in, tuning, heartbeats and channels."""

import pytest
from pika.spec import Basic, Channel, Connection

from harness.client import assert_reply, closes_channel, confirming, get, marked, publish, pump, ready_count
from harness.wire import HEARTBEAT, Wire, field, raw_frame, sized

AMQPLAIN_GUEST = field("PASSWORD", b"S" + sized(b"guest")) + field("LOGIN", b"S" + sized(b"guest"))


def test_the_greeting_has_what_clients_switch_on(url):
    with Wire(url) as wire:
        start = wire.greet()
    assert set(start.mechanisms.split()) == {b"PLAIN", b"AMQPLAIN", b"ANONYMOUS"}
    assert start.server_properties["product"] == "RabbitMQ"
    capabilities = {name for name, offered in start.server_properties["capabilities"].items() if offered}
    assert capabilities >= {
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    }


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [("PLAIN", b"\0guest\0guest"), ("AMQPLAIN", AMQPLAIN_GUEST), ("ANONYMOUS", b""), ("ANONYMOUS", b"a trace")],
    ids=["plain", "amqplain", "anonymous", "anonymous with a trace"],
)
def test_each_mechanism_logs_in(url, mechanism, response):
    with Wire(url) as wire:
        wire.greet()
        wire.log_in(mechanism, response)
        wire.tune_and_open()
        wire.call(Channel.Open(), Channel.OpenOk)


@pytest.mark.parametrize("password", ["", "Guest", "guest "])
def test_a_nearly_right_password_is_refused(url, password):
    with Wire(url) as wire:
        wire.greet_as("guest", password)
        assert_reply(wire.expect(Connection.Close), 403, "ACCESS_REFUSED", "PLAIN")


def test_updating_the_secret_leaves_a_password_user_connected(connection, channel, new_queue):
    queue = new_queue()
    connection.update_secret("guest", "routine refresh")
    assert ready_count(channel, queue) == 0


def test_a_silent_client_loses_its_deliveries_while_one_that_sends_heartbeats_stays(url, channel, new_queue):
    queue = new_queue()
    publish(channel, queue, ["held"])
    with Wire.opened(url, heartbeat_seconds=1) as lively, Wire.opened(url, heartbeat_seconds=1) as silent:
        silent.call(Basic.Get(queue=queue), Basic.GetOk)

        def beat_and_look():
            lively.send(raw_frame(HEARTBEAT, 0, b""))
            return ready_count(channel, queue) == 1

        pump(channel.connection, beat_and_look, "the silent client to be dropped")
        assert lively.next_frame() == (HEARTBEAT, 0, b"")
        lively.call(Basic.Qos(), Basic.QosOk)
    assert marked([get(channel, queue)]) == ["held*"]


def test_an_error_on_one_channel_leaves_its_neighbours_deliveries_alone(connection, channel, queue, name):
    publish(channel, queue, "ab")
    held = get(channel, queue)
    with closes_channel(404, "NOT_FOUND"):
        connection.channel().basic_get(name())
    channel.basic_ack(held.tag)
    assert marked([get(channel, queue)]) == ["b"]


def test_a_reused_channel_number_starts_afresh(connection, queue):
    first = confirming(connection)
    publish(first, queue, "ab")
    first.basic_ack(get(first, queue).tag)
    first.close()
    second = connection.channel(first.channel_number)
    message = get(second, queue)
    assert (message.body, message.tag) == ("b", 1)


def test_the_highest_negotiated_channel_number_works(wire):
    wire.call(Channel.Open(), Channel.OpenOk, channel=2047)
    assert wire.call(Channel.Flow(active=True), Channel.FlowOk, channel=2047).active
