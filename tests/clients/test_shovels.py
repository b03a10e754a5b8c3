"""Dynamic shovels, between two vhosts."""

import json
import time

import pytest

from harness.api import escaped
from harness.client import (
    bodies,
    confirming,
    connected,
    declare,
    drain,
    eventually,
    exists,
    numbered,
    publish,
    ready_count,
    subscribe,
    unique,
)
from harness.control import ctl, document, refusal
from harness.metrics import Scrape
from harness.site import dashed, site_on
from harness.wire import fill

ENDS = {"src_queue": "in", "dest_queue": "out"}


@pytest.mark.parametrize("ack_mode", ["on-confirm", "on-publish", "no-ack"])
def test_a_backlog_moves_in_order(near, far, ack_mode):
    sent = [*numbered(300), "x" * 1_000_000, ""]
    fill(far.url, declare(far.channel, "in", "quorum"), sent)
    near.shovel(src_uri=far.url, ack_mode=ack_mode, src_prefetch_count=7, **ENDS)
    near.await_links()
    assert bodies(near.take("out", len(sent))) == sent
    eventually(lambda: far.api.get(f"queues/{far.vhost}/in")["messages"] == 0)
    [link] = near.links()
    assert (link["forwarded"], link["pending"], link["last_error"]) == (len(sent), 0, None)


def test_routes_properties_and_forward_headers(near, far):
    far.channel.queue_bind(declare(far.channel, "out"), "amq.direct", "new")
    near.shovel(
        src_exchange="amq.topic",
        src_exchange_key="a.*",
        dest_uri=far.url,
        dest_exchange="amq.direct",
        dest_exchange_key="new",
        dest_publish_properties={"app_id": "shovel"},
        dest_add_forward_headers=True,
        dest_add_timestamp_header=True,
    )
    near.await_links()
    for key in ["b.no", "a.yes"]:
        publish(near.channel, key, [key], "amq.topic", app_id="own", type="kept", headers={"mine": 1})
    [message] = far.take("out", 1)
    assert (message.body, message.properties.app_id, message.properties.type) == ("a.yes", "shovel", "kept")
    assert set(message.headers) == {"mine", "x-shovelled", "x-shovelled-timestamp"}
    assert message.headers["x-shovelled"][0]["dest-uri"] == far.url.replace("guest:guest@", "")


def test_an_unroutable_message_waits_unacked_and_holds_up_only_its_own_route(near, far):
    near.channel.queue_bind(declare(near.channel, "in", "quorum", delivery_limit=0), "amq.topic", "#")
    far.channel.queue_bind(declare(far.channel, "out"), "amq.direct", "known")
    near.shovel(src_queue="in", dest_uri=far.url, dest_exchange="amq.direct")
    publish(near.channel, "unknown", ["1", "2"], "amq.topic")
    publish(near.channel, "known", ["3"], "amq.topic")
    near.await_links("blocked", saying="no route for the key 'unknown'")
    assert bodies(far.take("out", 1)) == ["3"]
    eventually(lambda: near.api.get(f"queues/{near.vhost}/in")["messages_unacknowledged"] == 2)
    # With a delivery limit of 0, a requeue would now drop both.
    for connection in far.connections():
        far.api.delete(f"connections/{escaped(connection)}")
    far.channel.queue_bind("out", "amq.direct", "unknown")
    assert sorted(bodies(far.take("out", 2))) == ["1", "2"]
    near.await_links()


def test_unroutable_messages_can_be_dropped_as_in_rabbitmq(near):
    fill(near.url, declare(near.channel, "in"), numbered(3))
    near.shovel(src_queue="in", dest_exchange="amq.direct", dest_unroutable="drop")
    eventually(lambda: near.api.get(f"queues/{near.vhost}/in")["messages"] == 0)
    near.await_links()


def test_a_full_destination_loses_nothing(near):
    fill(near.url, declare(near.channel, "in"), numbered(30))
    near.shovel(dest_queue_args={"x-max-length": 5, "x-overflow": "reject-publish"}, **ENDS)
    near.await_links("blocked", saying="refused a message")
    assert sorted(bodies(subscribe(near.channel.connection, "out").take(30)), key=int) == numbered(30)


def test_on_publish_stops_taking_messages_while_they_are_refused(near):
    fill(near.url, declare(near.channel, "in"), numbered(3))
    near.shovel(src_queue="in", dest_exchange="amq.direct", ack_mode="on-publish", src_prefetch_count=5)
    near.await_links("blocked")
    fill(near.url, "in", numbered(20))
    time.sleep(0.3)  # for several retries
    assert near.api.get(f"queues/{near.vhost}/in")["messages"] == 20


def test_a_full_queue_does_not_flood_the_others_behind_its_exchange(near):
    fill(near.url, declare(near.channel, "in"), numbered(100))
    for queue, features in [("out", {}), ("full", {"max_length": 0, "overflow": "reject-publish"})]:
        near.channel.queue_bind(declare(near.channel, queue, **features), "amq.fanout")
    near.shovel(src_queue="in", dest_exchange="amq.fanout")
    near.await_links("blocked")
    time.sleep(0.3)
    assert len([body for body in bodies(drain(near.channel, "out")) if body == "50"]) <= 1


