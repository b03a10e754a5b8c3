"""Brings the load to rest, and reads what is left at the cluster and at its standby, which must have the same."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from harness.api import Api
from harness.client import eventually
from harness.cluster import channel_on
from harness.control import run
from harness.load import END_MARK
from harness.node import Node
from harness.standby import catch_up, report
from harness.wire import fill
from soak import clients
from soak.estate import Estate
from soak.flows import Flow
from soak.protocols import Amqp091, Delivery


def bring_to_rest(flows: Sequence[Flow]) -> None:
    """The cluster's own queues keep a backlog, for the standby to be compared with."""
    clients.end(consumer for flow in flows if keeps_a_backlog(flow) for consumer in flow.consumers)
    publishers = [publisher for flow in flows for publisher in flow.publishers]
    clients.await_progress(publishers)
    clients.end(publishers)
    for flow in flows:
        if not keeps_a_backlog(flow):
            await_arrivals(flow)
            clients.end(flow.consumers)


def keeps_a_backlog(flow: Flow) -> bool:
    return not flow.is_stream and not flow.ledger.may_repeat


def await_arrivals(flow: Flow) -> None:
    def has_all_come() -> bool:
        for consumer in flow.consumers:
            consumer.raise_failure()
        is_read = not flow.is_stream or all(it.progress == flow.ledger.stream_end for it in flow.consumers)
        return is_read and not flow.ledger.missing()

    try:
        eventually(has_all_come, f"the last messages of {flow.ledger.name}")
    except AssertionError as failure:
        failure.add_note(f"confirmed and not delivered: {flow.ledger.missing()[:10]}")
        raise


def await_no_leftovers(estate: Estate, queues: set[str]) -> None:
    eventually(lambda: all(queue_names(node) == queues for node in estate.cluster.nodes), "the churn's queues to go")


def queue_names(node: Node) -> set[str]:
    return {queue["name"] for queue in Api(node.http_url()).get("queues")}


def promote_standby(estate: Estate) -> None:
    """It is cut off first, so that the cluster goes on serving and the two can be compared."""
    with contextlib.redirect_stdout(None):
        status = catch_up(estate.standby)
    assert status["set_aside"] == [], status
    original, copy = (Api(node.http_url()).get("definitions") for node in (estate.steady, estate.standby))
    assert copy == original, f"the standby's definitions differ:\n{copy}\n{original}"
    estate.sites.cut(stays_down=True)
    report(estate.standby, "standby", "promote", "--yes")


def compare_queue(estate: Estate, flow: Flow) -> int:
    """Returns how many messages both sites had."""
    ledger, channel = flow.ledger, dict[int, int]()
    with channel_on(estate.steady) as asking:
        eventually(lambda: not asking.queue_declare(ledger.name, passive=True).method.consumer_count, "no consumers")
    left = list(read_to_the_end(estate.disposable, ledger.name, None))
    ledger.check_stored(delivery.body for delivery in left)
    for delivery in left:
        ledger.deliver(delivery.body, delivery.is_redelivered, channel)
    copied = [delivery.body for delivery in read_to_the_end(estate.standby, ledger.name, None)]
    is_same = copied == [delivery.body for delivery in left]
    assert is_same, f"{ledger.name} differs at the standby, which has {len(copied)} messages for {len(left)}"
    return len(copied)


def compare_stream(estate: Estate, flow: Flow) -> int:
    """Returns how many messages retention has left at the standby."""
    ledger, end, offsets = flow.ledger, flow.ledger.stream_end, []
    for delivery in read_to_the_end(estate.standby, ledger.name, 0):
        assert delivery.offset is not None
        ledger.read(delivery.body, delivery.offset)
        offsets.append(delivery.offset)
    # Retention goes on meanwhile, and may have overtaken the reader.
    with Amqp091(estate.standby, home_may_fail=False) as session:
        first = next(session.consume(ledger.name, 0)).offset
    assert first is not None
    kept = [offset for offset in offsets if offset >= first]
    assert kept, f"{ledger.name} is empty at the standby"
    assert kept == list(range(first, end)), f"{ledger.name} at the standby is not all of {first} to {end}"
    return len(kept)


def read_to_the_end(node: Node, queue: str, offset: int | None) -> Iterator[Delivery]:
    fill(node.url(), queue, [END_MARK])
    with Amqp091(node, home_may_fail=False) as session:
        yield from itertools.takewhile(lambda it: it.body != END_MARK.encode(), session.consume(queue, offset))


def stop_and_verify(estate: Estate) -> None:
    for label, node in estate.nodes.items():
        node.stop()
        done = run("segment", "verify", str(node.data_dir))
        assert done.returncode == 0, f"{label} is damaged:\n{done.stdout}{done.stderr}"
