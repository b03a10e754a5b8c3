//! The result, as JSON and as a table, and the progress line.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::client::Broker;
use super::tally::{Flow, Tally};
use super::workload::Workload;
use crate::latency::{Latencies, Percentiles};
use crate::span::Span;
use crate::table::Table;
use crate::units::{format_bytes, format_count, format_micros};

/// Every key is always there; what does not apply is `null`. Renaming or removing one raises `format_version`.
#[derive(Serialize)]
pub struct Report<'a> {
    benchmark: &'static str,
    format_version: u32,
    broker: Broker,
    workload: &'a Workload,
    elapsed_seconds: f64,
    #[serde(flatten)]
    phases: Phases,
    published: Option<Throughput>,
    confirmed: Option<Throughput>,
    delivered: Option<Throughput>,
    confirm_latency: Option<Percentiles>,
    delivery_latency: Option<Percentiles>,
    /// Each of the run's messages arrived intact, in order and once. A failed check is an error, not a report.
    verified: bool,
    foreign_messages: u64,
    unsent_messages: u64,
    blocked_reason: Option<&'a str>,
    interrupted: bool,
}

#[derive(Default, Serialize)]
pub struct Phases {
    pub bind: Option<Span>,
    /// Opening the publishers' and consumers' connections, one after another.
    pub connect: Span,
    pub load: Span,
}

/// Taken from the start of the run to the last message of its kind, so consumers that lag show a lower rate.
#[derive(Serialize)]
struct Throughput {
    messages: u64,
    body_bytes: u64,
    seconds: f64,
    messages_per_second: f64,
    /// Of bodies, in millions of bytes.
    megabytes_per_second: f64,
}

impl Throughput {
    fn new(Flow { messages, body_bytes, last_ns }: Flow, scheduled_seconds: f64) -> Self {
        let seconds = (last_ns as f64 / 1e9).max(scheduled_seconds);
        let per_second = |amount: f64| if seconds > 0.0 { (amount / seconds * 1e3).round() / 1e3 } else { 0.0 };
        Self {
            messages,
            body_bytes,
            seconds,
            messages_per_second: per_second(messages as f64),
            megabytes_per_second: per_second(body_bytes as f64 / 1e6),
        }
    }

    fn cells(&self) -> [String; 3] {
        let rate = format_count(self.messages_per_second.round() as u64);
        [format_count(self.messages), rate, format!("{:.2}", self.megabytes_per_second)]
    }
}

impl<'a> Report<'a> {
    pub fn new(broker: Broker, workload: &'a Workload, total: &'a Tally, phases: Phases, interrupted: bool) -> Self {
        // At a fixed rate the first message leaves at once, so n of them span only n - 1 gaps.
        let scheduled_seconds =
            workload.rate_per_second.map_or(0.0, |rate| total.published.messages as f64 / rate as f64);
        let throughput = |applies: bool, flow| applies.then(|| Throughput::new(flow, scheduled_seconds));
        // With no count of what was published, only a consumer that misses nothing shows that nothing was lost.
        let drained_in_order =
            workload.checks_messages && workload.consumers_see_everything() && total.foreign_messages == 0;
        Self {
            benchmark: "amqp",
            format_version: 1,
            broker,
            workload,
            elapsed_seconds: total.end_ns as f64 / 1e9,
            phases,
            published: throughput(workload.publishes(), total.published),
            confirmed: throughput(workload.confirms(), total.confirmed),
            delivered: throughput(workload.consumes(), total.delivered),
            confirm_latency: total.confirm_latencies.percentiles(),
            delivery_latency: total.delivery_latencies.percentiles(),
            verified: (workload.publishes() || drained_in_order) && workload.consumes() && !interrupted,
            foreign_messages: total.foreign_messages,
            unsent_messages: total.unsent_messages,
            blocked_reason: total.blocked_reason.as_deref(),
            interrupted,
        }
    }

