"""`leveret migrate` from one Leveret to another. `test_migration_rabbitmq.py` has RabbitMQ at one end."""

import os
import pty
import signal
import subprocess

import pytest

from harness.api import Api
from harness.certificates import LISTENER, Certificate, tls_port
from harness.client import (
    bodies,
    confirming,
    connected,
    declare,
    drain,
    eventually,
    get,
    numbered,
    publish,
    ready_count,
    subscribe,
)
from harness.control import ctl, run
from harness.migration import (
    PREFETCH,
    address,
    attempt,
    check_refusals_lose_nothing,
    command,
    counts,
    fill,
    halfway,
    leftovers,
    migrate,
    read,
)
from harness.node import Node, serving
from harness.site import Site, site_on

pytestmark = pytest.mark.leveret_only


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    source, target = (Node(tmp_path_factory.mktemp(side), f"cluster_name = {side}") for side in ["source", "target"])
    with serving(source), serving(target):
        yield [source, target]


@pytest.fixture
def old(nodes):
    with site_on(nodes[0]) as site:
        yield site


@pytest.fixture
def new(nodes, old):
    """The same vhost on the target, still empty."""
    Api(nodes[1].http_url()).put(f"vhosts/{old.vhost}")
    with connected(nodes[1].url(vhost=old.vhost)) as connection:
        yield Site(nodes[1], old.vhost, confirming(connection))
    Api(nodes[1].http_url()).delete(f"vhosts/{old.vhost}")


@pytest.fixture
def only(old):
    return f"--vhost={old.vhost}"


def test_the_plan_names_what_applies_and_nothing_changes_without_consent(nodes, old, new, only):
    empty = migrate(*nodes, only, "--dry-run")
    assert "Cannot carry over:\n  - The password and tags of user 'guest'" in empty
    for subject in ["TTL", "Stream offsets", "user-id", "unacked", "Exclusive", "Delayed", "Delivery counts"]:
        assert subject not in empty
    publish(old.channel, declare(old.channel, "jobs\x1b[2J", "quorum", message_ttl=60_000), "abc")
    publish(old.channel, declare(old.channel, "log", "stream"), "ab")
    get(old.channel, "jobs\x1b[2J")
    old.channel.queue_declare("mine", exclusive=True)
    old.channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    publish(old.channel, "", "a", exchange="later", headers={"x-delay": 60_000})
    before = new.api.get("definitions")
    refused = attempt(*nodes, only)
    assert (refused.returncode, "pass --yes" in refused.stderr) == (1, True)
    assert refused.stdout == migrate(*nodes, only, "--dry-run")
    for subject in [
        "TTL clocks of queues",
        "Stream offsets",
        "unacked messages",
        "Exclusive queues",
        "Delayed messages",
    ]:
        assert f"{subject} (1)" in refused.stdout
    assert "about 2 messages move" in refused.stdout
    assert "'jobs\\u{1b}[2J'" in refused.stdout
    assert new.api.get("definitions") == before


@pytest.mark.parametrize(("answer", "status", "moved"), [("n", 1, 0), ("y", 0, 3)])
def test_on_a_terminal_it_asks_and_draws_a_bar(nodes, old, new, only, answer, status, moved):
    publish(old.channel, declare(old.channel, "q"), "abc")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    options = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.DEVNULL, "env": {"TERM": "xterm"}}
    assert subprocess.run(command(*nodes, only), **options, timeout=30, check=False).returncode == status
    shown = os.read(keyboard, 1 << 16).decode()
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert "Go ahead?" in shown
    assert ("/3 messages" in shown) == bool(moved)
    assert ready_count(old.channel, "q") == 3 - moved


