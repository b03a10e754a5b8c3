//! One publisher and one consumer on a queue, over AMQP 1.0. Every message is checked.

mod client;
mod load;

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::value_parser;
use serde_json::json;

use crate::amqp::{UriText, with_queue};
use crate::interrupt::stop_on_signal;
use crate::units::{format_bytes, format_count, parse_bytes, parse_duration};
use client::Client;
use load::Load;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The broker, as amqp://user:password@host:port/vhost. The queue is made and deleted over AMQP 0-9-1
    #[arg(long)]
    uri: UriText,

    /// Type of the queue
    #[arg(long, default_value = "quorum", value_parser = ["classic", "quorum"])]
    queue_type: String,

    /// Messages to pass through it, all durable
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..=1 << 31))]
    messages: u32,

    /// Body size, from 8B to 64KiB
    #[arg(long = "size", value_name = "SIZE", default_value = "1KiB", value_parser = body_bytes)]
    body_bytes: u64,

    /// Most messages that the publisher has unsettled, if the broker gives it the credit
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    confirm_window: u32,

    /// The consumer's credit. It accepts what it has, and renews the credit, ten times as often
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    credit: u32,

    /// Fail when the broker leaves something undone for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    stall_timeout: Duration,

    /// Print the result as one JSON document in place of text
    #[arg(long)]
    json: bool,
}

fn body_bytes(text: &str) -> Result<u64, String> {
    Some(parse_bytes(text)?).filter(|it| (8..=64 << 10).contains(it)).ok_or_else(|| "expected 8B to 64KiB".to_owned())
}

pub fn run(options: &Options) -> Result<()> {
    let (uri, stop) = (options.uri.parse().context("--uri")?, stop_on_signal()?);
    let (name, load) = (format!("leveret-bench-{:08x}", rand::random::<u32>()), Load::new(options, &stop));
    let (product, seconds) = with_queue(&uri, &name, &options.queue_type, options.stall_timeout, |broker| {
        let attach = |is_receiver| Client::attach(&uri, &format!("/queues/{name}"), is_receiver, options.stall_timeout);
        let (mut publisher, mut consumer, began) = (attach(false)?, attach(true)?, Instant::now());
        thread::scope(|scope| {
            let publishing = scope.spawn(|| load.publish(&mut publisher).context("while publishing"));
            let consumed = load.consume(&mut consumer).context("while consuming");
            publishing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(consumed)
        })?;
        let seconds = began.elapsed().as_secs_f64();
        publisher.close().and_then(|()| consumer.close()).map(|()| (broker.product.unwrap_or_default(), seconds))
    })?;
    let (Options { messages, body_bytes, queue_type, .. }, rate) = (options, f64::from(options.messages) / seconds);
    let text = if options.json {
        let (address, rate) = (uri.address, json!(rate));
        json!({ "product": product, "address": address, "queue_type": queue_type, "body_bytes": body_bytes,
            "messages": messages, "seconds": seconds, "messages_per_second": rate })
        .to_string()
    } else {
        let (size, rate) = (format_bytes(*body_bytes), format_count(rate.round() as u64));
        format!(
            "{product} at {}, a {queue_type} queue, bodies of {size}: {rate} accepted and delivered a second",
            uri.address
        )
    };
    writeln!(std::io::stdout(), "{text}").context("cannot print the result")
}
