//! Copying a stream so that each message arrives once, however often the copy is killed, repeated or reversed.
//!
//! Nothing is recorded while messages flow. A copy that did not end cleanly is settled by comparing the two streams.

use std::ops::Range;

use super::landmarks::{self, unless_recreated};
use super::publisher::Publisher;
use super::stream_reader::{StreamReader, end_of};
use super::{BATCH_BYTES, BATCH_MESSAGES, Passage};
use crate::connection::{Connection, Delivery};
use crate::record::{Record, StreamMark};

/// Bounds the record. Copies that are not in it would go back to the source a second time.
const MAX_RANGES: usize = 1000;

/// `reverse_record` says which of the source's messages came from the target.
pub fn copy(passage: &mut Passage<'_, '_>, record: &mut Record, reverse_record: &mut Record) -> anyhow::Result<()> {
    let (vhost, name) = (&passage.count.vhost.clone(), &passage.count.queue.clone());
    let (source, target) = (passage.source.broker, passage.target.broker);
    let source_end = end_of(passage.source, passage.target, name)?;
    let target_end = end_of(passage.target, passage.source, name)?;
    let mut mark =
        unless_recreated(record.mark(vhost, name), name, (passage.source, source_end), (passage.target, target_end))?;
    let mut reverse = unless_recreated(
        reverse_record.mark(vhost, name),
        name,
        (passage.target, target_end),
        (passage.source, source_end),
    )?;
    settle(&mut reverse, name, (passage.target, target_end), (passage.source, source_end), &mark.copies)?;
    landmarks::renew(&mut reverse, name, passage.target, passage.source)?;
    reverse_record.save_mark(source, vhost, name, &reverse)?;
    settle(&mut mark, name, (passage.source, source_end), (passage.target, target_end), &reverse.copies)?;
    let mut new_end = target_end;
    if mark.source_next < source_end {
        mark.copying_from = Some(target_end);
        landmarks::renew(&mut mark, name, passage.source, passage.target)?;
        record.save_mark(target, vhost, name, &mark)?;
        let source_next = send(passage, mark.source_next..source_end, &reverse.copies)?;
        if passage.count.moved > 0 {
            new_end = end_of(passage.target, passage.source, name)?;
        }
        if new_end.checked_sub(target_end) == Some(passage.count.moved) {
            note_copies(&mut mark.copies, target_end..new_end);
            (mark.source_next, mark.copying_from) = (source_next, None);
        } else {
            // Someone else has written there too, or the offsets have gaps.
            settle(&mut mark, name, (passage.source, source_end), (passage.target, new_end), &reverse.copies)?;
            mark.source_next = source_next;
        }
    }
    landmarks::renew(&mut mark, name, passage.source, passage.target)?;
    record.save_mark(target, vhost, name, &mark)?;
    passage.count.on_source = length(passage.source, name, source_end)?;
    passage.count.on_target = length(passage.target, name, new_end)?;
    Ok(())
}

/// For RabbitMQ, whose own count lags. Like that count, it takes gaps for messages.
fn length(connection: &mut Connection<'_>, name: &str, end: u64) -> anyhow::Result<Option<u64>> {
    if connection.broker.is_leveret() {
        return Ok(None);
    }
    let first = StreamReader::open(connection, name, 0..end)?.next(connection)?;
    Ok(Some(first.map_or(0, |(offset, _)| end - offset)))
}

fn note_copies(copies: &mut Vec<Range<u64>>, more: Range<u64>) {
    match copies.last_mut() {
        Some(last) if last.end == more.start => last.end = more.end,
        _ => copies.extend(Some(more).filter(|more| !more.is_empty() && copies.len() < MAX_RANGES)),
    }
}

fn next_own(
    reader: &mut StreamReader,
    source: &mut Connection<'_>,
    target: &mut Connection<'_>,
    foreign: &[Range<u64>],
) -> anyhow::Result<Option<(u64, Delivery)>> {
    while let Some((offset, delivery)) = reader.next(source)? {
        target.flush()?;
        if !foreign.iter().any(|range| range.contains(&offset)) {
            return Ok(Some((offset, delivery)));
        }
        source.ack(delivery.tag);
    }
    Ok(None)
}

/// Leaves out what need not even be read.
fn after_foreign(range: Range<u64>, foreign: &[Range<u64>]) -> Range<u64> {
    foreign.iter().fold(range.start, |start, it| if it.contains(&start) { it.end } else { start })..range.end
}

/// Returns the source's offset at which it has stopped.
fn send(passage: &mut Passage<'_, '_>, range: Range<u64>, foreign: &[Range<u64>]) -> anyhow::Result<u64> {
    let (mut publisher, mut next) = (Publisher::open(passage)?, range.start);
    let mut reader = StreamReader::open(passage.source, &passage.count.queue, after_foreign(range.clone(), foreign))?;
    while next < range.end && !passage.watcher.should_stop() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while next < range.end && batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            let found = next_own(&mut reader, passage.source, passage.target, foreign)?;
            next = found.as_ref().map_or(range.end, |(offset, _)| offset + 1);
            batch.extend(found.map(|(_, delivery)| delivery).inspect(|delivery| bytes += delivery.bytes()));
        }
        publisher.forward(&mut batch, passage)?;
    }
    passage.source.close_channel().map(|()| next)
}

/// Finds the source's next messages, in order, among those that the target has got since the copy began.
fn settle<'a>(
    mark: &mut StreamMark,
    name: &str,
    (source, source_end): (&mut Connection<'a>, u64),
    (target, target_end): (&mut Connection<'a>, u64),
    foreign: &[Range<u64>],
) -> anyhow::Result<()> {
    let Some(mut unmatched) = mark.copying_from.take() else { return Ok(()) };
    let mut originals = StreamReader::open(source, name, after_foreign(mark.source_next..source_end, foreign))?;
    let mut arrivals = StreamReader::open(target, name, unmatched..target_end)?;
    'originals: while let Some((offset, original)) = next_own(&mut originals, source, target, foreign)? {
        source.ack(original.tag);
        loop {
            let Some((at, arrival)) = next_own(&mut arrivals, target, source, &[])? else { break 'originals };
            target.ack(arrival.tag);
            let (one, other, from) = (original.message(), arrival.message(), std::mem::replace(&mut unmatched, at + 1));
            if (one.routing_key, one.body) == (other.routing_key, other.body) {
                note_copies(&mut mark.copies, from..at + 1);
                mark.source_next = offset + 1;
                break;
            }
        }
    }
    source.close_channel().and(target.close_channel())
}
