"""What a standby copies, refuses and reports."""

import re
import socket
import time

import pytest
from pika.exceptions import AMQPError

from harness.api import Api
from harness.certificates import Certificate
from harness.client import (
    HOUR_MS,
    await_ready_count,
    bodies,
    connected,
    dead_letters_to,
    declare,
    drain,
    eventually,
    get,
    marked,
    now_ms,
    numbered,
    publish,
    ready_count,
    stream_reader,
)
from harness.cluster import channel_on, new_secret, operate, reserved_port
from harness.metrics import Scrape
from harness.node import REPOSITORY
from harness.standby import await_status, catch_up, report, run_on
from harness.wire import fill

EXPORTED = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
]


@pytest.fixture
def sites(new_sites):
    sites = new_sites(round_trip_seconds=0)
    sites.start()
    return sites


def definitions_of(node):
    exported = Api(node.http_url()).get("definitions")
    return {section: exported[section] for section in EXPORTED}


def await_error(node, text):
    await_status(node, lambda status: text in (status["error"] or ""), f"an error that says {text!r}")


def await_role(node, role):
    await_status(node, lambda status: status["role"] == role, f"the role {role}")


def refusal_of(node, *arguments):
    done = run_on(node, *arguments)
    assert done.returncode == 1, done.stdout
    return done.stderr


def test_a_standby_takes_no_clients_and_no_changes_and_says_how_far_behind_it_is(sites, tmp_path):
    with channel_on(sites.a) as channel:
        publish(channel, declare(channel, "q"), numbered(3))
    status, api = catch_up(sites.b), Api(sites.b.http_url())
    assert (status["role"], status["lag_messages"], status["queues"][0]["messages"]) == ("standby", 0, 3)
    assert api.get("standby")["queues"][0]["name"] == "q"
    assert len(report(sites.a, "standby", "status")["standbys"]) == 1
    assert "Lag: 0 messages" in run_on(sites.b, "standby", "status").stdout
    scrape = Scrape(sites.b)
    assert (scrape.value("leveret_standby_connected"), scrape.value("leveret_standby_lag_messages")) == (1, 0)
    alerts = (REPOSITORY / "node/deploy/prometheus/alerts.yml").read_text()
    assert all(scrape.value(name) >= 0 for name in re.findall(r"leveret_standby_\w+", alerts))

    with pytest.raises(AMQPError, match="this site is a standby"), connected(sites.b.url()):
        pass
    for method, path, body in [
        ("GET", "health/checks/ready-to-serve-clients", None),
        ("PUT", "users/eve", {"password": "x", "tags": ""}),
        ("PUT", "queues/%2F/other", {"durable": True}),
        ("DELETE", "queues/%2F/q", None),
        ("DELETE", "queues/%2F/q/contents", None),
        ("POST", "queues/%2F/q/get", {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}),
        (
            "POST",
            "exchanges/%2F/amq.default/publish",
            {"routing_key": "q", "payload": "", "payload_encoding": "string", "properties": {}},
        ),
    ]:
        reply = api.request(method, path, body)
        assert (reply.status, "standby" in reply.text) == (503, True), f"{method} {path}: {reply.text}"

    assert run_on(sites.b, "standby", "promote").returncode == 1, "there is no terminal to ask on"
    assert report(sites.b, "standby", "promote", "--rehearse")["queues"][0]["error"] is None
    sites.cut(stays_down=True)
    cut_at = now_ms()
    await_status(
        sites.b, lambda it: it["error"] and it["lag_messages"] is None and it["lag_seconds"] > 1, "the lag to grow"
    )
    assert "needs the primary" in run_on(sites.b, "standby", "switchover", "--yes").stderr
    assert "follows no primary" in refusal_of(sites.b, "standby", "promote", "--rehearse")
    backup = report(sites.b, "backup", tmp_path / "stale.backup")
    assert (backup["messages"], cut_at - 5000 < backup["time"] < cut_at + 100) == (3, True)
    assert sites.secret not in sites.a.output() + sites.b.output()


