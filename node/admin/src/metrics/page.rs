//! Prometheus' text format, and which metrics each endpoint shows.

use std::fmt::{Display, Write};

use leveret_engine::Histogram;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Aggregated,
    PerObject,
    /// The families and vhosts that the query names, per object.
    Detailed,
    /// RabbitMQ's is about the Erlang VM. Here it only identifies the node, so that its scrape does not fail.
    MemoryBreakdown,
}

/// A metric's name, its help, and how to read it from an object.
pub type Column<T> = (&'static str, &'static str, fn(&T) -> u64);

/// As they stand between the braces.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn of(pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(Self::default(), |labels, (name, value)| labels.and(name, value))
    }

    pub fn and(mut self, name: &str, value: &str) -> Self {
        self.0.extend([if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
        self
    }
}

pub struct Page<'a> {
    pub endpoint: Endpoint,
    query: &'a [(String, String)],
    text: String,
    /// Of the metric that is being written.
    name: String,
}

impl<'a> Page<'a> {
    pub fn new(endpoint: Endpoint, query: &'a [(String, String)]) -> Self {
        Self { endpoint, query, text: String::new(), name: String::new() }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn is_aggregated(&self) -> bool {
        self.endpoint == Endpoint::Aggregated
    }

    /// It has every family, and the metrics that belong to none.
    pub fn is_whole(&self) -> bool {
        matches!(self.endpoint, Endpoint::Aggregated | Endpoint::PerObject)
    }

    fn asked(&self, key: &'static str) -> impl Iterator<Item = &str> {
        let pairs = self.query.iter().filter(move |(name, _)| self.endpoint == Endpoint::Detailed && name == key);
        pairs.map(|(_, value)| value.as_str())
    }

    pub fn was_asked_for(&self, family: &str) -> bool {
        self.asked("family").any(|asked| asked == family)
    }

    pub fn wants_any(&self, families: &[&str]) -> bool {
        self.is_whole() || families.iter().any(|family| self.was_asked_for(family))
    }

    pub fn wants_vhost(&self, vhost: &str) -> bool {
        self.asked("vhost").next().is_none() || self.asked("vhost").any(|asked| asked == vhost)
    }

    /// Begins a metric that has this name on every endpoint.
    pub fn begin_as(&mut self, name: &str, kind: &str, help: &str) {
        name.clone_into(&mut self.name);
        _ = write!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    /// Detailed series have names of their own, so that scraping two endpoints counts nothing twice.
    pub fn begin(&mut self, name: &str, kind: &str, help: &str) {
        match self.endpoint {
            Endpoint::Detailed => self.begin_as(&name.replacen('_', "_detailed_", 1), kind, help),
            _ => self.begin_as(name, kind, help),
        }
    }

    fn line(&mut self, suffix: &str, Labels(labels): &Labels, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", " ") } else { ("{", "} ") };
        self.text.extend([&self.name, suffix, open, labels, close]);
        _ = writeln!(self.text, "{value}");
    }

    pub fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.begin(name, kind_of(name), help);
        self.sample(&Labels::default(), value);
    }

    /// A series for each column and row.
    pub fn table<T>(&mut self, rows: &[(Labels, T)], columns: &[Column<T>]) {
        for (name, help, read) in columns {
            self.begin(name, kind_of(name), help);
            rows.iter().for_each(|(labels, row)| self.sample(labels, read(row)));
        }
    }

    /// A table of a family. The aggregated page has only each column's sum.
    pub fn family<T>(&mut self, families: &[&str], rows: &[(Labels, T)], columns: &[Column<T>]) {
        if self.is_aggregated() {
            for (name, help, read) in columns {
                self.single(name, help, rows.iter().map(|(_, row)| read(row)).fold(0, u64::wrapping_add));
            }
        } else if self.wants_any(families) {
            self.table(rows, columns);
        }
    }

    /// `counts` has one more than `bounds`, and none includes those before it.
    pub fn buckets(&mut self, labels: &Labels, bounds: &[impl AsRef<str>], counts: &[u64], sum: impl Display) {
        let mut total = 0;
        for (bound, count) in bounds.iter().map(AsRef::as_ref).chain(["+Inf"]).zip(counts) {
            total += count;
            self.line("_bucket", &labels.clone().and("le", bound), total);
        }
        self.line("_sum", labels, sum);
        self.line("_count", labels, total);
    }

    pub fn latencies(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let bounds = Histogram::BOUNDS_US.map(|us| seconds(us).to_string());
        self.begin(name, "histogram", help);
        self.buckets(&Labels::default(), &bounds, &histogram.counts, seconds(histogram.sum_us));
    }
}

pub fn seconds(us: u64) -> f64 {
    us as f64 / 1e6
}

/// The exceptions are RabbitMQ's.
fn kind_of(name: &str) -> &'static str {
    match name {
        "rabbitmq_raft_term" | "rabbitmq_raft_commit_index" | "rabbitmq_raft_last_written_index" => "counter",
        _ if name.starts_with("rabbitmq_alarms_") => "untyped",
        _ if name.ends_with("_total") => "counter",
        _ => "gauge",
    }
}