def test_messages_keep_their_order_keys_and_properties(nodes, old, new, only):
    old.channel.exchange_declare("x", "topic", durable=True)
    for kind in ["classic", "quorum"]:
        old.channel.queue_bind(declare(old.channel, kind, kind), "x", "#")
    headers = {"n": 1, "nested": {"list": [1, "two"]}, "CC": ["elsewhere"]}
    properties = {"headers": headers, "priority": 3, "message_id": "m", "expiration": "900000", "user_id": "guest"}
    publish(old.channel, "a.b", numbered(20), exchange="x", **properties)
    publish(old.channel, "classic", ["", "large" * 100_000], delivery_mode=1)
    old.channel.basic_nack(get(old.channel, "quorum").tag)
    assert counts(migrate(*nodes, only)) == {"classic": [22, 0, 22], "quorum": [20, 0, 20]}
    classic, quorum = drain(new.channel, "classic"), drain(new.channel, "quorum")
    assert bodies(classic) == [*numbered(20), "", "large" * 100_000]
    assert sorted(bodies(quorum)) == sorted(numbered(20))
    for message in classic[:20] + quorum:
        assert (message.routing_key, message.properties.delivery_mode) == ("a.b", 2)
        assert {name: getattr(message.properties, name) for name in properties} == properties
    assert (classic[-1].exchange, classic[-1].properties.delivery_mode) == ("", 1)
    new.channel.queue_declare("quorum", durable=True)
    assert leftovers(nodes[1]) == []


@pytest.mark.parametrize("tags", ["administrator", "administrator,impersonator"])
def test_a_user_without_permissions_borrows_them_and_keeps_its_password(nodes, old, new, only, tags):
    old.api.add_user("mover", "administrator", old.vhost, read="^$")
    new.api.put("users/mover", {"password": "p@ss/word", "tags": tags})
    publish(old.channel, declare(old.channel, "q"), "a", user_id="guest")
    login = {"LEVERET_TO_USER": "mover", "LEVERET_TO_PASSWORD": "p@ss/word"}
    output = migrate(address(nodes[0], "mover:mover"), nodes[1].http_url() + "/#/queues", only, **login)
    [message] = drain(new.channel, "q")
    kept = "impersonator" in tags
    assert message.properties.user_id == ("guest" if kept else None)
    assert message.headers == ({} if kept else {"x-original-user-id": "guest"})
    assert ("x-original-user-id" in output) != kept
    assert Api(new.api.url, "mover", "p@ss/word").get("whoami")["tags"] == tags.split(",")
    assert [site.api.get(f"permissions/{old.vhost}/mover")["read"] for site in (old, new)] == ["^$", "^$"]


def test_a_killed_move_resumes_and_an_interrupted_one_repeats_nothing(nodes, old, new, only):
    total = 2000
    old.channel.queue_declare("a", durable=True, auto_delete=True)
    fill(old.channel, "a", numbered(1000))
    for side in (old, new):
        side.api.add_user("lender", "administrator", None)
    ends = [address(node, "lender:lender") for node in nodes]
    with halfway(ends[0], nodes[1], only, login="lender:lender"):
        assert 0 < ready_count(old.channel, "a") < 1000
    arrived = counts(migrate(*ends, only))["a"][2]
    assert 1000 <= arrived <= 1000 + PREFETCH
    assert list(dict.fromkeys(bodies(read(nodes[1], new.vhost, "a", arrived)))) == numbered(1000)
    assert [site.api.get("users/lender/permissions") for site in (old, new)] == [[], []]

    fill(old.channel, declare(old.channel, "b", "quorum"), numbered(total))
    with halfway(*nodes, only) as (process, wan):
        process.send_signal(signal.SIGINT)
        wan.release()
        assert (process.wait(), "interrupted" in process.stderr.read()) == (1, True)
    assert 0 < ready_count(old.channel, "b") == total - ready_count(new.channel, "b")
    migrate(*nodes, only)
    assert bodies(read(nodes[1], new.vhost, "b", total)) == numbered(total)
    assert leftovers(nodes[1]) == []


def test_a_stream_is_copied_once_across_a_kill_and_only_what_is_new_goes_back(nodes, old, new, only):
    total = 1200
    fill(old.channel, declare(old.channel, "s", "stream"), numbered(total))
    with halfway(*nodes, only):
        publish(new.channel, "s", ["native"])
    assert 0 < counts(migrate(*nodes, only))["s"][0] < total
    copied = bodies(read(nodes[1], new.vhost, "s", total + 1, stream_offset="first"))
    assert [body for body in copied if body != "native"] == numbered(total)
    assert counts(migrate(*reversed(nodes), only)) == {"s": [1, total + 1, total + 1]}
    assert counts(migrate(*nodes, only)) == {"s": [0, total + 1, total + 1]}


