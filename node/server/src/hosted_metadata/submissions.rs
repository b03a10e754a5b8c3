//! This node's commands, from when they are asked for until they are applied or given up.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use leveret_broker::metadata::{ClusterChange, Command, Outcome, QueueId, SiteChange, Source, Submission};
use leveret_broker::queue::{Answer, ChannelId, Notice};
use leveret_broker::{Code, Name, Refusal};
use leveret_engine::seam::{self, Instant};

use crate::node::Letter;
use crate::shard::Shard;

const SEND_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A command is refused after this long without a majority in reach, and after `PATIENCE` for whatever reason.
const GRACE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);

pub enum Asker {
    Nobody,
    Channel(ChannelId),
    /// A queue on this shard wants to be deleted.
    Queue(usize, QueueId),
    /// A task on this shard.
    Task(usize, oneshot::Sender<Result<(), Refusal>>),
}

impl Asker {
    pub fn tell(self, shard: &Shard, outcome: Result<Outcome, Refusal>) -> Option<(usize, Letter)> {
        match self {
            Self::Nobody => None,
            Self::Channel(to) => Some(answer(shard, to, outcome.map_or_else(Answer::Refused, Answer::Changed))),
            Self::Queue(home, queue) => outcome.err().map(|refusal| (home, Letter::NotDeleted(queue, refusal))),
            Self::Task(home, task) => Some((home, Letter::Committed(task, outcome.map(drop)))),
        }
    }
}

fn answer(shard: &Shard, to: ChannelId, answer: Answer) -> (usize, Letter) {
    (shard.node.shard_of_connection(to.connection), Letter::Channel { to, notice: Notice::Answer(answer) })
}

/// A term, and the node that leads in it.
pub type Leader = (u64, u64);

struct Pending {
    asker: Asker,
    command: Command,
    user: Name,
    asked_at: Instant,
    sent: Option<(Leader, Instant)>,
}

impl Pending {
    /// What the node itself must record is never given up.
    fn is_persistent(&self) -> bool {
        use {ClusterChange::Started, Command::*, SiteChange::Fence};
        matches!(self.command, Found { .. } | Disconnected { .. } | Cluster(Started { .. }) | Site(Fence { .. }))
    }
}

#[derive(Default)]
pub struct Submissions {
    pending: BTreeMap<u64, Pending>,
    last_serial: u64,
}

impl Submissions {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn has_start_pending(&self) -> bool {
        self.pending.values().any(|pending| matches!(pending.command, Command::Cluster(ClusterChange::Started { .. })))
    }

    pub fn add_own(&mut self, command: Command) {
        self.add(Asker::Nobody, command, Name::default());
    }

    pub fn add(&mut self, asker: Asker, command: Command, user: Name) {
        self.last_serial += 1;
        self.pending.insert(self.last_serial, Pending { asker, command, user, asked_at: seam::now(), sent: None });
    }

    pub fn applied(&mut self, serial: u64) -> Asker {
        self.pending.remove(&serial).map_or(Asker::Nobody, |pending| pending.asker)
    }

    /// Those up to `serial` were lost on their way, or came back inside a snapshot. A channel starts its method again,
    /// since what it asked for may be out of date by now.
    pub fn passed_over(&mut self, shard: &Shard, serial: u64) -> Vec<(usize, Letter)> {
        let mut letters = Vec::new();
        for (_, Pending { asker, command, user, .. }) in
            self.pending.extract_if(..=serial, |_, _| true).collect::<Vec<_>>()
        {
            match (asker, command) {
                (Asker::Channel(to), Command::Change { .. }) => letters.push(answer(shard, to, Answer::Gone)),
                (asker, command) => self.add(asker, command, user),
            }
        }
        letters
    }

    /// The entries that `leader` may not have, and whether any of them has been sent to it before.
    pub fn due(&mut self, shard: &Shard, leader: Leader) -> (Vec<Bytes>, bool) {
        let (now, identity, settings) = (seam::now(), shard.node.identity(), &shard.node.settings.cluster);
        let (mut entries, mut has_stalled) = (Vec::new(), false);
        for (serial, pending) in &mut self.pending {
            if let Some((_, sent_at)) = pending.sent.filter(|(sent_to, _)| *sent_to == leader) {
                if now - sent_at < SEND_AGAIN_AFTER || leader.1 == identity.id {
                    continue;
                }
                has_stalled = true;
            }
            pending.sent = Some((leader, now));
            let source = Source {
                node: identity.id,
                boot: identity.boot,
                serial: *serial,
                down: shard.view().peers.iter().map(|peer| peer.id).filter(|node| !shard.can_reach(*node)).collect(),
                balances_leaders: settings.balances_leaders,
                quorum_group_size: settings.quorum_group_size,
                user: pending.user.clone(),
            };
            entries.push(Submission { source, command: pending.command.clone() }.encode());
        }
        (entries, has_stalled)
    }

    pub fn refuse_overdue(&mut self, shard: &Shard, voters: &[u64]) -> Vec<(usize, Letter)> {
        let patience = if shard.can_reach_majority(voters) { PATIENCE } else { GRACE };
        let mut letters = Vec::new();
        self.pending.retain(|_, pending| {
            if voters == [shard.me()] || seam::now() - pending.asked_at < patience {
                return true;
            }
            let fate = if pending.sent.is_some() { "the change may yet take effect" } else { "nothing was changed" };
            let reason =
                format!("a majority of the cluster's nodes is needed for this change and cannot be reached; {fate}");
            let asker = std::mem::replace(&mut pending.asker, Asker::Nobody);
            letters.extend(asker.tell(shard, Err(Code::InternalError.because(reason))));
            pending.is_persistent()
        });
        letters
    }
}
