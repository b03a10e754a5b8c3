"""Disk follows live messages, and a full one is survived. The load comes from `leveret bench amqp`."""

import contextlib

import pytest

from harness.bench import report_of, start_load
from harness.client import connected, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
MIB = 1 << 20


def load(node, queue_type, *options):
    """The generator uses the queue `load-0`."""
    return start_load(node.url(), "--queue-type", queue_type, "--queue-prefix", "load", "--keep-queues", *options)


def used_bytes(directory):
    total = 0
    for path in directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_one_unacked_message_does_not_pin_the_gigabytes_that_pass_it(node, queue_type):
    report_of(load(node, queue_type, "--consumers", "0", "--messages", "1"))
    with connected(node.url()) as connection:
        _, _, held = connection.channel().basic_get("load-0")
        peak_bytes = passed_bytes = 0
        # In rounds, because a consumer that is short of CPU falls behind, and what it has yet to take is live.
        while passed_bytes < 4096 * MIB:
            generator = load(node, queue_type, "--size", "4KiB", "--messages", "10000")
            while generator.poll() is None:
                peak_bytes = max(peak_bytes, used_bytes(node.data_dir))
                connection.sleep(0.02)
            passed_bytes += report_of(generator)["delivered"]["body_bytes"]
        print(f"peak {peak_bytes // MIB} MiB")
        assert peak_bytes < 512 * MIB
        node.kill()
    node.start()
    with connected(node.url()) as connection:
        method, _, body = connection.channel().basic_get("load-0")
        assert (body, method.redelivered) == (held, True)


@pytest.mark.parametrize("limit", ["50MB", "0"])
def test_a_full_disk_blocks_the_publisher_until_a_consumer_has_made_room(new_disk, new_node, limit):
    node = new_node(f"disk_free_limit.absolute = {limit}", data_dir=new_disk(700).root / "data")
    node.start()
    options = ["--size", "64KiB", "--messages", "24000", "--stall-timeout", "120s"]
    publisher = load(node, "quorum", "--consumers", "0", *options)
    try:
        eventually(lambda: "low on disk" in node.output(), "the disk alarm")
        assert report_of(load(node, "quorum", "--publishers", "0", *options))["delivered"]["messages"] == 24000
        assert report_of(publisher)["confirmed"]["messages"] == 24000
    finally:
        publisher.kill()
