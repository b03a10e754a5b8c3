"""Input past a limit is refused with the right code, before memory is spent on it."""

import pytest
from pika.spec import Basic, Channel, Connection

from harness.client import assert_reply, ready_count
from harness.wire import BODY, field, header_frame, headers_property, publish_frames, raw_frame, sized

MAX_MESSAGE_BYTES = 16 * 2**20


def nested_headers(depth, letter):
    """`depth` counts the headers table itself. Inside it are tables (F) or arrays (A)."""
    value = b"V"
    for _ in range(depth - 1):
        value = letter + sized(field("n", value) if letter == b"F" else value)
    return headers_property(field("n", value))


@pytest.mark.parametrize("letter", [b"F", b"A"])
def test_headers_may_be_nested_64_deep(wire, new_queue, letter):
    queue, properties = new_queue(), nested_headers(64, letter)
    wire.send(publish_frames(queue, b"deep", properties), Basic.Get(queue=queue))
    wire.expect(Basic.GetOk)
    assert wire.content().properties == properties


@pytest.mark.leveret_only
@pytest.mark.parametrize("letter", [b"F", b"A"])
@pytest.mark.parametrize("depth", [66, 10_000])
def test_headers_nested_deeper_are_a_syntax_error(wire, channel, new_queue, depth, letter):
    queue = new_queue()
    wire.send(publish_frames(queue, b"too deep", nested_headers(depth, letter)))
    assert_reply(wire.expect(Connection.Close), 502)
    assert ready_count(channel, queue) == 0


def test_the_body_of_an_oversized_message_is_skipped_and_the_connection_lives(wire, new_queue):
    queue = new_queue()
    wire.send(publish_frames(queue, bytes(MAX_MESSAGE_BYTES + 1)))
    assert_reply(wire.expect(Channel.Close), 406, f"message size {MAX_MESSAGE_BYTES + 1} is larger than")
    wire.send(Channel.CloseOk())
    wire.call(Channel.Open(), Channel.OpenOk)
    wire.call(Basic.Get(queue=queue), Basic.GetEmpty)


@pytest.mark.leveret_only
@pytest.mark.parametrize("size", [MAX_MESSAGE_BYTES + 1, 2**32, 2**64 - 1])
def test_an_oversized_message_is_refused_on_its_header_alone(wire, size):
    wire.send(Basic.Publish(routing_key="nowhere"), header_frame(size))
    assert_reply(wire.expect(Channel.Close), 406, "PRECONDITION_FAILED")
    wire.send(raw_frame(BODY, 1, b"already on its way"), Channel.CloseOk())
    wire.call(Channel.Open(), Channel.OpenOk)
