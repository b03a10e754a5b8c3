//! Unacknowledged deliveries, as runs of consecutive tags for consecutive messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ASSURED_WINDOW_BYTES, ConsumerId};

/// A consumer's window is handed back in pieces at least this large, to save messages between shards.
pub const WINDOW_RETURN_BYTES: usize = ASSURED_WINDOW_BYTES;

/// A close waits for this many of the queues that were last settled on.
pub const REMEMBERED_QUEUES: usize = 64;

/// The consumer is `None` for a get.
pub type Source = (QueueId, Option<ConsumerId>);

/// No queue has this id.
pub const VOID: QueueId = QueueId(0);

/// When deliveries must have been acknowledged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    pub at: Duration,
    pub timeout: Duration,
}

impl Deadline {
    pub const NEVER: Self = Self { at: Duration::MAX, timeout: Duration::MAX };

    /// Rounded up, by a second at most, so that the deliveries of a busy consumer still make runs.
    pub fn after(timeout: Duration, now: Duration) -> Self {
        let grain_ms = (timeout.as_millis() / 16).clamp(1, 1000);
        let at_ms = (now.as_millis() + timeout.as_millis() + 1).next_multiple_of(grain_ms);
        Self { at: Duration::from_millis(at_ms.try_into().unwrap_or(u64::MAX)), timeout }
    }
}

#[derive(Clone)]
pub struct Run {
    pub last_tag: u64,
    pub source: Source,
    pub numbers: Range<u64>,
    pub deadline: Deadline,
}

impl Run {
    pub fn len(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }
}

#[derive(Default)]
pub struct Unacked {
    /// By their last tag, which stays put while a run is acknowledged from its front.
    runs: BTreeMap<u64, Run>,
}

impl Unacked {
    pub fn add(&mut self, mut run: Run) {
        if let Some(last) = self.runs.last_entry()
            && let Run { last_tag, source, numbers, deadline } = last.get()
            && (*last_tag, *source, numbers.end, *deadline)
                == (run.last_tag - run.len(), run.source, run.numbers.start, run.deadline)
        {
            run.numbers.start = last.remove().numbers.start;
        }
        self.runs.insert(run.last_tag, run);
    }

    pub fn count(&self) -> u64 {
        self.runs.values().map(Run::len).sum()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.runs.values().map(|run| run.source.0).filter(|queue| *queue != VOID)
    }

    pub fn first_deadline(&self) -> Option<Deadline> {
        self.runs.values().map(|run| run.deadline).min()
    }

    pub fn void(&mut self, queue: QueueId) {
        self.runs.values_mut().filter(|run| run.source.0 == queue).for_each(|run| run.source.0 = VOID);
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn take_all_of(&mut self, source: Source) -> impl Iterator<Item = Run> {
        self.runs.extract_if(.., move |_, run| run.source == source).map(|(_, run)| run)
    }

    /// Removes whatever it has of these tags.
    #[inline]
    pub fn settle_range(&mut self, tags: Range<u64>, mut settled: impl FnMut(Run)) {
        let mut next = tags.start;
        while next < tags.end
            && let Some((&last_tag, run)) = self.runs.range_mut(next..).next()
            && last_tag + 1 - run.len() < tags.end
        {
            let (whole, first_tag) = (run.clone(), last_tag + 1 - run.len());
            let part = |tags: Range<u64>| {
                let [start, end] = [tags.start, tags.end].map(|tag| whole.numbers.start + (tag - first_tag));
                Run { last_tag: tags.end - 1, numbers: start..end, ..whole }
            };
            let (start, end) = (next.max(first_tag), tags.end.min(last_tag + 1));
            if end > last_tag {
                self.runs.remove(&last_tag);
            } else {
                *run = part(end..last_tag + 1);
            }
            if first_tag < start {
                self.runs.insert(start - 1, part(first_tag..start));
            }
            settled(part(start..end));
            next = end;
        }
    }

    /// Removes `tag`, and with `multiple` all before it; 0 with `multiple` stands for all. Fails for an unknown tag.
    #[inline]
    pub fn settle(&mut self, tag: u64, multiple: bool, mut settled: impl FnMut(Run)) -> Result<(), ()> {
        if tag == 0 && multiple {
            std::mem::take(&mut self.runs).into_values().for_each(settled);
            return Ok(());
        }
        let (&last_tag, run) =
            self.runs.range_mut(tag..).next().filter(|(last_tag, run)| **last_tag - tag < run.len()).ok_or(())?;
        let (source, deadline, number) = (run.source, run.deadline, run.numbers.end - 1 - (last_tag - tag));
        let before = std::mem::replace(&mut run.numbers.start, number + 1)..number;
        if tag == last_tag {
            self.runs.remove(&last_tag);
        }
        let first = if multiple { before.start } else { number };
        if multiple {
            self.runs.extract_if(..tag, |_, _| true).for_each(|(_, run)| settled(run));
        } else if !before.is_empty() {
            self.runs.insert(tag - 1, Run { last_tag: tag - 1, source, numbers: before, deadline });
        }
        settled(Run { last_tag: tag, source, numbers: first..number + 1, deadline });
        Ok(())
    }
}
