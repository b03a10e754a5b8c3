//! Taking what another replica sends out of turn: its whole state, and items that are missing here.

use std::rc::Rc;

use futures_channel::oneshot;
use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::index::{Run, clip_end, overlay};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::{Numbers, to_cbor};

use super::Store;
use super::segment_writer::SegmentWriter;
use crate::error::StoreError;
use crate::log::{LogCore, Voids};

impl Store {
    /// Replaces the log's entries by `state`. Items that the log has and `state` lists are kept; the others become
    /// missing. Nothing may be appended to the log meanwhile.
    pub(crate) async fn install(self: &Rc<Self>, log: &Rc<LogCore>, mut state: LogState) {
        let kept_end = {
            let data = log.data.borrow();
            let agreed = state.applied.and_then(|applied| data.agreed_with(applied));
            let kept_end = agreed.map_or(data.state.next_item, |entry| entry.items.end).min(state.next_item);
            let mut held = data.needed() - &data.state.missing;
            held.remove_range(kept_end..);
            state.missing = &state.live - held;
            kept_end
        };
        let payload = to_cbor(&state);
        let record = Record::new(log.id, Content::Install { kept_end }, &payload, self.options.is_irreplaceable);
        self.journal.stage(&[(record, &payload)], None);
        let (store, log, (done, installed)) = (self.clone(), log.clone(), oneshot::channel());
        // Memory changes at the very moment of the sync, so that a checkpoint has either both or neither.
        self.journal.when_synced(move || {
            let mut data = log.data.borrow_mut();
            let mut found_meanwhile = &data.state.missing & &state.live;
            found_meanwhile.remove_range(kept_end..);
            state.missing |= found_meanwhile;
            data.install(state, kept_end);
            store.cache.borrow_mut().forget_from(log.id, 0);
            log.owner.wake();
            let _ = done.send(());
        });
        let _ = installed.await;
    }

    /// Stores the missing items among `blocks`, which were asked for at `asked`, in a segment of their own.
    pub(crate) async fn mend(&self, log: &LogCore, blocks: Vec<Block>, asked: Voids) -> Result<(), StoreError> {
        let (missing, needed) = {
            let data = log.data.borrow();
            (data.state.missing.clone(), data.needed())
        };
        let parts: Vec<Block> = blocks.into_iter().flat_map(|block| block.live_parts(&missing)).collect();
        if parts.is_empty() {
            return Ok(());
        }
        let mut mended = Numbers::new();
        parts.iter().for_each(|part| _ = mended.insert_range(part.header.numbers()));
        // A run hides whatever else lies within its numbers.
        let are_neighbours = |left: &Block, right: &Block| {
            let gap = left.header.numbers().end..right.header.first;
            gap.start <= gap.end && needed.range_cardinality(gap) == 0
        };
        let fill = async |writer: &mut SegmentWriter| {
            for neighbours in parts.chunk_by(are_neighbours) {
                writer.begin_run(log);
                writer.push(neighbours.to_vec()).await?;
            }
            Ok(())
        };
        let segment = SegmentWriter::write(self, false, fill).await?;
        self.segments.borrow_mut().insert(segment.info.file, segment.info);
        {
            let mut data = log.data.borrow_mut();
            let (mut runs, end): (Vec<Run>, _) =
                (segment.runs.into_iter().map(|(_, run)| run).collect(), data.void_since(asked));
            clip_end(&mut runs, end);
            mended.remove_range(end..);
            runs.into_iter().for_each(|run| overlay(&mut data.state.runs, run));
            data.state.missing -= mended;
        }
        log.notify();
        self.checkpoint().await
    }
}