def test_a_stream_that_was_declared_again_on_either_side_is_copied_from_its_start(nodes, old, new, only):
    publish(old.channel, declare(old.channel, "s", "stream"), "abc")
    migrate(*nodes, only)
    old.channel.queue_delete("s")
    publish(old.channel, declare(old.channel, "s", "stream"), "vwxyz")
    migrate(*nodes, only)
    assert bodies(read(nodes[1], new.vhost, "s", 8, stream_offset="first")) == list("abcvwxyz")
    new.channel.queue_delete("s")
    publish(new.channel, declare(new.channel, "s", "stream"), numbered(9))
    assert counts(migrate(*nodes, only)) == {"s": [5, 5, 14]}


def test_messages_that_the_target_refuses_outlast_their_delivery_limit(nodes, old, new, only):
    check_refusals_lose_nothing(nodes[0], nodes[1], old.channel, new.channel, old.vhost)


def test_a_full_or_silent_queue_fails_with_nothing_lost_and_the_others_move(nodes, old, new, only):
    declare(new.channel, "full", max_length=2, overflow="reject-publish")
    publish(old.channel, declare(old.channel, "full"), "abcde")
    publish(old.channel, declare(old.channel, "held", single_active_consumer=True), "abc")
    publish(old.channel, declare(old.channel, "plain"), "ab")
    subscribe(old.channel.connection, "held", prefetch=1).take(1)
    done = attempt(*nodes, only, "--yes", "--timeout=1")
    assert done.returncode == 1
    assert "the target has refused 3 messages" in done.stderr
    assert "it holds 2 messages, and has delivered none" in done.stderr
    assert counts(done.stdout) == {"full": [2, 3, 2], "held": [0, 2, 0], "plain": [2, 0, 2]}


@pytest.mark.slow
def test_a_second_migration_is_kept_out(nodes, old, new, only):
    fill(old.channel, declare(old.channel, "q"), numbered(2000))
    with halfway(*nodes, only):
        assert "another migration" in attempt(*nodes, only, "--yes", "--timeout=1").stderr


def test_a_blocked_target_is_named_and_nothing_is_lost(nodes, old, new, only):
    publish(old.channel, declare(old.channel, "q"), "abc")
    ctl(nodes[1], "set_disk_free_limit", "1000000GB")
    try:
        eventually(lambda: new.api.request("GET", "health/checks/alarms").status == 503)
        # The health check measures afresh, while publishers are blocked only from the node's next round on.
        eventually(lambda: nodes[1].complaints("publishers are blocked"))
        done = attempt(*nodes, only, "--yes", "--timeout=1")
    finally:
        ctl(nodes[1], "set_disk_free_limit", "50MB")
    assert (done.returncode, "the target has blocked publishers" in done.stderr) == (1, True)
    assert bodies(drain(old.channel, "q")) == list("abc")


def test_links_arrive_paused_and_a_cut_over_starts_those_that_ran(nodes, old, new, far, only):
    for name in ["running", "resting"]:
        old.shovel(name, src_queue=name, dest_queue="out")
    old.upstream("far", far.url)
    old.federate("^amq.topic$")
    old.await_links(count=3)
    old.api.put(f"parameters/shovel/{old.vhost}/resting/pause")

    def states(site):
        return {it.get("name", it.get("exchange")): it.get("state", it.get("status")) for it in site.links()}

    assert "guest:guest" not in migrate(*nodes, only)
    new.federate("^amq.(topic|direct)$")
    links = new.await_links("stopped", count=4)
    assert new.api.request("DELETE", f"federation-links/vhost/{new.vhost}/{links[-1]['id']}/pause").status == 400
    # A cut-over that fails has paused the source's links, and must still know that they ran.
    declare(new.channel, "full", max_length=0, overflow="reject-publish")
    publish(old.channel, declare(old.channel, "full"), "a")
    assert "stay stopped on both sides" in attempt(*nodes, only, "--yes", "--cut-over").stderr
    assert {*states(old).values(), *states(new).values()} == {"stopped"}
    new.channel.queue_delete("full")
    migrate(*nodes, only, "--cut-over")
    eventually(lambda: states(new) == {"running": "running", "resting": "stopped", "amq.topic": "running"})
    old.await_links("stopped", count=3)


