//! Which nodes a queue lives on. Every node must reach the same choice, so a change here needs a new cluster version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Duty, Member, QueueDefinition, QueueKind, Roster, Rules, Source};

const DEFAULT_STREAM_SIZE: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Its log's first members, for ever. The first of them is its first leader.
    pub founders: Vec<u64>,
    /// Who its members should be now. A classic queue has one.
    pub members: Vec<u64>,
    /// It grows to this many members as nodes become available, but never onto one that an operator took it off.
    pub target: usize,
    pub banned: Vec<u64>,
    /// Spreads queues over shards, and puts a queue's replicas on shards that have a connection to each other.
    pub lane: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    firsts: usize,
    replicas: usize,
}

/// How many queues each node has, exclusive ones aside.
#[derive(Clone, Debug, Default)]
pub struct Loads(BTreeMap<u64, Load>);

impl Loads {
    pub fn count(&mut self, queue: &QueueDefinition, change: isize) {
        for (position, node) in queue.placement.members.iter().enumerate().filter(|_| queue.owner.is_none()) {
            let load = self.0.entry(*node).or_default();
            load.replicas = load.replicas.saturating_add_signed(change);
            load.firsts = load.firsts.saturating_add_signed(if position == 0 { change } else { 0 });
        }
    }

    fn of(&self, node: u64) -> Load {
        self.0.get(&node).copied().unwrap_or_default()
    }

    pub fn place(&self, queue: &QueueDefinition, roster: &Roster, source: &Source) -> Placement {
        let Rules { initial_members: size, target_members, balances_leader, .. } = queue.rules();
        let target = match queue.kind {
            QueueKind::Classic => 1,
            QueueKind::Quorum => size.unwrap_or(source.quorum_group_size).max(target_members.unwrap_or(0)),
            QueueKind::Stream => size.unwrap_or(DEFAULT_STREAM_SIZE),
        };
        let is_balanced = balances_leader.unwrap_or(source.balances_leaders);
        let usable =
            roster.members.iter().filter(|member| is_usable(member, &source.down)).map(|member| member.profile.id);
        let chosen = usable.min_by_key(|node| (!is_balanced && *node != source.node, self.of(*node).firsts));
        let first = chosen.filter(|_| queue.owner.is_none()).unwrap_or(source.node);
        let lane = self.of(first).firsts + roster.ids().position(|node| node == first).unwrap_or(0);
        let mut placement = Placement { members: vec![first], target, lane, ..Placement::default() };
        self.grow(&mut placement, roster, &source.down);
        Placement { founders: placement.members.clone(), ..placement }
    }

    /// Nodes that can serve come first, then those in the zone with the fewest replicas, then the least loaded.
    pub fn grow(&self, placement: &mut Placement, roster: &Roster, down: &[u64]) {
        while placement.members.len() < placement.target {
            let is_free = |member: &&Member| {
                let id = &member.profile.id;
                member.duty != Duty::Leaving && !placement.members.contains(id) && !placement.banned.contains(id)
            };
            let zone_mates = |member: &Member| {
                let others = placement.members.iter().filter_map(|node| roster.member(*node));
                others.filter(|other| other.profile.zone.is_some() && other.profile.zone == member.profile.zone).count()
            };
            let rank =
                |member: &&Member| (!is_usable(member, down), zone_mates(member), self.of(member.profile.id).replicas);
            let Some(best) = roster.members.iter().filter(is_free).min_by_key(rank) else { return };
            placement.members.push(best.profile.id);
        }
    }
}

fn is_usable(member: &Member, down: &[u64]) -> bool {
    member.duty == Duty::Serving && !down.contains(&member.profile.id)
}
