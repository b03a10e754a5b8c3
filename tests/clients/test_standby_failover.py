"""Losing a primary, and changing sites on purpose, under load and over a slow link that breaks."""

import contextlib

import pytest
from pika.exceptions import AMQPError

from harness.api import Api
from harness.client import QUEUE_TYPES, bodies, connected, declare, drain, now_ms, publish
from harness.cluster import channel_on
from harness.sequence import Sequence, read_all
from harness.standby import await_status, catch_up, report


@contextlib.contextmanager
def load_on(node, firsts=(0, 0, 0)):
    with contextlib.ExitStack() as stack:
        loads = [
            Sequence(node.url(), kind, kind == "stream", first) for kind, first in zip(QUEUE_TYPES, firsts, strict=True)
        ]
        yield [stack.enter_context(load) for load in loads]


def declare_all(node):
    with channel_on(node) as channel:
        for kind in QUEUE_TYPES:
            declare(channel, kind, kind)


def go_on(loads):
    for load in loads:
        load.await_more()


def refusal_by(node):
    with pytest.raises(AMQPError) as refused, connected(node.url()):
        pass
    return repr(refused.value)


@pytest.mark.parametrize("standby_size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_promoted_standby_has_a_recent_state_of_every_queue(new_sites, standby_size):
    sites = new_sites(sizes=(3, standby_size))
    sites.primary.start()
    Api(sites.a.http_url()).add_user("app")
    declare_all(sites.a)
    with load_on(sites.a) as loads:
        go_on(loads)
        sites.standby.start()
        catch_up(sites.b)
        sites.cut()
        go_on(loads)
        sites.primary.nodes[0].kill()
        if standby_size > 1:
            sites.standby.nodes[0].kill()
            sites.standby.start()
        catch_up(sites.b)
        last_caught_up = now_ms() - 1000 * report(sites.b, "standby", "status")["lag_seconds"]
        go_on(loads)
        for node in sites.primary.nodes[1:]:
            node.kill()

    promotion = report(sites.b, "standby", "promote", "--yes")
    as_of = {queue["name"]: queue["as_of"] for queue in promotion["queues"]}
    for load in loads:
        assert as_of[load.queue] > last_caught_up - 1000
        numbers = read_all(sites.b.url("app", "app"), load.queue, load.is_stream)
        load.check_state(numbers, as_of[load.queue])
        assert (numbers[0] == 0) == load.is_stream, "settlements have come across too"


@pytest.mark.parametrize("sizes", [(1, 1), pytest.param((3, 3), marks=pytest.mark.slow)])
def test_a_switchover_and_the_way_back_lose_nothing(new_sites, sizes):
    sites = new_sites(sizes=sizes)
    sites.start()
    declare_all(sites.a)
    confirmed, acked = ({kind: set() for kind in QUEUE_TYPES} for _ in range(2))
    firsts = [0, 0, 0]
    for old, new in [(sites.a, sites.b), (sites.b, sites.a)]:
        with load_on(old, firsts) as loads:
            go_on(loads)
            catch_up(new)
            report(new, "standby", "switchover", "--yes")
        for load, first in zip(loads, firsts, strict=True):
            confirmed[load.queue] |= set(range(first, load.confirmed_end))
            acked[load.queue] |= set(load.acked)
        await_status(old, lambda status: status["role"] == "superseded", "the old primary to hear")
        report(old, "standby", "demote", "--yes")
        status = catch_up(old)
        assert status["set_aside"] == []
        in_stream = next(queue["messages"] for queue in status["queues"] if queue["type"] == "stream")
        firsts = [load.sent_end for load in loads[:2]] + [in_stream]

    for kind in QUEUE_TYPES:
        left = read_all(sites.a.url(), kind, kind == "stream")
        assert left == sorted(set(left))
        assert confirmed[kind] <= acked[kind] | set(left)


def test_an_old_primary_stops_serving_and_keeps_what_only_it_had(new_sites, new_node):
    sites = new_sites(round_trip_seconds=0)
    sites.start()
    with channel_on(sites.a) as channel:
        publish(channel, declare(channel, "orders", "quorum"), ["both"])
        catch_up(sites.b)
        sites.cut(stays_down=True)
        publish(channel, "orders", ["only old"])
        publish(channel, declare(channel, "late"), ["never heard of"])
    value = {"src-uri": "amqp://", "src-queue": "fed", "dest-uri": "amqp://", "dest-queue": "moved"}
    Api(sites.a.http_url()).put("parameters/shovel/%2F/s", {"value": value})
    sites.a.kill()
    report(sites.b, "standby", "promote", "--yes")
    with channel_on(sites.b) as channel:
        publish(channel, "orders", ["only new"])

    sites.cut(stays_down=False)
    sites.a.start()
    assert "superseded" in refusal_by(sites.a)
    assert [shovel["state"] for shovel in Api(sites.a.http_url()).get("shovels")] == ["starting"]
    report(sites.a, "standby", "demote", "--yes")
    files = [kept["file"] for kept in catch_up(sites.a)["set_aside"]]
    report(sites.a, "standby", "switchover", "--yes")
    with channel_on(sites.a) as channel:
        assert bodies(drain(channel, "orders")) == ["both", "only new"]
    assert [queue["name"] for queue in Api(sites.a.http_url()).get("queues")] == ["orders"]

    scratch = new_node()
    scratch.start()
    report(scratch, "restore", "--pause-links", *files)
    with channel_on(scratch) as channel:
        assert [bodies(drain(channel, queue)) for queue in ("orders", "late")] == [["only old"], ["never heard of"]]
    assert [shovel["state"] for shovel in Api(scratch.http_url()).get("shovels")] == ["stopped"]