def test_a_deleted_destination_queue_is_declared_again(near):
    near.shovel(**ENDS)
    near.await_links()
    near.channel.queue_delete("out")
    publish(near.channel, "in", ["1"])
    eventually(lambda: exists(near.channel.connection, queue="out"))
    assert bodies(near.take("out", 1)) == ["1"]


@pytest.mark.parametrize("arguments", [{}, {"x-stream-offset": "next"}])
def test_a_stream_is_read_from_when_the_shovel_first_ran(near, arguments):
    declare(near.channel, "in", "stream")
    near.shovel(src_consumer_args=arguments, **ENDS)
    for start in (0, 3):
        near.await_links()
        near.api.put(f"shovels/vhost/{near.vhost}/s/pause")
        near.await_links("stopped")
        publish(near.channel, "in", numbered(3, start))
        near.api.delete(f"shovels/vhost/{near.vhost}/s/pause")
        assert bodies(near.take("out", 3)) == numbered(3, start)


def test_a_new_shovel_or_a_new_stream_of_the_same_name_begins_afresh(near):
    fill(near.url, declare(near.channel, "in", "stream"), numbered(5))
    declare(near.channel, "out")
    for _ in range(4):
        near.api.request("DELETE", f"shovels/vhost/{near.vhost}/s")
        near.shovel(src_consumer_args={"x-stream-offset": "first"}, **ENDS)
        assert bodies(near.take("out", 5)) == numbered(5)
    near.channel.queue_delete("in")
    eventually(lambda: exists(near.channel.connection, queue="in"))
    publish(near.channel, declare(near.channel, "in", "stream"), ["new"])
    assert bodies(near.take("out", 1)) == ["new"]


@pytest.mark.parametrize(("after", "moved"), [(0, 0), (12, 12), ("queue-length", 20)])
def test_it_deletes_itself_having_touched_no_more_than_it_moves(near, after, moved):
    fill(near.url, declare(near.channel, "in"), numbered(20))
    declare(near.channel, "out")
    near.shovel(src_delete_after=after, src_prefetch_count=5, **ENDS)
    eventually(lambda: near.api.get(f"parameters/shovel/{near.vhost}") == [])
    assert bodies(drain(near.channel, "out")) == numbered(moved)
    assert [(it.body, it.redelivered) for it in drain(near.channel, "in")] == [
        (body, False) for body in numbered(20 - moved, moved)
    ]


def test_what_is_wrong_shows_and_the_shovel_keeps_trying(shared_node, near, far):
    user, password = unique("user"), unique("secret")
    near.shovel(src_uri=shared_node.url(user, password, far.vhost), src_predeclared=True, **ENDS)
    near.await_links("terminated", saying="ACCESS_REFUSED")
    far.api.add_user(user, vhost=far.vhost)
    far.api.put(f"users/{user}", {"password": password, "tags": ""})
    near.await_links("terminated", saying="no queue 'in'")
    assert not exists(far.channel.connection, queue="in")
    labels = {"vhost": near.vhost, "type": "dynamic"}
    assert Scrape(shared_node, "/per-object").value("leveret_link_down", **labels) == 1
    publish(far.channel, declare(far.channel, "in"), ["at last"])
    assert bodies(near.take("out", 1)) == ["at last"]
    [link] = near.await_links()
    assert "no queue 'in'" in link["last_error"]
    assert Scrape(shared_node, "/per-object").value("leveret_link_messages_forwarded_total", **labels) == 1
    assert password not in json.dumps(link) + shared_node.output() + ctl(shared_node, "shovel_status")
    assert password in json.dumps(near.api.get(f"definitions/{near.vhost}"))
    far.api.delete(f"users/{user}")


def test_an_alarm_at_the_destination_shows_and_passes(near, node):
    with site_on(node) as far:
        fill(near.url, declare(near.channel, "in"), ["before"])
        declare(far.channel, "out")
        ctl(node, "set_disk_free_limit", "1000000GB")
        eventually(lambda: node.complaints("publishers are blocked"))
        near.shovel(dest_uri=far.url, **ENDS)
        near.await_links("blocked", saying="alarm")
        ctl(node, "set_disk_free_limit", "1MB")
        assert bodies(far.take("out", 1)) == ["before"]
        near.await_links()


def test_a_change_restarts_only_its_own_shovel(near, far):
    near.shovel("steady", src_uri=far.url, **ENDS)
    near.await_links()
    steady = far.connections()
    near.shovel("changed", src_uri=far.url, src_queue="other", dest_queue="first")
    near.await_links(count=2)
    before = far.connections()
    near.shovel("changed", src_uri=far.url, src_queue="other", dest_queue="second")
    eventually(lambda: len(now := far.connections()) == 2 and now != before)
    assert steady < far.connections()
    publish(far.channel, "other", ["1"])
    assert bodies(near.take("second", 1)) == ["1"]


