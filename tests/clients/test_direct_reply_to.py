"""Replies that go straight to the requester's channel."""

from harness.client import REPLY_TO, Consumer, ask_for_replies, bodies, connected, drain, exists, get, numbered, publish


def test_many_requests_are_answered_in_order_through_any_type_of_queue(url, channel, queue):
    replies = Consumer(channel, REPLY_TO, auto_ack=True)
    for number in numbered(20):
        publish(channel, queue, [number], reply_to=REPLY_TO, correlation_id=number, app_id="asker")
    with connected(url) as connection:
        server = connection.channel()
        for asked in drain(server, queue):
            assert (asked.properties.correlation_id, asked.properties.app_id) == (asked.body, "asker")
            publish(server, asked.properties.reply_to, [asked.body])
        assert bodies(replies.take(20)) == numbered(20)


def test_a_reply_may_span_frames_and_ignores_prefetch(connection, channel, target):
    channel.basic_qos(prefetch_count=1)
    replies, address = ask_for_replies(channel, target)
    answers = ["x" * 300_000, "", "short"]
    publish(connection.channel(), address, answers)
    assert bodies(replies.take(3)) == answers


def test_replies_share_the_channels_delivery_tags(channel, target):
    replies, address = ask_for_replies(channel, target)
    publish(channel, address, ["reply"])
    [reply] = replies.take(1)
    publish(channel, target, ["ordinary"])
    assert get(channel, target).tag == reply.tag + 1


def test_a_new_reply_consumer_gets_nothing_meant_for_the_last(connection, channel, target):
    old, old_address = ask_for_replies(channel, target)
    old.cancel()
    new, new_address = ask_for_replies(channel, target)
    publish(channel, old_address, ["late"])
    publish(channel, new_address, ["timely"])
    assert bodies(new.take(1)) == ["timely"]
    assert not exists(connection, queue=old_address)


def test_a_reply_to_a_garbled_address_is_dropped(channel, target):
    replies, address = ask_for_replies(channel, target)
    for garbled in (f"{REPLY_TO}.", f"{REPLY_TO}.not.an.address", address[:-8]):
        publish(channel, garbled, ["lost"])
    assert replies.is_idle()


def test_another_reply_to_is_left_alone(channel, target):
    Consumer(channel, REPLY_TO, auto_ack=True)
    publish(channel, target, "a", reply_to="replies")
    assert get(channel, target).properties.reply_to == "replies"