    fn table(&self) -> Table {
        let timed = self.confirm_latency.is_some() || self.delivery_latency.is_some();
        let latency_headings = Percentiles::HEADINGS.into_iter().filter(|_| timed);
        let mut table = Table::new(["", "messages", "msg/s", "MB/s"].into_iter().chain(latency_headings));
        for (label, throughput, latency) in [
            ("published", &self.published, &None),
            ("confirmed", &self.confirmed, &self.confirm_latency),
            ("delivered", &self.delivered, &self.delivery_latency),
        ] {
            if let Some(throughput) = throughput {
                let latency_cells = latency.iter().flat_map(Percentiles::cells);
                table.row([label.to_owned()].into_iter().chain(throughput.cells()).chain(latency_cells));
            }
        }
        table
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let (foreign, unsent) = (format_count(self.foreign_messages), format_count(self.unsent_messages));
        [
            self.verified.then(|| "Every message arrived intact, in order and once.".to_owned()),
            (self.foreign_messages > 0)
                .then(|| format!("{foreign} messages from before or outside this run were only counted.")),
            (self.unsent_messages > 0)
                .then(|| format!("The rate was not held: {unsent} messages fell due and were never sent.")),
            self.blocked_reason.map(|reason| format!("The broker blocked publishing during the run: {reason}")),
            self.interrupted.then(|| "The run was interrupted, so loss was not checked.".to_owned()),
            Some(self.phases.load.to_string()),
        ]
        .into_iter()
        .flatten()
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}, {:.1} s", self.broker, self.elapsed_seconds)?;
        describe(self.workload, out)?;
        write!(out, "\n{}", self.table())?;
        writeln!(out, "\n{}", self.remarks().collect::<Vec<_>>().join("\n"))
    }
}

fn describe(workload: &Workload, out: &mut fmt::Formatter) -> fmt::Result {
    let counted = |count: u32, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let setting = |name: &str, value: u32, when_zero: &str| match value {
        0 => when_zero.to_owned(),
        _ => format!("{name} {value}"),
    };
    writeln!(out, "{}", counted(workload.queues.into(), &format!("{} queue", workload.queue_type.name())))?;
    if let Some((kind, bindings)) = workload.exchange.zip(workload.bindings) {
        writeln!(out, "a {} exchange with {}", kind.name(), counted(bindings, "binding"))?;
    }
    if workload.publishes() {
        writeln!(
            out,
            "{} {}: {} {}, {}{}",
            counted(workload.publishers_per_queue.into(), "publisher"),
            if workload.fans_out() { "in all" } else { "per queue" },
            format_bytes(workload.body_bytes as u64),
            if workload.persistent { "persistent" } else { "transient" },
            setting("confirm window", workload.confirm_window, "no confirms"),
            workload.rate_per_second.map_or_else(String::new, |rate| format!(", {} msg/s in all", format_count(rate))),
        )?;
    }
    if workload.consumes() {
        writeln!(
            out,
            "{} per queue: {}, {}",
            counted(workload.consumers_per_queue.into(), "consumer"),
            setting("prefetch", workload.prefetch.into(), "no prefetch limit"),
            setting("ack every", workload.ack_every.into(), "no acks"),
        )?;
    }
    Ok(())
}

