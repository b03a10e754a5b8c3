"""Federated exchanges and queues, between vhosts."""

import contextlib

import pytest

from harness.client import (
    await_ready_count,
    bodies,
    declare,
    eventually,
    numbered,
    publish,
    ready_count,
    subscribe,
    unique,
)
from harness.control import ctl, document
from harness.site import site_on


def listen(site, key="#"):
    site.channel.exchange_declare("news", "topic", durable=True)
    site.channel.queue_bind(declare(site.channel, "heard"), "news", key)


def upstream_keys(site):
    bindings = site.api.get(f"exchanges/{site.vhost}/news/bindings/source")
    return sorted(it["routing_key"] for it in bindings if it["destination_type"] == "exchange")


def upstream_queues(site):
    return [it for it in site.api.get(f"queues/{site.vhost}") if it["name"].startswith("federation: ")]


def test_bindings_travel_upstream_and_only_what_matches_comes_down(near, far):
    listen(near, "a.*")
    near.upstream("far", far.url, expires=60_000, message_ttl=50_000, queue_type="quorum")
    near.federate("^news$")
    near.await_links()
    near.channel.queue_bind("heard", "news", "b.*")
    near.channel.queue_unbind("heard", "news", "a.*")
    eventually(lambda: upstream_keys(far) == ["b.*"])
    for key in ["a.1", "b.1"]:
        publish(far.channel, key, [key], "news", user_id="guest")
    [message] = near.take("heard", 1)
    [hop] = message.headers["x-received-from"]
    assert (message.routing_key, message.properties.user_id, hop["vhost"]) == ("b.1", None, far.vhost)
    eventually(lambda: near.links()[0]["forwarded"] == 1)
    [queue] = upstream_queues(far)
    assert (queue["type"], queue["arguments"]["x-expires"], queue["arguments"]["x-message-ttl"]) == (
        "quorum",
        60_000,
        50_000,
    )
    near.api.delete(f"policies/{near.vhost}/federate")
    eventually(lambda: upstream_queues(far) == [] and upstream_keys(far) == [])


def test_messages_wait_upstream_through_a_pause_and_a_change(shared_node, near, far):
    listen(near)
    near.upstream("far", far.url)
    near.federate("^news$", federation_upstream="far")
    [link] = near.await_links()
    ctl(shared_node, "pause_federation_link", link["id"])
    near.await_links("stopped")
    assert link["id"] in [row["id"] for row in document(shared_node, "federation_status", "--only-down")]
    publish(far.channel, "k", numbered(20), "news", user_id="guest")
    near.upstream("far", far.url, trust_user_id=True, message_ttl=60_000)
    ctl(shared_node, "resume_federation_link", link["id"])
    assert [(it.body, it.properties.user_id) for it in near.take("heard", 20)] == [(it, "guest") for it in numbered(20)]
    near.await_links(saying="keeps its earlier settings")
    before = far.connections()
    ctl(shared_node, "restart_federation_link", link["id"])
    eventually(lambda: len(now := far.connections()) == 1 and now != before)


def test_renaming_an_upstream_keeps_the_messages_that_wait(near, far):
    listen(near)
    near.federate("^news$")
    for count, name in enumerate(["old", "new"], 1):
        near.upstream(name, far.url)
        eventually(lambda: [link["status"] for link in near.links()].count("running") == 1)
        [link] = [link for link in near.links() if link["upstream"] == name]
        near.api.put(pause := f"federation-links/vhost/{near.vhost}/{link['id']}/pause")
        near.await_links("stopped", count)
    publish(far.channel, "k", numbered(5), "news")
    near.api.delete(f"parameters/federation-upstream/{near.vhost}/old")
    near.await_links("stopped")
    near.api.delete(pause)
    assert bodies(near.take("heard", 5)) == numbered(5)


def test_sets_and_patterns_choose_upstreams(near, far):
    listen(near)
    for name in ["eu-1", "eu-2", "us"]:
        near.upstream(name, far.url, exchange=name)
    near.api.put(f"parameters/federation-upstream-set/{near.vhost}/west", {"value": [{"upstream": "us"}]})
    for definition, chosen in [
        ({"federation_upstream_pattern": "^eu"}, ["eu-1", "eu-2"]),
        ({"federation_upstream_set": "west"}, ["us"]),
        ({"federation_upstream_set": "all"}, ["eu-1", "eu-2", "us"]),
    ]:
        near.federate("^news$", **definition)
        assert [link["upstream_exchange"] for link in near.await_links(count=len(chosen))] == chosen


@pytest.mark.parametrize(("max_hops", "reached"), [(1, 2), (2, 3), (9, 4)])
def test_a_ring_respects_max_hops_and_never_loops(shared_node, max_hops, reached):
    with contextlib.ExitStack() as cleanup:
        ring = [cleanup.enter_context(site_on(shared_node)) for _ in range(4)]
        for number, site in enumerate(ring):
            listen(site)
            site.upstream("previous", ring[number - 1].direct, max_hops=max_hops)
            site.federate("^news$")
        for site in ring:
            site.await_links()
        eventually(lambda: all(len(upstream_keys(site)) == reached - 1 for site in ring))
        publish(ring[0].channel, "k", ["once"], "news")
        await_ready_count(ring[reached - 1].channel, "heard", 1)
        eventually(lambda: all(upstream_queues(site)[0]["messages"] == 0 for site in ring))
        assert [ready_count(site.channel, "heard") for site in ring] == [1] * reached + [0] * (4 - reached)


def test_a_queue_takes_messages_only_for_consumers_that_wait(near, far, queue_type):
    def link_consumes():
        return any(it["arguments"] == {"x-priority": -1} for it in far.api.get(f"consumers/{far.vhost}"))

    declare(near.channel, "jobs", queue_type)
    near.upstream("far", far.url)
    near.federate("^jobs$")
    near.await_links()
    assert far.api.get(f"queues/{far.vhost}/jobs")["type"] == queue_type
    publish(far.channel, "jobs", numbered(5))
    lowly = subscribe(near.channel.connection, "jobs", priority=-1)
    assert (lowly.is_idle(0.2), link_consumes(), ready_count(far.channel, "jobs")) == (True, False, 5)
    worker = subscribe(near.channel.connection, "jobs")
    assert bodies(worker.take(5)) == numbered(5)

    own = subscribe(far.channel.connection, "jobs", prefetch=2)
    eventually(link_consumes)
    publish(far.channel, "jobs", ["a", "b", "c"])
    assert (bodies(own.take(2)), bodies(worker.take(1))) == (["a", "b"], ["c"])
    worker.cancel()
    eventually(lambda: not link_consumes())


def test_queues_that_federate_each_other_leave_a_message_where_it_is_until_it_is_wanted(near, far):
    for here, there in [(near, far), (far, near)]:
        declare(here.channel, "jobs")
        here.upstream("other", there.direct)
        here.federate("^jobs$")
    near.await_links()
    far.await_links()
    publish(far.channel, "jobs", ["1"])
    [message] = subscribe(near.channel.connection, "jobs").take(1)
    assert [hop["visit-count"] for hop in message.headers["x-received-from"]] == [1]


def test_a_link_that_may_not_read_upstream_says_so_until_it_may(shared_node, near, far):
    listen(near)
    user = unique("link")
    far.api.add_user(user, vhost=far.vhost, read="")
    near.upstream("far", shared_node.url(user, user, far.vhost))
    near.federate("^news$")
    near.await_links("error", saying="ACCESS_REFUSED")
    far.api.add_user(user, vhost=far.vhost)
    near.await_links()
    far.api.delete(f"users/{user}")
