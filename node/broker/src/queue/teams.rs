//! A stream's consumers that share a name, of which one is active. They read from any replica, and the leader says who
//! may. Nothing is logged: proxies bring each member's standing to the next leader.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Answer, ChannelId, Notice, Outbox};
use crate::{Code, Name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    #[default]
    Waiting,
    Active,
    /// No other becomes active until it has sent [`Request::StepDown`](super::Request::StepDown).
    SteppingDown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// Higher for those that came later. `None` until a leader has given it one.
    pub rank: Option<u64>,
    pub part: Part,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidacy {
    pub team: Name,
    /// The stream's index in a super stream, which picks the active member so that the partitions are shared out.
    pub partition: Option<u64>,
    pub standing: Standing,
}

#[derive(Default)]
struct Team {
    partition: Option<u64>,
    members: Vec<(ChannelId, Standing)>,
}

#[derive(Default)]
pub struct Teams {
    all: BTreeMap<Name, Team>,
    has_changed: bool,
    /// A new leader has yet to hear from every shard, any of which may have an active member.
    pub is_gathering: bool,
}

impl Teams {
    pub fn enlist(&mut self, channel: ChannelId, Candidacy { team: name, partition, standing }: Candidacy) -> Answer {
        let team = self.all.entry(name).or_insert_with(|| Team { partition, members: Vec::new() });
        if team.partition != partition && standing.rank.is_none() {
            let reason = "the consumers of that name do not agree on the stream's place in a super stream";
            return Answer::Refused(Code::PreconditionFailed.because(reason));
        }
        team.members.push((channel, standing));
        self.has_changed = true;
        Answer::Done
    }

    pub fn step_down(&mut self, channel: ChannelId) {
        let members = self.all.values_mut().flat_map(|team| &mut team.members);
        members.filter(|(member, _)| *member == channel).for_each(|(_, standing)| standing.part = Part::Waiting);
        self.has_changed = true;
    }

    pub fn forget(&mut self, has_gone: impl Fn(&ChannelId) -> bool) {
        self.all.values_mut().for_each(|team| team.members.retain(|(channel, _)| !has_gone(channel)));
        self.all.retain(|_, team| !team.members.is_empty());
        self.has_changed = true;
    }

    pub fn appoint(&mut self, outbox: &mut Outbox) {
        if !self.is_gathering && std::mem::take(&mut self.has_changed) {
            self.all.values_mut().for_each(|team| team.appoint(outbox));
        }
    }
}

impl Team {
    fn appoint(&mut self, outbox: &mut Outbox) {
        self.members.sort_by_key(|(_, standing)| standing.rank.unwrap_or(u64::MAX));
        let chosen = match self.partition {
            Some(index) => index.checked_rem(self.members.len() as u64).unwrap_or(0) as usize,
            None => self.members.iter().position(|(_, standing)| standing.part == Part::Active).unwrap_or(0),
        };
        let is_vacant = self.members.iter().all(|(_, standing)| standing.part == Part::Waiting);
        let mut last_rank = 0;
        for (position, (channel, standing)) in self.members.iter_mut().enumerate() {
            last_rank = standing.rank.unwrap_or(last_rank + 1);
            let part = match standing.part {
                Part::Waiting if position == chosen && is_vacant => Part::Active,
                Part::Active if position != chosen => Part::SteppingDown,
                unchanged => unchanged,
            };
            let new = Standing { rank: Some(last_rank), part };
            if std::mem::replace(standing, new) != new {
                outbox.push((*channel, Notice::Standing(new)));
            }
        }
    }
}
