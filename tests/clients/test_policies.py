"""Policies, operator policies and a vhost's default queue type, set with `leveret ctl`."""

import json

import pytest
from pika.spec import Basic, Channel

from harness.client import (
    HOUR_MS,
    assert_reply,
    await_ready_count,
    bodies,
    closes_channel,
    dead_letters_to,
    declare,
    drain,
    eventually,
    get,
    is_routable,
    numbered,
    offer,
    publish,
    subscribe,
    unique,
)
from harness.cluster import channel_on
from harness.control import ctl, listed, run_ctl

UNLIMITED = 6


@pytest.fixture
def set_policy(shared_node):
    """Returns the policy's name. Whatever is left is cleared after the test."""
    kinds = {}

    def run(pattern, definition, *options, kind="policy", name=None):
        name = name or unique("policy")
        ctl(shared_node, f"set_{kind}", *options, name, pattern, json.dumps(definition))
        kinds[name] = kind
        return name

    yield run
    for name, kind in kinds.items():
        run_ctl(shared_node, f"clear_{kind}", name)


def await_length_limit(channel, queue, limit):
    def holds():
        channel.queue_purge(queue)
        offer(channel, queue, numbered(UNLIMITED))
        return len(drain(channel, queue))

    eventually(lambda: holds() == limit, f"{queue} to hold {limit} messages")


def test_a_live_queue_follows_a_policy_as_it_is_set_changed_and_cleared(shared_node, channel, queue, set_policy):
    policy = set_policy(queue, {"max-length": 2})
    await_length_limit(channel, queue, 2)
    set_policy(queue, {"max-length": 4}, name=policy)
    await_length_limit(channel, queue, 4)
    ctl(shared_node, "clear_policy", policy)
    await_length_limit(channel, queue, UNLIMITED)


def test_a_new_limit_trims_a_classic_backlog(channel, new_queue, set_policy):
    queue = new_queue()
    publish(channel, queue, "abcd")
    set_policy(queue, {"max-length": 1})
    await_ready_count(channel, queue, 1)
    assert bodies(drain(channel, queue)) == ["d"]


def test_a_later_queue_is_born_with_the_policy_and_redeclares_without_it(
    connection, channel, name, queue_type, target, set_policy
):
    queue = name()
    set_policy(queue, {"message-ttl": 1, "dead-letter-exchange": "", "dead-letter-routing-key": target})
    publish(channel, declare(channel, queue, queue_type), "a")
    assert subscribe(connection, target).take(1)[0].deaths == [(queue, "expired", 1)]
    declare(channel, queue, queue_type)


def test_only_the_policy_of_highest_priority_applies(shared_node, channel, new_queue, set_policy):
    queue = new_queue()
    highest = set_policy(queue, {"max-length": 4}, "--priority", "10")
    set_policy(queue, {"max-length": 2, "max-length-bytes": 1}, "--priority", "9")
    await_length_limit(channel, queue, 4)
    ctl(shared_node, "clear_policy", highest)
    await_length_limit(channel, queue, 1)


@pytest.mark.parametrize(("argument", "policy", "operator"), [(2, 3, 4), (3, 2, 4), (4, 3, 2)])
def test_the_least_of_three_limits_holds(channel, new_queue, queue_type, set_policy, argument, policy, operator):
    queue = new_queue(queue_type, max_length=argument)
    set_policy(queue, {"max-length": policy})
    set_policy(queue, {"max-length": operator}, kind="operator_policy")
    await_length_limit(channel, queue, 2)


def test_an_argument_outranks_a_policy_on_where_dead_letters_go(
    connection, channel, new_queue, queue_type, target, set_policy
):
    queue = new_queue(queue_type, **dead_letters_to(target))
    set_policy(queue, {"max-length": 1, "dead-letter-exchange": "amq.direct", "dead-letter-routing-key": "elsewhere"})
    await_length_limit(channel, queue, 1)
    assert subscribe(connection, target).take(1)[0].deaths == [(queue, "maxlen", 1)]


def test_a_policy_with_a_key_that_the_type_lacks_is_passed_over_whole(channel, new_queue, set_policy):
    classic, quorum = new_queue("classic"), new_queue("quorum")
    set_policy(f"{classic}|{quorum}", {"max-length": 1, "delivery-limit": 5}, "--priority", "1")
    set_policy(f"{classic}|{quorum}", {"max-length": 3})
    await_length_limit(channel, quorum, 1)
    await_length_limit(channel, classic, 3)


def test_apply_to_chooses_among_what_the_pattern_matches(channel, new_queue, set_policy):
    classic, quorum = new_queue("classic"), new_queue("quorum")
    for limit, kind in enumerate(["classic_queues", "quorum_queues", "streams", "exchanges"], start=1):
        set_policy(f"{classic}|{quorum}", {"max-length-bytes": limit}, "--apply-to", kind, "--priority", str(limit))
    await_length_limit(channel, classic, 1)
    await_length_limit(channel, quorum, 2)


def test_a_pattern_matches_anywhere_and_may_look_ahead(channel, new_queue, set_policy):
    spared, limited = new_queue(), new_queue()
    set_policy(f"^(?!{spared}).*({spared[5:-1]}|{limited[5:-1]})", {"max-length": 1}, "-p", "/")
    await_length_limit(channel, limited, 1)
    await_length_limit(channel, spared, UNLIMITED)


