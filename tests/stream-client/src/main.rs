//! Usage: `leveret-stream-client PORT SCENARIO STREAM`. It exits with 0 if the broker on that loopback port behaves.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use rabbitmq_stream_client::types::{
    ByteCapacity, HashRoutingMurmurStrategy, Message, OffsetSpecification, RoutingStrategy,
};
use rabbitmq_stream_client::{Consumer, Environment, FilterConfiguration};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, port, scenario, stream] = &std::env::args().collect::<Vec<_>>()[..] else { bail!("three arguments") };
    let broker = Environment::builder().host("127.0.0.1").port(port.parse()?).build().await?;
    if scenario == "super_stream" {
        return super_stream(&broker, stream).await;
    }
    broker.stream_creator().max_age(Duration::from_secs(3600)).max_length(ByteCapacity::GB(1)).create(stream).await?;
    match scenario.as_str() {
        "replay" => replay(&broker, stream).await,
        "deduplication" => deduplication(&broker, stream).await,
        "filter" => filter(&broker, stream).await,
        "single_active_consumer" => single_active_consumer(&broker, stream).await,
        _ => bail!("there is no such scenario"),
    }?;
    Ok(broker.delete_stream(stream).await?)
}

fn message(number: u64) -> Message {
    Message::builder().body(format!("{number:>200}")).publishing_id(number).build()
}

fn number_in(message: &Message) -> u64 {
    str::from_utf8(message.data().expect("a body")).expect("text").trim().parse().expect("a number")
}

async fn take(consumer: &mut Consumer, count: usize) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        numbers.push(number_in(consumer.next().await.context("the consumer has ended")??.message()));
    }
    Ok(numbers)
}

async fn fill(broker: &Environment, stream: &str, numbers: Range<u64>) -> Result<()> {
    let mut producer = broker.producer().name("producer").build(stream).await?;
    let confirms = producer.batch_send_with_confirm(numbers.clone().map(message).collect()).await?;
    let confirmed: BTreeSet<_> = confirms.iter().filter(|it| it.confirmed()).map(|it| it.publishing_id()).collect();
    assert_eq!(confirmed, numbers.collect());
    Ok(producer.close().await?)
}

async fn replay(broker: &Environment, stream: &str) -> Result<()> {
    fill(broker, stream, 0..10_000).await?;
    for (start, first) in [(OffsetSpecification::First, 0), (OffsetSpecification::Offset(7777), 7777)] {
        let mut consumer = broker.consumer().name("app").offset(start).build(stream).await?;
        assert_eq!(take(&mut consumer, 10_000 - first as usize).await?, Vec::from_iter(first..10_000));
        consumer.store_offset(first).await?;
        assert_eq!(consumer.query_offset().await?, first);
        consumer.handle().close().await?;
    }
    Ok(())
}

async fn deduplication(broker: &Environment, stream: &str) -> Result<()> {
    for numbers in [0..100, 50..150, 0..10, 150..151] {
        fill(broker, stream, numbers).await?;
    }
    let mut consumer = broker.consumer().offset(OffsetSpecification::First).build(stream).await?;
    assert_eq!(take(&mut consumer, 151).await?, Vec::from_iter(0..151));
    Ok(consumer.handle().close().await?)
}

async fn filter(broker: &Environment, stream: &str) -> Result<()> {
    let producer = broker.producer().filter_value_extractor(|it| (number_in(it) % 3).to_string()).build(stream).await?;
    for number in 0..9 {
        assert!(producer.send_with_confirm(message(number)).await?.confirmed());
    }
    let wanted = FilterConfiguration::new(vec!["1".to_owned()], false);
    let mut consumer =
        broker.consumer().offset(OffsetSpecification::First).filter_input(Some(wanted)).build(stream).await?;
    assert_eq!(take(&mut consumer, 3).await?, [1, 4, 7]);
    producer.close().await?;
    Ok(consumer.handle().close().await?)
}

async fn single_active_consumer(broker: &Environment, stream: &str) -> Result<()> {
    fill(broker, stream, 0..10).await?;
    let join = || {
        let member = broker.consumer().name("team").enable_single_active_consumer(true);
        let resuming = member.offset(OffsetSpecification::First).consumer_update(|_, context| async move {
            let stored = context.client().query_offset(context.name(), &context.stream()).await;
            stored.map_or(OffsetSpecification::First, |offset| OffsetSpecification::Offset(offset + 1))
        });
        resuming.build(stream)
    };
    let (mut first, mut second) = (join().await?, join().await?);
    assert_eq!(take(&mut first, 10).await?, Vec::from_iter(0..10));
    assert!(tokio::time::timeout(Duration::from_millis(200), second.next()).await.is_err());
    first.store_offset(9).await?;
    assert_eq!(first.query_offset().await?, 9);
    first.handle().close().await?;
    fill(broker, stream, 10..12).await?;
    assert_eq!(take(&mut second, 2).await?, [10, 11]);
    Ok(second.handle().close().await?)
}

async fn super_stream(broker: &Environment, name: &str) -> Result<()> {
    broker.stream_creator().create_super_stream(name, 3, None).await?;
    let by_hash = HashRoutingMurmurStrategy { routing_extractor: &|it| number_in(it).to_string() };
    let mut producer = broker.super_stream_producer(RoutingStrategy::HashRoutingStrategy(by_hash)).build(name).await?;
    for number in 0..60 {
        producer.send(message(number), |_| async {}).await?;
    }
    let mut consumer = broker.super_stream_consumer().offset(OffsetSpecification::First).build(name).await?;
    let (mut numbers, mut partitions) = (BTreeSet::new(), BTreeSet::new());
    while numbers.len() < 60 {
        let delivery = consumer.next().await.context("the consumer has ended")??;
        assert!(numbers.insert(number_in(delivery.message())));
        partitions.insert(delivery.stream().clone());
    }
    assert_eq!(partitions, (0..3).map(|index| format!("{name}-{index}")).collect());
    producer.close().await?;
    consumer.handle().close().await?;
    Ok(broker.delete_super_stream(name).await?)
}
