"""Which message goes first, and to which consumer."""

import random

from harness.client import (
    Consumer,
    await_ready_count,
    bodies,
    dead_letters_to,
    drain,
    get,
    marked,
    numbered,
    publish,
    subscribe,
)


def publish_ranked(channel, queue, ranked, **properties):
    """Each body starts with the digit of its priority."""
    for body in ranked:
        publish(channel, queue, [body], priority=int(body[0]), **properties)


def shuffled(count):
    chance = random.Random(count)
    return [f"{chance.randrange(10)}-{number}" for number in range(count)]


def test_a_classic_backlog_comes_out_stably_sorted(connection, channel, new_queue):
    queue, sent = new_queue(max_priority=9), shuffled(300)
    publish_ranked(connection.channel(), queue, sent)
    await_ready_count(channel, queue, len(sent))
    assert bodies(subscribe(connection, queue).take(len(sent))) == sorted(sent, key=lambda body: -int(body[0]))


def test_a_quorum_queue_has_two_levels_and_starves_neither(connection, channel, new_queue):
    queue, sent = new_queue("quorum"), shuffled(300)
    publish_ranked(connection.channel(), queue, sent)
    await_ready_count(channel, queue, len(sent))
    taken = bodies(subscribe(connection, queue).take(len(sent)))
    assert sorted(taken, key=lambda body: body >= "5") == sorted(sent, key=lambda body: body >= "5")
    assert 55 <= sum(body >= "5" for body in taken[:90]) <= 65  # two high ones for each normal one


def test_the_whole_range_of_an_octet_is_ranked(channel, new_queue):
    queue = new_queue(max_priority=255)
    for priority in (127, 0, 255, 128, 254):
        publish(channel, queue, [str(priority)], priority=priority)
    assert bodies(drain(channel, queue)) == ["255", "254", "128", "127", "0"]


def test_a_closed_channels_messages_return_to_their_own_levels(connection, channel, new_queue):
    queue, holder = new_queue(max_priority=9), connection.channel()
    publish_ranked(channel, queue, ["1a", "5a"])
    assert bodies([get(holder, queue), get(holder, queue)]) == ["5a", "1a"]
    publish_ranked(channel, queue, ["1b", "3b", "5b", "9b"])
    holder.close()
    await_ready_count(channel, queue, 6)
    assert marked(drain(channel, queue)) == ["9b", "5a*", "5b", "3b", "1a*", "1b"]


def test_a_dead_letter_keeps_its_priority(channel, new_queue, queue_type):
    ranked = new_queue(max_priority=9)
    publish_ranked(channel, new_queue(queue_type, max_length=0, **dead_letters_to(ranked)), ["2", "7", "4"])
    await_ready_count(channel, ranked, 3)
    assert bodies(drain(channel, ranked)) == ["7", "4", "2"]


def test_a_queues_ttl_reaches_every_level(connection, channel, new_queue, queue_type, target):
    levels = {"max_priority": 9} if queue_type == "classic" else {}
    publish_ranked(channel, new_queue(queue_type, message_ttl=50, **levels, **dead_letters_to(target)), "094")
    assert sorted(bodies(subscribe(connection, target).take(3))) == list("049")


def test_messages_spill_down_the_consumers_ranks_as_each_fills(connection, channel, queue):
    consumers = {rank: subscribe(connection, queue, prefetch=2, priority=rank) for rank in (0, 1000, -1000, 7)}
    publish(channel, queue, numbered(8))
    assert [body for rank in (1000, 7, 0, -1000) for body in bodies(consumers[rank].take(2))] == numbered(8)


def test_a_preferred_consumer_that_never_acknowledges_leaves_nothing_for_others(connection, channel, queue):
    other = subscribe(connection, queue)
    preferred = Consumer(connection.channel(), queue, auto_ack=True, arguments={"x-priority": 1})
    publish(channel, queue, numbered(10))
    assert bodies(preferred.take(10)) == numbered(10)
    assert other.is_idle()


def test_a_requeued_message_goes_to_a_preferred_newcomer(connection, channel, queue):
    first = subscribe(connection, queue)
    publish(channel, queue, "a")
    [held] = first.take(1)
    newcomer = subscribe(connection, queue, priority=1)
    first.channel.basic_reject(held.tag)
    assert marked(newcomer.take(1)) == ["a*"]