def test_a_policy_gives_an_exchange_an_alternate(shared_node, channel, new_exchange, target, set_policy):
    exchange, fallback = new_exchange(), new_exchange("fanout")
    channel.queue_bind(target, fallback)
    policy = set_policy(exchange, {"alternate-exchange": fallback}, "--apply-to", "exchanges")
    eventually(lambda: is_routable(channel, "key", exchange), "the alternate to be used")
    ctl(shared_node, "clear_policy", policy)
    eventually(lambda: not is_routable(channel, "key", exchange), "the alternate to be dropped")


def test_a_policy_expires_an_idle_queue(channel, queue, set_policy):
    set_policy(queue, {"expires": 50})
    eventually(lambda: not is_routable(channel, queue), "the queue to expire")


def test_a_policy_times_consumers_out(channel, wire, name, queue_type, set_policy):
    queue = name()
    set_policy(queue, {"consumer-timeout": 100})
    publish(channel, declare(channel, queue, queue_type), "a")
    wire.call(Basic.Consume(queue=queue), Basic.ConsumeOk)
    wire.expect(Basic.Deliver)
    wire.content()
    assert_reply(wire.expect(Channel.Close), 406, "timed out")


def test_a_policy_delays_retries(connection, channel, name, set_policy):
    queue = name()
    set_policy(queue, {"delayed-retry-type": "all", "delayed-retry-min": HOUR_MS})
    publish(channel, declare(channel, queue, "quorum"), "a")
    channel.basic_reject(get(channel, queue).tag)
    assert subscribe(connection, queue).is_idle()


@pytest.mark.parametrize(
    ("kind", "own", "other"),
    [
        ("policy", "list_policies", "list_operator_policies"),
        ("operator_policy", "list_operator_policies", "list_policies"),
    ],
)
def test_a_policy_is_listed_with_its_kind_until_it_is_cleared(shared_node, set_policy, kind, own, other):
    name = set_policy(r"^none\.", {"max-length": 5}, "--priority", "3", "--apply-to", "queues", kind=kind)
    row = listed(shared_node, own)[name]
    assert json.loads(row.pop("definition")) == {"max-length": 5}
    assert row == {"vhost": "/", "name": name, "pattern": r"^none\.", "apply-to": "queues", "priority": 3}
    assert name in ctl(shared_node, own)
    assert name not in listed(shared_node, other)
    ctl(shared_node, f"clear_{kind}", name)
    assert name not in listed(shared_node, own)


@pytest.mark.parametrize(
    ("command", "pattern", "definition", "named"),
    [
        ("set_policy", "^none", '{"max-lenght": 1}', "max-lenght"),
        ("set_policy", "^none", '{"max-length": -1}', "max-length"),
        ("set_policy", "^none", '{"message-ttl": "1000"}', "message-ttl"),
        ("set_policy", "^none", '{"expires": 0}', "expires"),
        ("set_policy", "^none", '{"overflow": "drop-tail"}', "overflow"),
        ("set_policy", "^none", '{"dead-letter-exchange": 1}', "dead-letter-exchange"),
        ("set_policy", "^none", '{"max-age": "soon"}', "max-age"),
        ("set_policy", "^none", '{"max-priority": 5}', "max-priority"),
        ("set_policy", "^none", "[1]", ""),
        ("set_policy", "^none", "{", ""),
        ("set_policy", "^none(", '{"max-length": 1}', "^none("),
        ("set_policy", r"^(?:(a\1?)b)+$", '{"max-length": 1}', "backreferences"),
        ("set_policy", "((?=a)){4000000000}", '{"max-length": 1}', "too large"),
        ("set_policy", r"(?=\w{20})" * 200, '{"max-length": 1}', "too large"),
        ("set_policy", "^none", '{"delayed-retry-min": 2, "delayed-retry-max": 1}', "delayed-retry-max"),
        ("set_operator_policy", "^none", '{"dead-letter-exchange": "x"}', "dead-letter-exchange"),
    ],
)
def test_a_bad_policy_is_refused_with_what_is_wrong(shared_node, command, pattern, definition, named):
    name = unique("policy")
    done = run_ctl(shared_node, command, name, pattern, definition)
    assert (done.returncode, done.stderr[:7]) == (1, "error: ")
    assert named in done.stderr
    assert name not in listed(shared_node, f"list_{command[4:-1]}ies")


def test_a_policy_that_nothing_can_take_draws_a_warning(node):
    for definition, is_in_vain in [('{"max-age": "1D"}', False), ('{"max-age": "1D", "message-ttl": 5}', True)]:
        done = run_ctl(node, "set_policy", "p", "^none", definition)
        assert (done.returncode, "no effect" in done.stderr) == (0, is_in_vain)


def test_the_default_queue_type_is_for_new_queues_that_name_none(node):
    with channel_on(node) as channel:
        channel.queue_declare("earlier", durable=True)
        assert run_ctl(node, "update_vhost_metadata", "/", "--default-queue-type", "lazy").returncode != 0
        ctl(node, "update_vhost_metadata", "/", "--default-queue-type", "quorum")
        channel.queue_declare("later", durable=True)
        channel.queue_declare("private", exclusive=True)
        declare(channel, "earlier", "classic")
        declare(channel, "explicit", "classic")
        with closes_channel(406, "current is 'quorum'"):
            declare(channel, "later", "classic")
