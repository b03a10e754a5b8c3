//! A channel's unacknowledged deliveries, as runs of consecutive tags for consecutive messages.

use std::collections::BTreeMap;
use std::ops::Range;

use leveret_broker::metadata::QueueId;
use leveret_broker::queue::ConsumerId;

/// The consumer is `None` for a get.
pub type Source = (QueueId, Option<ConsumerId>);

/// No queue has this id.
pub const VOID: QueueId = QueueId(0);

struct Run {
    source: Source,
    numbers: Range<u64>,
}

impl Run {
    fn len(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }
}

#[derive(Default)]
pub struct Unacked {
    /// By their last tag, which stays put while a run is acknowledged from its front.
    runs: BTreeMap<u64, Run>,
}

impl Unacked {
    pub fn add(&mut self, last_tag: u64, source: Source, mut numbers: Range<u64>) {
        let tag_before = last_tag - (numbers.end - numbers.start);
        if let Some(last) = self.runs.last_entry()
            && (*last.key(), last.get().source, last.get().numbers.end) == (tag_before, source, numbers.start)
        {
            numbers.start = last.remove().numbers.start;
        }
        self.runs.insert(last_tag, Run { source, numbers });
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.runs.values().map(|run| run.source.0).filter(|queue| *queue != VOID)
    }

    pub fn void(&mut self, queue: QueueId) {
        self.runs.values_mut().filter(|run| run.source.0 == queue).for_each(|run| run.source.0 = VOID);
    }

    /// Removes `tag`, and with `multiple` all before it; 0 with `multiple` stands for all. Fails for an unknown tag.
    #[inline]
    pub fn settle(&mut self, tag: u64, multiple: bool, mut settled: impl FnMut(Source, Range<u64>)) -> Result<(), ()> {
        if tag == 0 && multiple {
            std::mem::take(&mut self.runs).into_values().for_each(|run| settled(run.source, run.numbers));
            return Ok(());
        }
        let (&last_tag, run) =
            self.runs.range_mut(tag..).next().filter(|(last_tag, run)| **last_tag - tag < run.len()).ok_or(())?;
        let (source, number) = (run.source, run.numbers.end - 1 - (last_tag - tag));
        let before = std::mem::replace(&mut run.numbers.start, number + 1)..number;
        if tag == last_tag {
            self.runs.remove(&last_tag);
        }
        if multiple {
            self.runs.extract_if(..tag, |_, _| true).for_each(|(_, run)| settled(run.source, run.numbers));
            settled(source, before.start..number + 1);
        } else {
            if !before.is_empty() {
                self.runs.insert(tag - 1, Run { source, numbers: before });
            }
            settled(source, number..number + 1);
        }
        Ok(())
    }
}
