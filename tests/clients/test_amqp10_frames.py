"""AMQP 1.0 frame by frame: what clients hide, and what they would never send."""

import struct
import time

import pytest

from harness.amqp10_wire import (
    AMQP_HEADER,
    COORDINATOR,
    SASL_HEADER,
    SOURCE,
    WINDOW,
    Amqp10Wire,
    Code,
    Outcome,
    Raw,
    data,
    described,
    encode,
    frame,
    raw_frame,
    transfer,
)
from harness.api import Api
from harness.client import await_ready_count, bodies, confirming, connected, declare, drain, eventually, publish, unique
from harness.cluster import channel_on, declare_on
from harness.control import ctl


@pytest.fixture
def channel(stream_broker):
    with connected(stream_broker.url()) as connection:
        yield confirming(connection)


@pytest.fixture
def queue(channel):
    return declare(channel, unique("q"), "quorum")


@pytest.fixture
def wire(stream_broker, queue):
    """With a link to `queue` as handle 0."""
    with Amqp10Wire(stream_broker.url()) as wire:
        wire.begin().attach_sender(f"/queues/{queue}")
        yield wire


@pytest.fixture
def own_wire(shared_node, queue_on_node):
    with Amqp10Wire(shared_node.url()) as wire:
        wire.begin().attach_sender(f"/queues/{queue_on_node}")
        yield wire


@pytest.fixture
def queue_on_node(shared_node):
    return declare_on(shared_node, "classic")


def test_a_bare_message_comes_back_byte_for_byte_and_is_settled(wire, queue, channel):
    # Wider encodings than a broker would choose.
    bare = described(0x73, ["id", None, None, "subject"]) + data("one") + data("two")
    wire.send(transfer(0, bare[:9], more=True), transfer(0, bare[9:]))
    assert wire.outcome() == Outcome.ACCEPTED
    wire.attach_receiver(f"/queues/{queue}", 2)
    for outcome in (Outcome.RELEASED, Outcome.ACCEPTED):
        delivery = wire.expect(Code.TRANSFER)
        assert delivery.payload.endswith(bare)
        wire.send(frame(Code.DISPOSITION, True, delivery.fields[1], None, True, described(outcome, [])))
    wire.send(frame(Code.CLOSE))
    assert wire.expect(Code.CLOSE).fields[0] is None
    assert drain(channel, queue) == []


def test_an_aborted_transfer_is_dropped(own_wire, queue_on_node):
    wire, queue = own_wire, queue_on_node
    wire.send(transfer(0, data("lost")[:5], more=True), transfer(0, b"", aborted=True), transfer(1, data("kept")))
    assert wire.outcome() == Outcome.ACCEPTED
    wire.attach_receiver(f"/queues/{queue}", 1)
    assert wire.expect(Code.TRANSFER).payload.endswith(b"kept")


def test_the_session_window_holds_deliveries_back(stream_broker, queue, channel):
    publish(channel, queue, "ab")
    with Amqp10Wire(stream_broker.url()) as wire:
        wire.begin(window=1).attach_receiver(f"/queues/{queue}", 10, window=1)
        assert wire.expect(Code.TRANSFER).payload.endswith(b"a")
        await_ready_count(channel, queue, 0)
        wire.attach_sender(f"/queues/{queue}")  # would fail on another transfer
        wire.send(frame(Code.FLOW, (wire.first_transfer + 1) % 2**32, 1, 0, WINDOW))
        assert wire.expect(Code.TRANSFER).payload.endswith(b"b")


def test_a_client_that_skips_sasl_is_told_to_use_it(stream_broker):
    with Amqp10Wire(stream_broker.url()) as wire:
        wire.send(AMQP_HEADER)
        assert wire.read(8) == SASL_HEADER
        assert wire.is_closed()


def test_a_wrong_password_is_refused(stream_broker):
    with Amqp10Wire(stream_broker.url()) as wire:
        assert not wire.log_in("wrong")


def test_an_unknown_handle_ends_the_session(wire):
    wire.send(transfer(0, data("a"), handle=7))
    assert wire.expect(Code.END).error[0] in ("amqp:session:unattached-handle", "amqp:illegal-state")


def test_transactions_are_refused(wire):
    wire.send(frame(Code.ATTACH, "txn", 1, False, None, None, described(SOURCE, []), described(COORDINATOR, [])))
    while (reply := wire.expect(Code.ATTACH, Code.DETACH, Code.END)).code == Code.ATTACH:
        pass
    assert reply.error[0] == "amqp:not-implemented"


