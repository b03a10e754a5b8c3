"""The stream protocol as the `rstream` client uses it."""

import asyncio
import functools
import time

import pytest
from rstream import (
    AMQPMessage,
    CompressionType,
    Consumer,
    ConsumerOffsetSpecification,
    FilterConfiguration,
    OffsetNotFound,
    OffsetSpecification,
    OffsetType,
    Producer,
    RouteType,
    SuperStreamConsumer,
    SuperStreamCreationOption,
    SuperStreamProducer,
    amqp_decoder,
)

from harness import PATIENCE_SECONDS
from harness.client import bodies, confirming, connected, numbered, publish, stream_reader, unique
from harness.stream_wire import StreamWire


def in_event_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture
def login(stream_broker):
    return {"host": "127.0.0.1", "port": stream_broker.stream_port(), "username": "guest", "password": "guest"}


@pytest.fixture
def stream(stream_broker):
    with StreamWire.opened(stream_broker.stream_port()) as wire:
        return wire.new_stream()


def message(body, publishing_id=None, **sections):
    made = AMQPMessage(body=body.encode(), **sections)
    made.publishing_id = publishing_id
    return made


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.005)


class Inbox:
    def __init__(self):
        self.deliveries = []

    def __call__(self, message, context):
        self.deliveries.append((message, context))

    async def bodies(self, count):
        await until(lambda: len(self.deliveries) >= count)
        return [bytes(message.body).decode() for message, _ in self.deliveries]


async def subscribe(consumer, *stream, start=(OffsetType.FIRST, None), **options):
    inbox, start = Inbox(), ConsumerOffsetSpecification(*start)
    await consumer.subscribe(*stream, inbox, decoder=amqp_decoder, offset_specification=start, **options)
    return inbox


async def send(producer, stream, messages, **options):
    confirms = []
    await producer.send_batch(stream, messages, on_publish_confirm=lambda it: confirms.append(it), **options)
    await until(lambda: len(confirms) == len(messages))
    assert all(it.is_confirmed for it in confirms)


@in_event_loop
async def test_a_consumer_starts_where_it_asks_and_its_offset_is_kept(login, stream):
    async with Producer(**login) as producer, Consumer(**login) as consumer:
        await send(producer, stream, [*map(message, numbered(500))])
        await asyncio.sleep(0.02)
        between = int(time.time() * 1000)
        await asyncio.sleep(0.02)
        await producer.send_wait(stream, message("500"))
        starts = {
            (OffsetType.FIRST, None): 0,
            (OffsetType.OFFSET, 250): 250,
            (OffsetType.TIMESTAMP, between): 500,
            (OffsetType.LAST, None): 500,
            (OffsetType.NEXT, None): 501,
        }
        readers = [Consumer(**login) for _ in starts]
        inboxes = [await subscribe(it, stream, start=start) for it, start in zip(readers, starts, strict=True)]
        await producer.send_wait(stream, message("501"))
        for inbox, first in zip(inboxes, starts.values(), strict=True):
            assert await inbox.bodies(502 - first) == numbered(502 - first, first)
            assert [context.offset for _, context in inbox.deliveries] == list(range(first, 502))
        await asyncio.gather(*(reader.close() for reader in readers))

        with pytest.raises(OffsetNotFound):
            await consumer.query_offset(stream, "app")
        await consumer.store_offset(stream, "app", 77)
        assert await consumer.query_offset(stream, "app") == 77


@in_event_loop
async def test_what_a_named_producer_sends_again_is_confirmed_and_not_stored(login, stream):
    for sequences in (range(10), range(5, 15)):
        async with Producer(**login) as producer:
            await send(producer, stream, [message(str(it), publishing_id=it) for it in sequences], publisher_name="p")
    async with Consumer(**login) as consumer:
        assert await (await subscribe(consumer, stream)).bodies(15) == numbered(15)


@in_event_loop
async def test_sub_entries_arrive_as_single_messages(login, stream):
    async with Producer(**login) as producer, Consumer(**login) as consumer:
        for first, compression in [(0, CompressionType.No), (20, CompressionType.Gzip)]:
            await producer.send_sub_entry(stream, [*map(message, numbered(20, first))], compression)
        inbox = await subscribe(consumer, stream)
        assert await inbox.bodies(40) == numbered(40)
        assert [context.offset for _, context in inbox.deliveries] == list(range(40))


@in_event_loop
async def test_a_filter_skips_the_chunks_of_other_values(login, stream):
    async def region(message):
        return message.application_properties["region"]

    async with Producer(**login, filter_value_extractor=region) as producer, Consumer(**login) as consumer:
        for body, value in enumerate(["eu", "us", "us", "eu"]):
            await producer.send_wait(stream, message(str(body), application_properties={"region": value}))
        inbox = await subscribe(consumer, stream, filter_input=FilterConfiguration(["eu"]))
        assert await inbox.bodies(2) == ["0", "3"]


@in_event_loop
async def test_the_next_single_active_consumer_goes_on_from_the_stored_offset(login, stream):
    async def resume(is_active, event):
        try:
            return OffsetSpecification(OffsetType.OFFSET, await event.consumer.query_offset(stream, "app") + 1)
        except OffsetNotFound:
            return OffsetSpecification(OffsetType.OFFSET, 0)

    options = {"properties": {"single-active-consumer": "true", "name": "app"}, "consumer_update_listener": resume}
    async with Producer(**login) as producer, Consumer(**login) as second:
        await send(producer, stream, [*map(message, numbered(10))])
        async with Consumer(**login) as first:
            active, waiting = await subscribe(first, stream, **options), await subscribe(second, stream, **options)
            assert await active.bodies(10) == numbered(10)
            await first.store_offset(stream, "app", 6)
            assert await first.query_offset(stream, "app") == 6
            assert not waiting.deliveries
        assert await waiting.bodies(3) == numbered(3, 7)


@in_event_loop
async def test_a_super_stream_routes_by_key_and_is_read_as_one(login):
    async def key(message):
        return message.application_properties["key"]

    name, keys = unique("super"), ["us", "eu", "asia"]
    creation = SuperStreamCreationOption(n_partitions=0, binding_keys=keys)
    options = {"super_stream_creation_option": creation, "routing_extractor": key, "routing": RouteType.Key}
    async with SuperStreamProducer(**login, super_stream=name, **options) as producer:
        await producer.send(message("eu", application_properties={"key": "eu"}))
        async with SuperStreamConsumer(**login, super_stream=name) as consumer:
            inbox = await subscribe(consumer)
            assert await inbox.bodies(1) == ["eu"]
            assert inbox.deliveries[0][1].stream == f"{name}-eu"


@in_event_loop
async def test_amqp_0_9_1_shares_the_stream(stream_broker, login, stream):
    async with Producer(**login) as producer, Consumer(**login) as consumer:
        await producer.send_wait(stream, message("native", application_properties={"a": 1}))
        with connected(stream_broker.url()) as connection:
            publish(confirming(connection), stream, ["classic"], headers={"b": 2})
            read = stream_reader(connection, stream, "first").take(2)
        assert bodies(read) == ["native", "classic"]
        assert (read[0].headers["a"], read[0].routing_key) == (1, stream)
        inbox = await subscribe(consumer, stream)
        assert await inbox.bodies(2) == ["native", "classic"]
        assert inbox.deliveries[1][0].application_properties == {b"b": 2}
