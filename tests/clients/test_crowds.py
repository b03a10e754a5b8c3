"""Thousands of queues that all need something at once."""

import pytest

from harness.api import Api
from harness.client import publish
from harness.cluster import channel_on

pytestmark = [pytest.mark.leveret_only, pytest.mark.slow]


def test_a_fanout_to_quorum_queues_that_have_no_leader_yet_is_confirmed(new_node):
    node, names = new_node(), [f"q{number}" for number in range(1300)]
    node.start()
    queues = [{"name": name, "durable": True, "arguments": {"x-queue-type": "quorum"}} for name in names]
    bindings = [
        {"source": "amq.fanout", "destination": name, "destination_type": "queue", "routing_key": ""} for name in names
    ]
    Api(node.http_url()).post("definitions/%2F", {"queues": queues, "bindings": bindings})
    for count in (1, 2):
        with channel_on(node) as channel:
            publish(channel, "", "a", exchange="amq.fanout")
        assert {queue["messages"] for queue in Api(node.http_url()).get("queues")} == {count}
        node.kill()
        node.start()
