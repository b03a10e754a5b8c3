//! Emptying a classic or quorum queue into the target.

use std::time::{Duration, Instant};

use anyhow::ensure;
use leveret_broker::message::Table;
use leveret_protocols::amqp091::method::Method;

use super::delivery_limit::Guard;
use super::publisher::Publisher;
use super::{BATCH_BYTES, BATCH_MESSAGES, PREFETCH, Passage};
use crate::PREFIX;
use crate::connection::{Connection, Delivery, MESSAGES};

/// Each takes as many as were there when it began, so that a publisher cannot keep the migration going for ever.
const PASSES: usize = 3;
const ASK_AFTER: Duration = Duration::from_millis(200);

pub fn drain(passage: &mut Passage<'_, '_>, is_auto_delete: bool, guard: Option<Guard>) -> anyhow::Result<()> {
    for _ in 0..PASSES {
        let ready = passage.source.ready(&passage.count.queue)?;
        if ready == 0 || passage.watcher.should_stop() {
            break;
        }
        guard.iter().try_for_each(|guard| guard.check_room(passage, ready))?;
        let (mut publisher, goal) = (Publisher::open(passage)?, passage.count.moved + ready);
        // The end of its last consumer would delete it, with whatever it still holds.
        let take = if is_auto_delete { get } else { consume };
        if let Err(error) = take(&mut publisher, passage, goal) {
            return Err(match &guard {
                Some(guard) => guard.rescue(passage, error),
                None => error,
            });
        }
        passage.source.close_channel()?;
    }
    Ok(())
}

fn is_full(source: &Connection<'_>, wanted: u64) -> bool {
    source.deliveries.len() as u64 >= wanted.min(BATCH_MESSAGES as u64)
        || source.deliveries.iter().map(Delivery::bytes).sum::<usize>() >= BATCH_BYTES
}

fn forward_held(publisher: &mut Publisher, passage: &mut Passage<'_, '_>) -> anyhow::Result<()> {
    let mut batch = Vec::from(std::mem::take(&mut passage.source.deliveries));
    let outcome = publisher.forward(&mut batch, passage);
    batch.into_iter().rev().for_each(|unmoved| passage.source.deliveries.push_front(unmoved));
    outcome
}

fn consume(publisher: &mut Publisher, passage: &mut Passage<'_, '_>, goal: u64) -> anyhow::Result<()> {
    let (queue, patience) = (passage.count.queue.clone(), passage.source.broker.patience);
    passage.source.consume(&queue, PREFETCH, Table::default())?;
    let (mut delivered_at, mut asked_at) = (Instant::now(), Instant::now());
    while passage.count.moved < goal && !passage.watcher.should_stop() {
        while !is_full(passage.source, goal - passage.count.moved) && passage.source.turn()? {
            passage.target.flush()?;
        }
        passage.source.check_channel()?;
        passage.target.flush()?;
        if !passage.source.deliveries.is_empty() {
            forward_held(publisher, passage)?;
            (delivered_at, asked_at) = (Instant::now(), Instant::now());
        } else if asked_at.elapsed() >= ASK_AFTER {
            // Other consumers or their expiry may have taken the rest.
            let ready = passage.source.ready(&queue)?;
            if ready == 0 {
                break;
            }
            let seconds = patience.as_secs();
            ensure!(
                delivered_at.elapsed() < patience,
                "it holds {ready} messages, and has delivered none for {seconds} s; another consumer may be its \
                 single active one"
            );
            asked_at = Instant::now();
        }
    }
    // What is on its way goes across too, since giving it back would count as a failed delivery.
    passage.source.client.send(MESSAGES, Method::BasicCancel { tag: PREFIX.as_bytes(), no_wait: false });
    loop {
        passage.source.wait(|source| (is_full(source, u64::MAX) || !source.client.replies.is_empty()).then_some(()))?;
        passage.source.check_channel()?;
        let is_cancelled = passage.source.client.replies.pop_front().is_some();
        forward_held(publisher, passage)?;
        if is_cancelled {
            return Ok(());
        }
    }
}

fn get(publisher: &mut Publisher, passage: &mut Passage<'_, '_>, goal: u64) -> anyhow::Result<()> {
    passage.source.open_channel()?;
    let mut is_empty = false;
    while !is_empty && passage.count.moved < goal && !passage.watcher.should_stop() {
        while !is_empty && !is_full(passage.source, goal - passage.count.moved) {
            let held = passage.source.deliveries.len();
            passage
                .source
                .client
                .send(MESSAGES, Method::BasicGet { ticket: 0, queue: passage.count.queue.as_bytes(), no_ack: false });
            passage
                .source
                .wait(|source| (source.deliveries.len() > held || !source.client.replies.is_empty()).then_some(()))?;
            passage.source.check_channel()?;
            is_empty = passage.source.client.replies.pop_front().is_some();
            passage.target.flush()?;
        }
        forward_held(publisher, passage)?;
    }
    Ok(())
}