def test_the_commands_restart_pause_resume_and_delete(shared_node, near):
    def order(verb):
        ctl(shared_node, verb, "-p", near.vhost, "s")

    near.shovel(**ENDS)
    near.await_links()
    [row] = [row for row in document(shared_node, "shovel_status") if row["vhost"] == near.vhost]
    assert (row["state"], row["source_queue"], row["idle"]) == ("running", "in", True)
    before = near.connections()
    order("restart_shovel")
    eventually(lambda: len(now := near.connections()) == 2 and not now & before)
    order("pause_shovel")
    near.await_links("stopped")
    publish(near.channel, "in", ["waits"])
    assert (near.connections(), ready_count(near.channel, "in")) == (set(), 1)
    assert refusal(shared_node, "restart_shovel", "-p", near.vhost, "s", saying="paused")
    order("resume_shovel")
    assert bodies(near.take("out", 1)) == ["waits"]
    order("delete_shovel")
    near.await_links(count=0)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"src_uri": "amqp://u:secret/word@127.0.0.1:1"}, "`src-uri`"),
        ({"src_queu": "in"}, "`src-queu`"),
        ({"ack_mode": "on_confirm"}, "`ack-mode`"),
        ({"dest_protocol": "stomp"}, "`dest-protocol`"),
    ],
)
def test_an_invalid_definition_is_refused_by_its_key(near, keys, named):
    value = dashed({"src_uri": near.direct, "dest_uri": near.direct} | ENDS | keys)
    reply = near.api.request("PUT", f"parameters/shovel/{near.vhost}/s", {"value": value})
    assert (reply.status, named in reply.text, "secret" in reply.text) == (400, True, False), reply.text
    assert near.api.get(f"parameters/shovel/{near.vhost}") == []


def test_a_query_key_that_means_nothing_draws_a_warning(shared_node, near, far):
    near.shovel(dest_uri=f"{far.url}?verify=verify_none", **ENDS)
    near.await_links()
    assert shared_node.complaints("`verify` in `dest-uri` has no effect")


def test_a_link_reaches_no_local_vhost_that_its_author_may_not_use(near, far):
    name = unique("author")
    author = near.api.add_user(name, "policymaker", near.vhost)
    own = dashed({"src_uri": near.direct, "dest_uri": near.direct} | ENDS)
    for uri in [far.direct, far.url, far.url.replace("127.0.0.1", "127.1"), [near.direct, far.direct]]:
        for component, value in [("shovel", own | {"src-uri": uri}), ("federation-upstream", {"uri": uri})]:
            reply = author.request("PUT", f"parameters/{component}/{near.vhost}/s", {"value": value})
            assert (reply.status, f"may not connect to vhost '{far.vhost}'" in reply.text) == (400, True)
    member = [{"upstream": "u", "uri": far.direct}]
    assert author.request("PUT", f"parameters/federation-upstream-set/{near.vhost}/s", {"value": member}).status == 400
    author.put(f"parameters/shovel/{near.vhost}/s", {"value": own})
    near.await_links()
    near.api.delete(f"users/{name}")


def test_a_static_shovel_makes_its_declarations(new_node):
    node = new_node()
    text = """%% As an editor on Windows saves it
        [{kernel, [{net_ticktime, 30}]},
         {rabbitmq_shovel, [{shovels, [{tap, [
            {source, [{protocol, amqp091}, {uris, ["amqp://"]},
                      {declarations, [{'exchange.declare', [{exchange, <<"seen">>}, {type, <<"fanout">>}, durable]},
                                      'queue.declare', {'queue.bind', [{exchange, <<"seen">>}]}]},
                      {queue, <<>>}]},
            {destination, [{uris, ["amqp://"]},
                           {declarations, [{'queue.declare', [{queue, <<"kept">>}, durable,
                                              {arguments, [{<<"x-queue-type">>, longstr, <<"quorum">>}]}]}]},
                           {publish_fields, [{exchange, <<>>}, {routing_key, <<"kept">>}]}]}]}]}]}].
    """
    file = node.data_dir.with_name("advanced.config")
    file.write_text(text.replace("{queue, <<>>}", "{queue <<>>}"))
    assert "advanced.config: line 7: expected" in node.fail_to_start()
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    node.start()
    eventually(lambda: [(it["type"], it["state"]) for it in document(node, "shovel_status")] == [("static", "running")])
    with connected(node.url()) as connection:
        publish(confirming(connection), "any", ["1"], "seen")
        assert bodies(subscribe(connection, "kept").take(1)) == ["1"]
    assert document(node, "list_queues", "name", "type").count({"name": "kept", "type": "quorum"}) == 1
    assert node.complaints("`kernel.net_ticktime` has no effect")
    ctl(node, "pause_shovel", "--static", "tap")
    eventually(lambda: document(node, "shovel_status")[0]["state"] == "stopped")
