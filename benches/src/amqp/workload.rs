//! What a run does: the options once checked against each other, with their defaults filled in.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::body::{RunId, STAMP_BYTES};
use super::exchange::MAX_BINDINGS;
use super::options::Options;

const MAX_BODY_BYTES: u64 = 512 << 20;
const MAX_PREFIX_BYTES: usize = 255 - "-65535".len();
const DEFAULT_DURATION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ExchangeType {
    Fanout,
    Topic,
}

impl ExchangeType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fanout => "fanout",
            Self::Topic => "topic",
        }
    }
}

#[derive(Serialize)]
pub struct Workload {
    pub queue_type: QueueType,
    pub queues: u16,
    pub queue_prefix: String,
    pub exchange: Option<ExchangeType>,
    pub bindings: Option<u32>,
    pub publishers_per_queue: u16,
    pub consumers_per_queue: u16,
    pub body_bytes: usize,
    pub persistent: bool,
    pub confirm_window: u32,
    pub max_backlog: Option<u64>,
    pub prefetch: u16,
    pub ack_every: u16,
    pub rate_per_second: Option<u64>,
    pub duration_seconds: Option<f64>,
    pub messages: Option<u64>,
    pub threads: u16,
    #[serde(skip)]
    pub stall_timeout: Duration,
    #[serde(skip)]
    pub run: RunId,
    /// Whether messages with its id and size may come: its own, or those of the fill that it drains.
    #[serde(skip)]
    pub checks_messages: bool,
}

impl Workload {
    pub fn new(options: &Options, run: RunId) -> Result<Self> {
        let &Options { queue_type, queues, publishers, consumers, body_bytes, prefetch, messages, .. } = options;
        let ack_every = options.ack_every.unwrap_or(if prefetch == 0 { 100 } else { (prefetch / 2).clamp(1, 100) });
        let queue_prefix = options.queue_prefix.clone().unwrap_or_else(|| format!("leveret-bench-{run}"));
        let bindings = options.exchange.map(|_| options.bindings.unwrap_or(queues.into()));
        let fans_out = options.exchange == Some(ExchangeType::Fanout);
        let endless = publishers > 0 && messages.is_none();

        ensure!(publishers > 0 || consumers > 0, "--publishers and --consumers cannot both be 0");
        ensure!(queues.checked_mul(publishers).is_some(), "--queues times --publishers cannot exceed 65535");
        ensure!((STAMP_BYTES as u64..=MAX_BODY_BYTES).contains(&body_bytes), "--size must be from 16B to 512MiB");
        ensure!(queue_prefix.len() <= MAX_PREFIX_BYTES, "--queue-prefix cannot exceed {MAX_PREFIX_BYTES} bytes");
        ensure!(prefetch == 0 || ack_every <= prefetch, "--ack-every cannot exceed --prefetch ({prefetch})");
        if queue_type == QueueType::Stream && consumers > 0 {
            ensure!(prefetch > 0 && ack_every > 0, "a stream's consumers need --prefetch and --ack-every above 0");
        }
        ensure!(consumers > 0 || options.max_backlog.is_none(), "--max-backlog cannot go with --consumers 0");
        if let Some(bindings) = options.bindings {
            ensure!(options.exchange == Some(ExchangeType::Topic), "--bindings needs --exchange topic");
            ensure!(
                (queues.into()..=MAX_BINDINGS).contains(&bindings),
                "--bindings must be from --queues to {MAX_BINDINGS}"
            );
        }
        if publishers == 0 {
            ensure!(options.exchange.is_none(), "--exchange is for publishers, so it cannot go with --publishers 0");
            ensure!(options.queue_prefix.is_some(), "--publishers 0 drains existing queues: give their --queue-prefix");
            ensure!(options.rate.is_none(), "--rate paces publishers, so it cannot go with --publishers 0");
            ensure!(
                ack_every > 0 || (messages.is_none() && options.duration.is_none()),
                "draining part of a queue with --ack-every 0 would lose messages beyond that part"
            );
        }

        Ok(Self {
            queue_type,
            queues,
            queue_prefix,
            exchange: options.exchange,
            bindings,
            publishers_per_queue: publishers,
            consumers_per_queue: consumers,
            body_bytes: body_bytes as usize,
            persistent: !options.transient,
            confirm_window: options.confirm_window,
            max_backlog: options.max_backlog,
            prefetch,
            ack_every,
            rate_per_second: options.rate,
            duration_seconds: options.duration.or(endless.then_some(DEFAULT_DURATION)).map(|time| time.as_secs_f64()),
            messages,
            threads: if fans_out { 1 } else { options.threads.min(queues) },
            stall_timeout: options.stall_timeout,
            run,
            checks_messages: publishers > 0 || options.run_id.is_some(),
        })
    }

