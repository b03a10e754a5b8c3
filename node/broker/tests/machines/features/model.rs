//! What a queue's features come to when every message is a value in a list.

/// A queue's arguments. Only a quorum queue has a delivery limit, and only a classic one has priorities here.
#[derive(Clone, Debug)]
pub struct Setup {
    pub delivery_limit: Option<u32>,
    pub retry_ms: Option<u64>,
    pub max_priority: u8,
    pub ttl_ms: Option<u64>,
    pub max_length: Option<usize>,
    pub max_bytes: Option<usize>,
    pub overflow: &'static str,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Note {
    pub id: u32,
    pub bytes: usize,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub due_ms: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub note: Note,
    pub returns: u32,
    level: u16,
    place: u64,
    since_ms: u64,
}

pub struct Model {
    setup: Setup,
    pub ready: Vec<Entry>,
    pub delayed: Vec<Entry>,
    /// Each with its reason.
    pub dead: Vec<(u32, String)>,
    places: u64,
}

impl Model {
    pub fn new(setup: Setup) -> Self {
        Self { setup, ready: Vec::new(), delayed: Vec::new(), dead: Vec::new(), places: 0 }
    }

    fn ready_bytes(&self) -> usize {
        self.ready.iter().map(|entry| entry.note.bytes).sum()
    }

    fn is_over(&self, length: usize, bytes: usize) -> bool {
        self.setup.max_length.is_some_and(|most| length > most) || self.setup.max_bytes.is_some_and(|most| bytes > most)
    }

    /// Returns the positions of those that are refused.
    pub fn publish(&mut self, notes: &[Note], now_ms: u64) -> Vec<u64> {
        let (mut bytes, mut refused) = (self.ready_bytes(), Vec::new());
        for (position, &note) in (0..).zip(notes) {
            let length = self.ready.len() + self.delayed.len();
            if self.setup.overflow != "drop-head" && self.is_over(length + 1, bytes + note.bytes) {
                refused.push(position);
                self.dead.extend((self.setup.overflow == "reject-publish-dlx").then(|| (note.id, "maxlen".into())));
                continue;
            }
            bytes += note.bytes;
            let level = note.priority.min(self.setup.max_priority).into();
            let entry = Entry { note, returns: 0, level, place: 0, since_ms: now_ms };
            if note.due_ms.is_some() { self.delayed.push(entry) } else { self.append(entry, now_ms) }
        }
        refused
    }

    fn append(&mut self, entry: Entry, since_ms: u64) {
        self.places += 1;
        self.ready.push(Entry { place: self.places, since_ms, ..entry });
    }

    pub fn take(&mut self) -> Option<Entry> {
        (!self.ready.is_empty()).then(|| self.ready.remove(0))
    }

    pub fn kill(&mut self, entry: Entry, reason: &str) {
        self.dead.push((entry.note.id, reason.into()));
    }

    pub fn give_back(&mut self, mut entry: Entry, now_ms: u64) {
        entry.returns += u32::from(self.setup.delivery_limit.is_some());
        match self.setup.retry_ms {
            _ if self.setup.delivery_limit.is_some_and(|limit| entry.returns > limit) => {
                self.kill(entry, "delivery_limit")
            }
            Some(retry_ms) => {
                (entry.note.due_ms, entry.level) = (Some(now_ms + retry_ms + 1), u16::MAX);
                self.delayed.push(entry);
            }
            None => self.ready.push(entry),
        }
    }

    /// Does all that is due.
    pub fn catch_up(&mut self, now_ms: u64) {
        self.expire(now_ms);
        self.delayed.sort_by_key(|entry| entry.note.due_ms);
        let due = self.delayed.partition_point(|entry| entry.note.due_ms <= Some(now_ms));
        self.delayed.drain(..due).collect::<Vec<_>>().into_iter().for_each(|entry| self.append(entry, now_ms));
        self.expire(now_ms);
        while self.setup.overflow == "drop-head" && self.is_over(self.ready.len(), self.ready_bytes()) {
            let head = self.ready.remove(0);
            self.kill(head, if self.has_expired(&head, now_ms) { "maxlen or expired" } else { "maxlen" });
        }
        self.expire(now_ms);
    }

    fn has_expired(&self, entry: &Entry, now_ms: u64) -> bool {
        let ttl_ms = self.setup.ttl_ms.into_iter().chain(entry.note.ttl_ms).min();
        ttl_ms.is_some_and(|ttl_ms| ttl_ms == 0 || now_ms > entry.since_ms + ttl_ms)
    }

    /// Only from the head of each priority.
    fn expire(&mut self, now_ms: u64) {
        self.ready.sort_by_key(|entry| (u16::MAX - entry.level, entry.place));
        let mut blocked = None;
        for entry in std::mem::take(&mut self.ready) {
            if blocked != Some(entry.level) && self.has_expired(&entry, now_ms) {
                self.kill(entry, "expired");
            } else {
                blocked = Some(entry.level);
                self.ready.push(entry);
            }
        }
    }
}