def test_definitions_follow_and_links_wait_for_the_promotion(sites):
    api = Api(sites.a.http_url())
    api.put("vhosts/shop", {"description": "d", "tags": "t"})
    api.add_user("app", vhost="shop", write="^w")
    api.put("topic-permissions/shop/app", {"exchange": "amq.topic", "write": "^a", "read": "^b"})
    api.put("policies/shop/p", {"pattern": "^q", "definition": {"max-length": 5}})
    api.put("vhost-limits/shop/max-queues", {"value": 2})
    with channel_on(sites.a) as channel:
        channel.exchange_declare("x", "topic", durable=True)
        channel.queue_bind(declare(channel, "again"), "x", "k.#")
        channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "x", "private")
        publish(channel, "again", ["old"])
        catch_up(sites.b)
        channel.queue_delete("again")
        channel.queue_bind(declare(channel, "again"), "x", "other")
        publish(channel, "again", ["new"])
    api.delete("policies/shop/p")
    value = {"src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
    api.put("parameters/shovel/%2F/s", {"value": value})
    await_status(sites.b, lambda status: len(status["queues"]) == 3, "the shovel's queues")
    assert catch_up(sites.b)["set_aside"] == []
    assert definitions_of(sites.b) == definitions_of(sites.a)
    assert "primary" in Api(sites.b.http_url()).get("shovels")[0]["reason"]

    assert report(sites.b, "standby", "promote", "--yes")["links"] == 1
    with channel_on(sites.b) as channel:
        assert marked(drain(channel, "again")) == ["new*"]
        publish(channel, "in", ["moved"])
        await_ready_count(channel, "out", 1)


def test_a_switchover_keeps_priorities_counts_delays_and_times(sites):
    with channel_on(sites.a) as channel:
        declare(channel, "ranked", max_priority=5)
        publish(channel, "ranked", ["low"], priority=1, delivery_mode=1)
        publish(channel, "ranked", ["high"], priority=5)
        publish(channel, declare(channel, "retried", "quorum"), ["seen", "unseen"])
        channel.basic_reject(get(channel, "retried").tag)
        publish(
            channel, declare(channel, "later", "quorum"), ["x"], headers={"x-opt-delivery-time": now_ms() + HOUR_MS}
        )
        publish(channel, declare(channel, "log", "stream"), numbered(5))
        declare(channel, "brief", message_ttl=3000, **dead_letters_to(declare(channel, "dead")))
        catch_up(sites.b)
        publish(channel, "brief", ["expires once"])
    report(sites.b, "standby", "switchover", "--yes")
    with channel_on(sites.b) as channel:
        assert marked(drain(channel, "ranked")) == ["high", "low"]
        retried = drain(channel, "retried")
        assert (marked(retried), retried[0].headers["x-delivery-count"]) == (["seen*", "unseen"], 1)
        assert (ready_count(channel, "later"), Api(sites.b.http_url()).get("queues/%2F/later")["messages_delayed"]) == (
            0,
            1,
        )
        assert bodies(stream_reader(channel.connection, "log", 3).take(2)) == ["3", "4"]
        await_ready_count(channel, "dead", 1)


def test_only_the_chosen_vhosts_are_copied(new_sites):
    sites = new_sites(round_trip_seconds=0)
    sites.b.config += ["standby.vhosts.1 = wanted", "standby.vhosts.2 = othre"]
    sites.start()
    for vhost in ("wanted", "other"):
        Api(sites.a.http_url()).put(f"vhosts/{vhost}")
        Api(sites.a.http_url()).put(f"queues/{vhost}/q", {"durable": True})
    assert [queue["vhost"] for queue in catch_up(sites.b)["queues"]] == ["wanted"]
    assert [vhost["name"] for vhost in Api(sites.b.http_url()).get("vhosts")] == ["/", "wanted"]
    assert "that the primary lacks" in refusal_of(sites.b, "standby", "promote", "--rehearse")
    assert sites.b.complaints("othre")
    status = report(sites.b, "standby", "status")
    assert (status["missing_vhosts"], status["uncopied_vhosts"]) == (["othre"], ["/", "other"])
    for arguments in (["promote"], ["switchover"], ["switchover", "--yes"]):
        assert "unserved: '/', 'other'" in run_on(sites.b, "standby", *arguments).stdout


def test_a_standby_that_was_away_gets_only_what_is_left_and_compressed(sites):
    with channel_on(sites.a) as channel:
        publish(channel, declare(channel, "q"), ["transient"], delivery_mode=1)
    catch_up(sites.b)
    sites.b.kill()
    sites.a.kill()
    sites.a.start()
    fill(sites.a.url(), "q", ["gone" * 500] * 1000)
    with channel_on(sites.a) as channel:
        channel.queue_purge("q")
    fill(sites.a.url(), "q", [f"{number} " + "kept" * 500 for number in range(1000)])
    before = sites.wans[0].carried_bytes
    sites.b.start()
    status = catch_up(sites.b)
    assert (status["queues"][0]["messages"], status["set_aside"]) == (1000, [])
    assert sites.wans[0].carried_bytes - before < 200_000


def test_a_standby_follows_neither_a_stranger_nor_a_primary_that_came_back_empty(sites):
    with channel_on(sites.a) as channel:
        publish(channel, declare(channel, "q"), ["precious"])
    catch_up(sites.b)
    sites.a.kill()
    sites.a.wipe()
    sites.a.environment["LEVERET_STANDBY_SECRET"] = new_secret()
    sites.a.start()
    await_error(sites.b, "no standby secret in common")
    sites.a.kill()
    sites.a.environment["LEVERET_STANDBY_SECRET"] = sites.secret
    sites.a.start()
    await_error(sites.b, "holds other data")
    assert report(sites.b, "standby", "status")["queues"][0]["messages"] == 1

    report(sites.b, "standby", "promote", "--yes")
    eventually(lambda: all(node.complaints("both sites serve") for node in (sites.a, sites.b)), "both to warn")
    report(sites.b, "standby", "demote", "--yes")
    assert catch_up(sites.b)["queues"] == []


def test_a_standby_that_cannot_store_a_queue_is_neither_backed_up_nor_switched_to(new_sites, tmp_path):
    sites, file = new_sites(round_trip_seconds=0), tmp_path / "partial.backup"
    sites.b.config.append("disk_free_limit.absolute = 100PB")
    sites.standby.start()
    assert "has copied nothing yet" in refusal_of(sites.b, "backup", file)
    sites.cut(stays_down=True)
    sites.primary.start()
    with channel_on(sites.a) as channel:
        publish(channel, declare(channel, "q"), "abc")
    sites.cut(stays_down=False)
    status = await_status(sites.b, lambda it: any(queue["error"] for queue in it["queues"]), "the queue's error")
    assert status["lag_messages"] == 3
    assert "could not finish" in refusal_of(sites.b, "standby", "switchover", "--yes")
    sites.cut(stays_down=True)
    await_status(sites.b, lambda it: it["error"], "the cut")
    assert "not yet copied queue 'q'" in refusal_of(sites.b, "backup", file)
    assert not file.exists()


@pytest.mark.slow
def test_a_site_that_is_demoted_and_promoted_while_alone_still_supersedes_the_old_primary(sites):
    catch_up(sites.b)
    sites.a.kill()
    for command in ("demote", "promote"):
        report(sites.b, "standby", command, "--yes")
    sites.a.start()
    await_role(sites.a, "superseded")


@pytest.mark.slow
def test_a_promotion_that_the_old_primary_never_heard_of_can_be_taken_back(sites):
    catch_up(sites.b)
    sites.a.kill()
    for command in ("promote", "demote"):
        report(sites.b, "standby", command, "--yes")
    sites.a.start()
    catch_up(sites.b)
    assert report(sites.a, "standby", "status")["role"] == "primary"


@pytest.mark.slow
def test_neither_a_silent_address_nor_another_standby_keeps_the_old_primary_serving(new_sites, new_node):
    sites = new_sites(round_trip_seconds=0)
    with socket.create_server(("127.0.0.1", 0)) as silent, reserved_port() as port:
        third = new_node(f"standby.listeners.tcp.1 = 127.0.0.1:{port}")
        third.environment["LEVERET_STANDBY_SECRET"] = sites.secret
        ports = {7: silent.getsockname()[1], 8: port, 9: port}
        sites.b.config += [f"standby.primary.{number} = 127.0.0.1:{it}" for number, it in ports.items()]
        sites.start()
        catch_up(sites.b)
        sites.a.kill()
        report(sites.b, "standby", "promote", "--yes")
        third.start()
        report(third, "standby", "demote", "--yes")
        catch_up(third)
        sites.a.start()
        with pytest.raises(AMQPError, match="superseded"), connected(sites.a.url()):
            pass
        report(sites.a, "standby", "demote", "--yes")
        catch_up(sites.a)
        assert len(report(sites.b, "standby", "status")["standbys"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("way", ["forget", "leave"])
def test_the_classic_queues_of_a_node_that_goes_are_copied_again(new_sites, way):
    sites = new_sites(sizes=(1, 3), round_trip_seconds=0)
    sites.start()
    staying, _, going = sites.standby.nodes
    with channel_on(sites.a) as channel:
        for name in numbered(6):
            publish(channel, declare(channel, name), "abc")
    catch_up(staying)
    assert going.name in [queue["node"] for queue in Api(staying.http_url()).get("queues")]
    if way == "forget":
        going.kill()
        time.sleep(2)
    done = operate(staying, "forget", going.name, "--yes") if way == "forget" else operate(going, "leave", "--yes")
    assert done.returncode == 0, done.stderr
    assert [queue["messages"] for queue in catch_up(staying)["queues"]] == [3] * 6


def test_sites_meet_over_tls_only_if_both_use_it(new_sites, tmp_path):
    sites, authority = new_sites(round_trip_seconds=0), Certificate.authority(tmp_path)
    with_tls = ["standby.tls = true", *authority.issue("/CN=site").options(authority)]
    sites.a.config += with_tls
    sites.start()
    await_error(sites.b, "`standby.tls` must be the same")
    sites.b.kill()
    sites.b.config += with_tls
    sites.b.start()
    catch_up(sites.b)


def test_a_node_with_no_standby_secret_does_not_start(new_node):
    assert "LEVERET_STANDBY_SECRET" in new_node("standby.listeners.tcp.1 = 127.0.0.1:0").fail_to_start()
