//! The result, as JSON and as a table.

use std::fmt;

use serde::Serialize;

use super::options::{Options, Subject};
use crate::amqp::QueueType;
use crate::amqp::client::Broker;
use crate::latency::{Latencies, Percentiles};
use crate::span::Span;
use crate::table::Table;
use crate::units::format_count;

/// Every key is always there; what does not apply is `null`. Renaming or removing one raises `format_version`.
#[derive(Serialize)]
pub struct Report {
    benchmark: &'static str,
    format_version: u32,
    broker: Broker,
    subject: Subject,
    queue_type: Option<QueueType>,
    clients: u16,
    cycles: u64,
    cycles_per_second: f64,
    cycle_latency: Option<Percentiles>,
    load: Span,
    interrupted: bool,
}

impl Report {
    pub fn new(broker: Broker, options: &Options, latencies: &Latencies, load: Span, interrupted: bool) -> Self {
        let cycles = latencies.histogram().len();
        Self {
            benchmark: "churn",
            format_version: 1,
            broker,
            subject: options.subject,
            queue_type: (options.subject == Subject::Queues).then_some(options.queue_type),
            clients: options.clients,
            cycles,
            cycles_per_second: (cycles as f64 / load.seconds * 1e3).round() / 1e3,
            cycle_latency: latencies.percentiles(),
            load,
            interrupted,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let label = self.queue_type.map_or("connections".to_owned(), |kind| format!("{} queues", kind.name()));
        let counts = [self.cycles, self.cycles_per_second.round() as u64].map(format_count);
        let mut table = Table::new(["", "cycles", "cycles/s"].into_iter().chain(Percentiles::HEADINGS));
        table.row([label].into_iter().chain(counts).chain(self.cycle_latency.iter().flat_map(Percentiles::cells)));
        writeln!(
            out,
            "{}, {:.1} s, {} at a time\n\n{table}\n{}",
            self.broker, self.load.seconds, self.clients, self.load
        )
    }
}
