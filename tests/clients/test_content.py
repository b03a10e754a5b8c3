"""Properties, field tables and bodies arrive as they were sent."""

import random
import struct

import pytest
from pika.spec import Basic, BasicProperties, Queue

from harness.client import QUEUE_TYPES, get, publish
from harness.wire import (
    FRAME_MAX_BYTES,
    FRAME_OVERHEAD_BYTES,
    METHOD,
    field,
    headers_property,
    publish_frames,
    raw_frame,
    sized,
)

VALUES = [
    b"t\x01",
    b"b" + struct.pack(">b", -128),
    b"B" + struct.pack(">B", 255),
    b"s" + struct.pack(">h", -32768),
    b"u" + struct.pack(">H", 65535),
    b"I" + struct.pack(">i", -(2**31)),
    b"i" + struct.pack(">I", 2**32 - 1),
    b"l" + struct.pack(">q", -(2**63)),
    b"f" + struct.pack(">f", 0.5),
    b"d" + struct.pack(">d", -1e300),
    b"D" + struct.pack(">BI", 2, 1999),
    b"T" + struct.pack(">Q", 1_700_000_000),
    b"S" + sized("čaj".encode()),
    b"x" + sized(b"\x00\xce\xff"),
    b"V",
]
SCALARS = b"".join(field(f"field {index:02}", value) for index, value in enumerate(VALUES))
EVERY_TYPE = field("array", b"A" + sized(b"".join(VALUES))) + SCALARS + field("table", b"F" + sized(SCALARS))


def test_every_field_type_arrives_byte_for_byte(wire, queue):
    properties = headers_property(EVERY_TYPE)
    wire.send(publish_frames(queue, b"body", properties), Basic.Get(queue=queue))
    wire.expect(Basic.GetOk)
    assert wire.content().properties == properties


def test_every_field_type_is_accepted_as_an_argument(wire, name):
    without_table = b"".join(Queue.Declare(queue=name(), durable=True).encode())[: -len(sized(b""))]
    wire.send(raw_frame(METHOD, 1, struct.pack(">I", Queue.Declare.INDEX) + without_table + sized(EVERY_TYPE)))
    wire.expect(Queue.DeclareOk)


def test_every_property_survives_a_requeue(channel, new_queue):
    queue = new_queue()
    properties = {
        "content_type": "text/plain",
        "content_encoding": "identity",
        "headers": {"nested": {"CC": ["only a top-level CC routes"]}, "cc": "and only in capitals"},
        "delivery_mode": 2,
        "priority": 9,
        "correlation_id": "c" * 255,
        "reply_to": "replies",
        "message_id": "",
        "timestamp": 2**40,
        "type": "order.placed",
        "user_id": "guest",
        "app_id": "shop",
        "cluster_id": "obsolete",
    }
    publish(channel, queue, ["body"], **properties)
    channel.basic_reject(get(channel, queue).tag)
    assert get(channel, queue).properties == BasicProperties(**properties)


@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
def test_bodies_around_the_frame_size_arrive_whole(wire, new_queue, queue_type):
    queue, full_frame = new_queue(queue_type), FRAME_MAX_BYTES - FRAME_OVERHEAD_BYTES
    wire.call(Basic.Qos(prefetch_count=10), Basic.QosOk)
    wire.call(Basic.Consume(queue=queue), Basic.ConsumeOk)
    for size in (0, 1, full_frame - 1, full_frame, full_frame + 1, 2 * full_frame, 3_000_000):
        body = random.Random(size).randbytes(size)
        wire.send(publish_frames(queue, body))
        wire.expect(Basic.Deliver)
        assert wire.content().body == body


def test_a_publish_may_arrive_a_byte_at_a_time(wire, new_queue):
    queue = new_queue()
    for byte in publish_frames(queue, b"trickled", headers_property(SCALARS)):
        wire.send(bytes([byte]))
    wire.call(Basic.Get(queue=queue), Basic.GetOk)
    assert wire.content().body == b"trickled"
