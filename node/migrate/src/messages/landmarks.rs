//! Telling whether the two streams are still those that a mark was made for, or one has been deleted and declared again.

use leveret_broker::message::Properties;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::stream_reader::StreamReader;
use crate::connection::Connection;
use crate::record::{Landmark, StreamMark};

/// `None` if retention has removed that message, and so all that a mark could wrongly pass over.
fn read(connection: &mut Connection<'_>, name: &str, offset: u64) -> anyhow::Result<Option<Landmark>> {
    let found = StreamReader::open(connection, name, offset..offset.saturating_add(1))?.next(connection)?;
    connection.close_channel()?;
    Ok(found.map(|(_, delivery)| {
        let message = delivery.message();
        // Not the headers, which another release of the broker may deliver differently.
        let Properties { message_id, correlation_id, timestamp, .. } = message.parsed_properties();
        let parts = [message.routing_key, message.body, message_id.unwrap_or(b""), correlation_id.unwrap_or(b"")];
        Landmark { offset, digest: parts.iter().fold(timestamp.unwrap_or(0), |seed, it| xxh3_64_with_seed(it, seed)) }
    }))
}

/// The mark, or a blank one if either stream is another by now.
pub fn unless_recreated<'a>(
    mark: StreamMark,
    name: &str,
    (source, source_end): (&mut Connection<'a>, u64),
    (target, target_end): (&mut Connection<'a>, u64),
) -> anyhow::Result<StreamMark> {
    // A stream never gets shorter.
    let target_reached = mark.copies.last().map(|range| range.end).max(mark.copying_from).unwrap_or(0);
    if source_end < mark.source_next || target_end < target_reached {
        return Ok(StreamMark::default());
    }
    for (connection, landmark) in [(source, mark.last_on_source), (target, mark.last_on_target)] {
        if let Some(landmark) = landmark
            && read(connection, name, landmark.offset)?.is_some_and(|found| found != landmark)
        {
            return Ok(StreamMark::default());
        }
    }
    Ok(mark)
}

/// Moves the landmarks up to where the mark has got.
pub fn renew<'a>(
    mark: &mut StreamMark,
    name: &str,
    source: &mut Connection<'a>,
    target: &mut Connection<'a>,
) -> anyhow::Result<()> {
    let copies_end = mark.copies.last().map_or(0, |range| range.end);
    for (connection, end, landmark) in
        [(source, mark.source_next, &mut mark.last_on_source), (target, copies_end, &mut mark.last_on_target)]
    {
        if let Some(last) = end.checked_sub(1).filter(|last| landmark.is_none_or(|it| it.offset != *last)) {
            *landmark = read(connection, name, last)?;
        }
    }
    Ok(())
}
