//! The exchange that a run may publish through: its bindings, and the routing keys that match them.
//!
//! A topic exchange's bindings are numbered and dealt round the queues. Each key matches exactly one of them, so a
//! queue's consumers check their messages as they would with no exchange.

use anyhow::{Result, ensure};

use super::client::{Connection, Reply, Uri, request};
use super::queues::{Queue, exists};
use super::schedule::share;
use super::workload::{ExchangeType, Workload};

pub const MAX_BINDINGS: u32 = 1_000_000;
/// A broker stores a channel's bindings one by one, but those of several connections together.
const MAX_BINDERS: usize = 64;
/// A prime above [`MAX_BINDINGS`], so that steps of it visit every binding, in no order that a cache could use.
const KEY_STRIDE: u64 = 2_654_435_761;
const BLANK_KEY: [u8; 18] = *b"shop.00.00.00.sold";

/// Returns whether it created the exchange.
pub fn declare(connection: &mut Connection, name: &str, kind: ExchangeType) -> Result<bool> {
    request::exchange_declare(connection.output(), name, kind.name(), true);
    let existed = exists(connection, |reply| reply == Reply::ExchangeDeclareOk)?;
    connection.call(|out| request::exchange_declare(out, name, kind.name(), false), Reply::ExchangeDeclareOk)?;
    Ok(!existed)
}

pub fn bind(uri: &Uri, workload: &Workload, queues: &[Queue], stopped: impl Fn() -> bool) -> Result<()> {
    let bindings = workload.bindings.unwrap_or(0) as usize;
    let binders = (0..bindings.div_ceil(100).min(MAX_BINDERS)).map(|_| Connection::open(uri, workload.stall_timeout));
    let mut binders = binders.collect::<Result<Vec<_>>>()?;
    for first in (0..bindings).step_by(binders.len().max(1)) {
        ensure!(!stopped(), "interrupted");
        for (binder, number) in binders.iter_mut().zip(first..bindings) {
            let pattern = if workload.fans_out() { String::new() } else { pattern(number as u64) };
            request::queue_bind(binder.output(), &queues[number % queues.len()].name, &workload.queue_prefix, &pattern);
            binder.send()?;
        }
        for binder in binders.iter_mut().take(bindings - first) {
            binder.wait_for(|reply| (reply == Reply::BindOk).then_some(()))?;
        }
    }
    binders.into_iter().try_for_each(Connection::close)
}

fn key(binding: u64) -> [u8; BLANK_KEY.len()] {
    let (mut key, mut rest) = (BLANK_KEY, binding);
    for place in [12, 11, 9, 8, 6, 5] {
        key[place] += (rest % 10) as u8;
        rest /= 10;
    }
    key
}

/// One in four has no wildcard.
fn pattern(binding: u64) -> String {
    let key = key(binding);
    let key = String::from_utf8_lossy(&key);
    match binding % 4 {
        0 => key.into_owned(),
        1 => key.replace("shop", "*"),
        2 => key.replace("sold", "*"),
        _ => key.replace("sold", "#"),
    }
}

/// The frames that come before the body of each of a publisher's messages.
pub struct Preamble {
    frames: Vec<u8>,
    keys: Option<Keys>,
}

/// Those that lead to one queue.
struct Keys {
    offset: usize,
    queue: u64,
    queues: u64,
    count: u64,
}

impl Preamble {
    pub fn new(workload: &Workload, queue: &Queue) -> Self {
        let blank_key = String::from_utf8_lossy(&BLANK_KEY);
        let (exchange, key) = match workload.exchange {
            None => ("", &*queue.name),
            Some(ExchangeType::Fanout) => (&*workload.queue_prefix, ""),
            Some(ExchangeType::Topic) => (&*workload.queue_prefix, &*blank_key),
        };
        let mut frames = Vec::new();
        let offset =
            request::basic_publish(&mut frames, exchange, key, workload.body_bytes as u64, workload.persistent);
        let keys = workload.bindings.filter(|_| !workload.fans_out()).map(|bindings| {
            let (queue, queues) = (queue.number.into(), workload.queues.into());
            Keys { offset, queue, queues, count: share(bindings.into(), queues, queue) }
        });
        Self { frames, keys }
    }

    pub fn of_message(&mut self, sequence: u64) -> &[u8] {
        if let Some(Keys { offset, queue, queues, count }) = self.keys {
            let binding = sequence % count * KEY_STRIDE % count * queues + queue;
            self.frames[offset..][..BLANK_KEY.len()].copy_from_slice(&key(binding));
        }
        &self.frames
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn patterns_differ_in_their_numbers_and_their_wildcards() {
        let expected = ["shop.00.00.00.sold", "*.00.01.01.sold", "shop.12.34.58.*", "shop.99.99.99.#"];
        assert_eq!([0, 101, 123_458, 999_999].map(pattern), expected);
    }

    #[test]
    fn a_publisher_uses_every_binding_of_its_queue_and_no_other() {
        let workload = Workload::from_flags("--exchange topic --queues 3 --bindings 20").unwrap();
        let queue = Queue { number: 1, name: "q".into(), created: true, backlog_messages: 0 };
        let mut preamble = Preamble::new(&workload, &queue);
        let mut binding_of = |sequence| {
            let frames = preamble.of_message(sequence);
            (0..20).find(|binding| frames.windows(BLANK_KEY.len()).any(|bytes| bytes == key(*binding))).unwrap()
        };
        assert_eq!((0..7).map(&mut binding_of).collect::<BTreeSet<_>>(), (1..20).step_by(3).collect());
    }
}