    pub fn publishes(&self) -> bool {
        self.publishers_per_queue > 0
    }

    pub fn confirms(&self) -> bool {
        self.publishes() && self.confirm_window > 0
    }

    pub fn consumes(&self) -> bool {
        self.consumers_per_queue > 0
    }

    pub fn fans_out(&self) -> bool {
        self.exchange == Some(ExchangeType::Fanout)
    }

    /// How many queues each message reaches.
    pub fn queues_per_lane(&self) -> u16 {
        if self.fans_out() { self.queues } else { 1 }
    }

    pub fn is_stream(&self) -> bool {
        self.queue_type == QueueType::Stream
    }

    /// Whether a consumer gets every message of its queue, or competes for them.
    pub fn consumers_see_everything(&self) -> bool {
        self.is_stream() || self.consumers_per_queue == 1
    }

    pub fn deliveries_per_message(&self) -> u64 {
        u64::from(if self.is_stream() { self.consumers_per_queue } else { self.consumers_per_queue.min(1) })
    }

    /// When publishing, or draining, stops at the latest.
    pub fn deadline_ns(&self) -> u64 {
        self.duration_seconds.map_or(u64::MAX, |seconds| (seconds * 1e9).round() as u64)
    }
}

#[cfg(test)]
impl Workload {
    pub fn from_flags(flags: &str) -> Result<Self> {
        #[derive(clap::Parser)]
        struct CommandLine {
            #[command(flatten)]
            options: Options,
        }
        let words = ["amqp", "--uri", "unused"].into_iter().chain(flags.split_whitespace());
        Self::new(&<CommandLine as clap::Parser>::try_parse_from(words)?.options, RunId::new(7))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_with_no_other_end_gets_a_default_duration() {
        let seconds = |flags| Workload::from_flags(flags).unwrap().duration_seconds;
        assert_eq!(["", "--messages 5", "--publishers 0 --queue-prefix q"].map(seconds), [Some(10.0), None, None]);
    }

    #[test]
    fn acknowledgements_keep_within_the_prefetch() {
        let ack_every = |flags| Workload::from_flags(flags).unwrap().ack_every;
        assert_eq!(["", "--prefetch 0", "--prefetch 10", "--prefetch 1"].map(ack_every), [100, 100, 5, 1]);
    }

    #[test]
    fn options_that_cannot_work_are_refused_by_name() {
        for (flags, name) in [
            ("--size 15", "--size"),
            ("--publishers 0 --consumers 0", "--consumers"),
            ("--publishers 0", "--queue-prefix"),
            ("--publishers 0 --queue-prefix q --exchange fanout", "--exchange"),
            ("--exchange fanout --bindings 5", "--exchange topic"),
            ("--exchange topic --queues 6 --bindings 5", "--bindings"),
            ("--exchange topic --bindings 1000001", "--bindings"),
            ("--consumers 0 --max-backlog 5", "--max-backlog"),
            ("--queues 300 --publishers 300", "--queues"),
            ("--prefetch 10 --ack-every 11", "--ack-every"),
            ("--queue-type stream --prefetch 0", "--prefetch"),
            ("--publishers 0 --queue-prefix q --messages 5 --ack-every 0", "would lose"),
        ] {
            assert!(Workload::from_flags(flags).err().unwrap().to_string().contains(name), "{flags}");
        }
    }
}
