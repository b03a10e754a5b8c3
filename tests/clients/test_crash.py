"""SIGKILL and power cuts under load. `harness.load` does the accounting."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import QUEUE_TYPES, connected, declare, eventually
from harness.load import Ledger
from harness.node import Node

PUBLISHERS_PER_QUEUE = 2


def kill_under_load(node, ledgers, messages, kill=Node.kill):
    """Kills the node once every publisher has that many confirms, and every consumer that many new messages."""
    url = node.url()
    publishers = [(ledger, ledger.add_publisher()) for ledger in ledgers for _ in range(PUBLISHERS_PER_QUEUE)]
    goals = [(ledger, len(ledger.seen) + messages) for ledger in ledgers]

    def far_enough():
        confirmed = all(len(publisher.confirmed) >= messages for _, publisher in publishers)
        return confirmed and all(len(ledger.seen) >= goal for ledger, goal in goals)

    with ThreadPoolExecutor(len(publishers) + len(ledgers)) as threads:
        clients = [threads.submit(ledger.publish_until_cut_off, url, publisher) for ledger, publisher in publishers]
        clients += [threads.submit(ledger.consume_until_cut_off, url) for ledger in ledgers]
        try:
            eventually(lambda: far_enough() or any(client.done() for client in clients), "the load to get going")
            all_connected = not any(client.done() for client in clients)
        finally:
            kill(node)
    for client in clients:
        client.result()
    assert all_connected, "a client was cut off before the kill"


@pytest.mark.parametrize("shards", [1, 3])
def test_repeated_kills_lose_nothing_confirmed_and_invent_nothing(new_node, shards):
    node = new_node(f"shards = {shards}")
    node.start()
    with connected(node.url()) as connection:
        channel = connection.channel()
        ledgers = [Ledger(declare(channel, queue_type, queue_type), queue_type) for queue_type in QUEUE_TYPES]
    for messages in (400, 1, 150, 300):
        kill_under_load(node, ledgers, messages)
        node.start()
    node.kill()  # once more, with nothing done since recovery
    node.start()
    for ledger in ledgers:
        ledger.close(node.url())


@pytest.mark.slow
def test_power_cuts_lose_nothing_confirmed(new_disk, new_node):
    disk = new_disk(1024)
    node = new_node("journal.max_size = 16MiB", data_dir=disk.root / "data")

    def cut_power(node):
        disk.cut_power()
        node.await_failure()  # its next journal write fails
        disk.unmount()
        disk.mount()

    node.start()
    with connected(node.url()) as connection:
        channel = connection.channel()
        ledgers = [Ledger(declare(channel, queue_type, queue_type), queue_type) for queue_type in QUEUE_TYPES]
    for messages in (1, 2000, 50, 1000, 300):
        kill_under_load(node, ledgers, messages, cut_power)
        node.start()
    for ledger in ledgers:
        ledger.close(node.url())
    assert not list((node.data_dir / "damaged").iterdir())