def test_going_back_from_an_unfinished_cut_over_starts_the_links_again(nodes, old, new, only):
    old.shovel(src_queue="in", dest_queue="out")
    declare(new.channel, "full", max_length=0, overflow="reject-publish")
    publish(old.channel, declare(old.channel, "full"), "a")
    assert attempt(*nodes, only, "--yes", "--cut-over").returncode == 1
    old.await_links("stopped")
    migrate(*reversed(nodes), only, "--cut-over")
    old.await_links("running")
    new.await_links("stopped")


def test_live_federates_queues_but_no_exchange_until_the_cut_over(nodes, old, new, only):
    policy = {"pattern": "q|topic", "definition": {"max-length": 99, "federation-upstream-set": "all"}}
    old.api.put(f"policies/{old.vhost}/mine", policy)
    for name in ["q", "idle"]:
        publish(old.channel, declare(old.channel, name), "abc")
    old.channel.queue_declare("brief", auto_delete=True)
    migrate(*nodes, only, "--live")
    assert {link["queue"] for link in new.await_links(count=2)} == {"q", "idle"}
    assert new.api.get(f"queues/{new.vhost}/q")["effective_policy_definition"]["max-length"] == 99
    assert bodies(subscribe(new.channel.connection, "q").take(3)) == list("abc")
    assert counts(migrate(*nodes, only, "--cut-over"))["idle"] == [3, 0, 3]
    assert leftovers(nodes[1]) == []
    assert new.api.get(f"policies/{new.vhost}") == old.api.get(f"policies/{old.vhost}")


def test_an_import_can_be_tried_and_can_skip_what_is_invalid(old):
    queues = [{"name": "bad", "arguments": {"x-max-length": -1}}, {"name": "good"}]
    for query, declared in [("dry_run=true&skip_invalid=true", []), ("skip_invalid=true", ["good"])]:
        [refused] = old.api.post(f"definitions/{old.vhost}?{query}", {"queues": queues})["refused"]
        assert (refused["section"], refused["index"], "x-max-length" in refused["reason"]) == ("queues", 0, True)
        assert [queue["name"] for queue in old.api.get(f"queues/{old.vhost}")] == declared


def test_https_leads_to_amqps_and_both_are_verified(nodes, old, only, new_node, tmp_path):
    authority = Certificate.authority(tmp_path)
    server = authority.issue("/CN=new", "subjectAltName = IP:127.0.0.1")
    https = ["management.ssl.ip = 127.0.0.1", "management.ssl.port = 0", *server.options(authority, "management.ssl")]
    target = new_node(LISTENER, *server.options(authority), *https)
    target.start()
    [port] = [it["port"] for it in Api(target.http_url()).get("overview")["listeners"] if it["protocol"] == "https"]
    url = f"https://guest:guest@127.0.0.1:{port}"
    publish(old.channel, declare(old.channel, "q"), ["large" * 200_000] * 5)
    assert "certificate" in attempt(nodes[0], url, only, "--yes").stderr
    output = migrate(nodes[0], url, only, f"--ca-file={authority.file}")
    assert f"amqps://127.0.0.1:{tls_port(target)}" in output
    assert counts(output) == {"q": [5, 0, 5]}


def test_mistakes_are_named_and_show_no_password(nodes):
    source, target = (address(node) for node in nodes)
    for arguments, cause in [
        ([source, source.replace("127.0.0.1", "localhost")], "the same cluster"),
        ([address(nodes[0], "guest:s3cret"), target], "refuses the login of user 'guest'"),
        ([address(nodes[0], "guest:1/s3cret"), target], "percent-encode"),
        ([address(nodes[0], "guest:s3cret#1"), target], "percent-encode"),
        ([nodes[0].url("guest", "s3cret"), target], "must begin with http://"),
        ([nodes[0].http_url(), target], "LEVERET_FROM_USER"),
        ([source, target, "--vhost=absent"], "no vhost 'absent'"),
        ([source, target, "--to-amqp", nodes[1].url("guest", "s3cret")], "only a host and a port"),
    ]:
        done = attempt(*arguments, "--yes")
        assert (done.returncode, cause in done.stderr, "s3cret" in done.stderr) == (1, True, False)
    secret = address(nodes[0], "guest:s3cret")
    for arguments in [[secret], [f"--yes={secret}"], ["--timeout", secret], [f"--form={secret}"], [f"--from{secret}"]]:
        done = run("migrate", *arguments)
        assert (done.returncode, "s3cret" in done.stderr) == (2, False), done.stderr