/// The progress line for one interval.
pub fn status_line(workload: &Workload, interval: &Tally, length: Duration) -> String {
    let part = |label: &str, flow: Flow, latencies: Option<&Latencies>| {
        let rate = format_count((flow.messages as f64 / length.as_secs_f64().max(1e-6)).round() as u64);
        match latencies.and_then(Latencies::percentiles) {
            Some(latency) => format!("{label} {rate}/s (p99 {})", format_micros(latency.p99_us)),
            None => format!("{label} {rate}/s"),
        }
    };
    let parts = [
        interval.blocked_reason.as_ref().map(|_| "BLOCKED".to_owned()),
        workload.publishes().then(|| part("published", interval.published, None)),
        workload.confirms().then(|| part("confirmed", interval.confirmed, Some(&interval.confirm_latencies))),
        workload.consumes().then(|| part("delivered", interval.delivered, Some(&interval.delivery_latencies))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn broker() -> Broker {
        Broker { address: "broker:5672".into(), vhost: "/".into(), product: Some("Leveret 1".into()) }
    }

    fn phases() -> Phases {
        Phases { load: Span { start_unix_seconds: 5.0, seconds: 2.0, generator_cpu_seconds: 0.5 }, ..Phases::default() }
    }

    fn tally() -> Tally {
        let flow = |last_ns| Flow { messages: 2000, body_bytes: 2_048_000, last_ns };
        let mut tally = Tally {
            published: flow(1_000_000_000),
            delivered: flow(2_000_000_000),
            end_ns: 2_000_000_000,
            ..Tally::default()
        };
        tally.delivery_latencies.record_ns(1500);
        tally
    }

    #[test]
    fn the_table_shows_only_what_was_measured() {
        let workload = Workload::from_flags("--confirm-window 0 --consumers 2").unwrap();
        let expected = "\
Leveret 1 at broker:5672, vhost /, 2.0 s
1 classic queue
1 publisher per queue: 1 KiB persistent, no confirms
2 consumers per queue: prefetch 1000, ack every 100

           messages  msg/s  MB/s      p50      p90      p99    p99.9      max
published     2,000  2,000  2.05
delivered     2,000  1,000  1.02  1.50 µs  1.50 µs  1.50 µs  1.50 µs  1.50 µs

Every message arrived intact, in order and once.
The generator used 25% of a core.
";
        assert_eq!(Report::new(broker(), &workload, &tally(), phases(), false).to_string(), expected);
        let status = status_line(&workload, &tally(), Duration::from_secs(2));
        assert_eq!(status, "published 1,000/s  delivered 1,000/s (p99 1.50 µs)");
    }

    #[test]
    fn the_json_keeps_its_shape() {
        let workload = Workload::from_flags("--confirm-window 0").unwrap();
        let expected = json!({
            "benchmark": "amqp",
            "format_version": 1,
            "broker": { "address": "broker:5672", "vhost": "/", "product": "Leveret 1" },
            "workload": {
                "queue_type": "classic", "queues": 1, "queue_prefix": "leveret-bench-000007",
                "publishers_per_queue": 1, "consumers_per_queue": 1, "body_bytes": 1024, "persistent": true,
                "confirm_window": 0, "prefetch": 1000, "ack_every": 100, "rate_per_second": null,
                "duration_seconds": 10.0, "messages": null, "threads": 1,
                "exchange": null, "bindings": null, "max_backlog": null,
            },
            "elapsed_seconds": 2.0,
            "bind": null,
            "connect": { "start_unix_seconds": 0.0, "seconds": 0.0, "generator_cpu_seconds": 0.0 },
            "load": { "start_unix_seconds": 5.0, "seconds": 2.0, "generator_cpu_seconds": 0.5 },
            "published": {
                "messages": 2000, "body_bytes": 2_048_000, "seconds": 1.0,
                "messages_per_second": 2000.0, "megabytes_per_second": 2.048,
            },
            "confirmed": null,
            "delivered": {
                "messages": 2000, "body_bytes": 2_048_000, "seconds": 2.0,
                "messages_per_second": 1000.0, "megabytes_per_second": 1.024,
            },
            "confirm_latency": null,
            "delivery_latency": {
                "samples": 1, "min_us": 1.5, "mean_us": 1.5, "p50_us": 1.5, "p90_us": 1.5, "p99_us": 1.5,
                "p99_9_us": 1.5, "p99_99_us": 1.5, "max_us": 1.5,
            },
            "verified": true,
            "foreign_messages": 0,
            "unsent_messages": 0,
            "blocked_reason": null,
            "interrupted": false,
        });
        assert_eq!(
            serde_json::to_value(Report::new(broker(), &workload, &tally(), phases(), false)).unwrap(),
            expected
        );
    }
}