def nested(depth):
    value = Raw(b"\x40")
    for _ in range(depth):
        value = Raw(encode([value]))
    return value


FRAMING, DECODING = "amqp:connection:framing-error", "amqp:decode-error"
BAD_FRAMES = {
    "too large": (struct.pack(">IBBH", 1 << 30, 2, 0, 0), FRAMING),
    "smaller than its header": (struct.pack(">IBBH", 4, 2, 0, 0), FRAMING),
    "an offset past its end": (struct.pack(">IBBH", 8, 200, 0, 0), FRAMING),
    "a list longer than its frame": (raw_frame(b"\x00\x53\x13\xd0\x7f\xff\xff\xff\x00\x00\x00\x01"), DECODING),
    "more items than bytes": (raw_frame(b"\x00\x53\x13\xd0\x00\x00\x00\x04\xff\xff\xff\xff"), DECODING),
    "no such type": (frame(Code.FLOW, Raw(b"\x01")), DECODING),
    "nested too deeply": (frame(Code.FLOW, nested(1000)), DECODING),
    "a second open": (frame(Code.OPEN, "again"), "amqp:illegal-state"),
    "a channel with no session": (frame(Code.END, channel=5), "amqp:illegal-state"),
    "a channel past the limit": (frame(Code.BEGIN, None, 0, 1, 1, channel=64), FRAMING),
}


@pytest.mark.parametrize(("sent", "condition"), BAD_FRAMES.values(), ids=BAD_FRAMES)
def test_a_bad_frame_closes_the_connection_and_loses_nothing(shared_node, own_wire, queue_on_node, sent, condition):
    own_wire.send(transfer(0, data("before")))
    assert own_wire.outcome() == Outcome.ACCEPTED
    own_wire.send(sent)
    assert own_wire.expect(Code.CLOSE).error[0] == condition
    with channel_on(shared_node) as channel:
        assert bodies(drain(channel, queue_on_node)) == ["before"]


BAD_MESSAGES = {
    "cut short": data("whole")[:-1],
    "no section": encode("text"),
    "sections out of order": data("a") + described(0x73, []),
    "nested too deeply": described(0x73, [nested(1000)]) + data("a"),
}


@pytest.mark.parametrize("payload", BAD_MESSAGES.values(), ids=BAD_MESSAGES)
def test_a_bad_message_ends_only_its_link(own_wire, queue_on_node, payload):
    own_wire.attach_sender(f"/queues/{queue_on_node}", handle=1)
    own_wire.send(transfer(0, payload, handle=1))
    while (reply := own_wire.expect(Code.DISPOSITION, Code.DETACH)).code != Code.DETACH:
        assert reply.fields[4][0] != Outcome.ACCEPTED
    assert reply.error[0] == DECODING
    own_wire.send(transfer(1, data("good")))
    assert own_wire.outcome() == Outcome.ACCEPTED


def test_a_large_message_ends_its_link_and_silence_the_connection(new_node):
    node = new_node("max_message_size = 1000", "heartbeat = 1")
    node.start()
    queue = declare_on(node, "classic")
    with Amqp10Wire(node.url()) as wire:
        wire.begin(idle_ms=1000).attach_sender(f"/queues/{queue}")
        [listed] = Api(node.http_url()).get("connections?columns=protocol,container_id")[-1:]
        assert listed == {"protocol": "AMQP 1-0", "container_id": "wire"}
        wire.send(*(transfer(0, b"x" * 600, more=True) for _ in range(2)))
        assert wire.expect(Code.DETACH).error[0] == "amqp:link:message-size-exceeded"
        silent_since = time.monotonic()
        assert wire.next_body() == b""
        assert wire.is_closed()
        assert time.monotonic() - silent_since > 0.5
    eventually(lambda: not Api(node.http_url()).get("connections"))


def test_an_alarm_shuts_the_window_while_the_same_session_consumes(node):
    queue = declare_on(node, "quorum")
    with channel_on(node) as channel:
        publish(channel, queue, ["waiting"])
    with Amqp10Wire(node.url()) as wire:
        wire.begin().attach_sender(f"/queues/{queue}")
        ctl(node, "set_disk_free_limit", "1000000GB")
        assert wire.expect(Code.FLOW).fields[1] == 0
        wire.attach_receiver(f"/queues/{queue}", 1)
        assert wire.expect(Code.TRANSFER).payload.endswith(b"waiting")
        ctl(node, "set_disk_free_limit", "1MB")
        assert wire.expect(Code.FLOW).fields[1] > 0
        wire.send(transfer(0, data("after")))
        assert wire.outcome() == Outcome.ACCEPTED
