"""Memory and disk alarms stop publishers, and only them."""

import pytest
from pika.spec import Connection

from harness.client import Consumer, bodies, connected, declare, drain, numbered, ready_count
from harness.wire import Wire, fill, publish_frames


@pytest.mark.parametrize(
    ("setting", "resource"),
    [("vm_memory_high_watermark.absolute = 1MB", "memory"), ("disk_free_limit.absolute = 1000000GB", "disk")],
    ids=["memory", "disk"],
)
def test_an_alarm_blocks_a_publisher_while_consumers_drain(node, setting, resource):
    queues = ["classic", "quorum"]
    with connected(node.url()) as connection:
        for queue in queues:
            fill(node.url(), declare(connection.channel(), queue, queue), numbered(100))
        declare(connection.channel(), "blocked")
    node.stop()
    node.config = [setting]
    node.start()

    with Wire.opened(node.url()) as publisher, connected(node.url()) as connection:
        publisher.send(publish_frames("blocked", b"first"))
        assert resource in publisher.expect(Connection.Blocked).reason
        publisher.send(publish_frames("blocked", b"second"))
        for queue in queues:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=10)
            consumer = Consumer(channel, queue)
            for first in range(0, 100, 10):
                messages = consumer.take(10)
                assert bodies(messages) == numbered(10, first)
                channel.basic_ack(messages[-1].tag, multiple=True)
            channel.close()
            assert ready_count(connection.channel(), queue) == 0
        # The publish that ran into the alarm may have been let through.
        assert bodies(drain(connection.channel(), "blocked")) in ([], ["first"])
    node.stop()
