"""The stream protocol when nodes and sites are lost."""

import pytest

from harness.client import eventually
from harness.control import ctl, document
from harness.standby import catch_up, report
from harness.stream_wire import NEXT, Key, Status, StreamWire, at_offset, data_section, entry

TEAM = {"single_active_consumer": "true", "name": "team"}
BATCH = 200


def wire_to(node):
    return StreamWire.opened(node.stream_port())


def address(node):
    return f"127.0.0.1:{node.stream_port()}"


def send_without_waiting(wire, sequences):
    for first in sequences[::BATCH]:
        wire.send_entries(entry(it, data_section(str(it))) for it in range(first, first + BATCH))


def test_a_killed_leader_costs_no_message_offset_or_active_consumer(cluster):
    leader, second, third = cluster.nodes
    with wire_to(leader) as doomed, wire_to(second) as near, wire_to(third) as far, wire_to(third) as reader:
        stream = doomed.new_stream()
        assert far.whereabouts(stream) == (Status.OK, address(leader), {address(second), address(third)})
        reader.subscribe(stream, NEXT, **TEAM)
        reader.answer_update(reader.update()[0], at_offset(0))
        near.subscribe(stream, NEXT, **TEAM)
        far.subscribe(stream, NEXT, **TEAM)
        doomed.store_offset(stream, "app", 42)
        assert doomed.offset(stream, "app") == 42

        # One producer loses its node and resends it all. The other's node resends for it.
        doomed.declare(stream, "resender")
        far.declare(stream)
        send_without_waiting(doomed, range(2000))
        confirmed = max(doomed.confirms(1000))
        send_without_waiting(far, range(10_000, 12_000))
        send_without_waiting(doomed, range(2000, 4000))
        leader.kill()
        near.declare(stream, "resender")
        assert confirmed <= near.sequence(stream, "resender") < 4000
        near.publish(range(5000))
        assert far.confirms(2000) == list(range(10_000, 12_000))

        numbers = reader.numbers(7000)
        assert [it for it in numbers if it < 10_000] == list(range(5000))
        assert [it for it in numbers if it >= 10_000] == list(range(10_000, 12_000))
        assert (far.stats(stream)["committed_offset"], far.offset(stream, "app")) == (6999, 42)
        _, new_leader, followers = far.whereabouts(stream)
        assert {new_leader, *followers} == {address(second), address(third)}

        assert not any(wire.has_had(Key.CONSUMER_UPDATE) for wire in (reader, near, far))
        reader.status(Key.UNSUBSCRIBE, b"\0")
        assert near.update()[2], "the order in which they joined has survived"
        assert not far.has_had(Key.CONSUMER_UPDATE)


@pytest.mark.slow
def test_a_consumer_takes_over_when_the_active_ones_node_dies(cluster):
    first, second, _ = cluster.nodes
    with wire_to(first) as active, wire_to(second) as waiting:
        stream = active.new_stream()
        for wire in (active, waiting):
            wire.subscribe(stream, **TEAM)
        assert active.update()[2]
        first.kill()
        assert waiting.update()[2]


@pytest.mark.slow
def test_a_node_without_a_replica_serves_the_stream_and_a_drained_one_is_not_offered(cluster):
    first, second, third = cluster.nodes
    with wire_to(first) as near, wire_to(third) as far:
        stream = near.new_stream(initial_cluster_size=1)
        far.declare(stream)
        far.publish(range(1000))
        far.subscribe(stream)
        assert far.numbers(1000) == list(range(1000))

        ctl(first, "add_replica", stream, second.name, tool="streams")
        roles = {it["node"]: it["role"] for it in document(third, "stream_status", stream, tool="streams")}
        assert roles == {first.name: "writer", second.name: "replica"}
        assert far.whereabouts(stream)[2] == {address(second)}
        with wire_to(second) as evicted:
            cluster.command(second, "drain")
            assert evicted.is_closed()
        assert far.whereabouts(stream) == (Status.OK, address(first), set())
        cluster.command(second, "revive")
        ctl(first, "delete_replica", stream, second.name, tool="streams")
        eventually(lambda: not far.whereabouts(stream)[2], "the replica to go")


def test_offsets_and_sequences_reach_the_standby(new_sites):
    sites = new_sites(round_trip_seconds=0.01)
    sites.start()
    with wire_to(sites.a) as wire:
        stream = wire.new_stream()
        wire.declare(stream, "p")
        for end in (50, 100):
            wire.publish(range(end - 50, end))
            wire.store_offset(stream, "app", end - 10)
            assert wire.offset(stream, "app") == end - 10
            catch_up(sites.b)
    with StreamWire(sites.b.stream_port()) as early:
        early.log_in("guest", "guest")
        assert early.open()[0] == Status.INTERNAL_ERROR
    sites.a.kill()
    report(sites.b, "standby", "promote", "--yes")
    sites.b.kill()
    sites.b.start()
    with wire_to(sites.b) as wire:
        assert (wire.sequence(stream, "p"), wire.offset(stream, "app")) == (99, 90)
        wire.declare(stream, "p")
        wire.publish(range(90, 110))
        wire.subscribe(stream)
        assert wire.numbers(110) == list(range(110))
