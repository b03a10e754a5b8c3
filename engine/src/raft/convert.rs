//! Between openraft's types and the ones that are stored.

use std::rc::Rc;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, Membership};
use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{Entry, EntryKind, Members, Position, Vote};
use segment_format::layout::{Numbers, to_cbor};

use super::{Proposed, Types};

pub fn log_id(position: Position) -> LogIdOf<Types> {
    LogIdOf::<Types>::new(LeaderId { term: position.term, node_id: position.leader }, position.index)
}

pub fn position(log_id: &LogIdOf<Types>) -> Position {
    Position { index: log_id.index, term: log_id.leader_id.term, leader: log_id.leader_id.node_id }
}

pub fn raft_vote(vote: Vote) -> VoteOf<Types> {
    VoteOf::<Types> { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
}

pub fn stored_vote(vote: &VoteOf<Types>) -> Vote {
    Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
}

pub fn membership(members: Members) -> Membership<u64, EmptyNode> {
    let voters = members.voters.into_iter().map(|voters| voters.into_iter().collect()).collect();
    Membership::new_with_defaults(voters, members.nodes)
}

pub fn snapshot_meta(state: &LogState) -> SnapshotMetaOf<Types> {
    let stored = |(at, members)| StoredMembershipOf::<Types>::new(Some(log_id(at)), membership(members));
    let last_membership = state.members.clone().map(stored).unwrap_or_default();
    SnapshotMetaOf::<Types> { last_log_id: state.applied.map(log_id), last_membership }
}

/// An entry as it came from the leader.
pub fn received_entry((mut entry, blocks): (Entry, Vec<Block>)) -> EntryOf<Types> {
    entry.stored = Numbers::new();
    blocks.iter().for_each(|block| _ = entry.stored.insert_range(block.header.numbers()));
    let mut received = raft_entry(&Rc::new(entry));
    if let EntryPayload::Normal(proposed) = &mut received.payload {
        proposed.blocks = blocks.into_iter().map(|block| (block, true)).collect();
    }
    received
}

pub fn raft_entry(entry: &Rc<Entry>) -> EntryOf<Types> {
    let payload = match entry.kind {
        EntryKind::Blank => EntryPayload::Blank,
        EntryKind::Membership => {
            EntryPayload::Membership(membership(Members::decode(&entry.command).unwrap_or_default()))
        }
        EntryKind::Normal | EntryKind::Lost => {
            EntryPayload::Normal(Proposed { entry: entry.clone(), blocks: Vec::new(), _underway: None })
        }
    };
    EntryOf::<Types> { log_id: log_id(entry.position), payload }
}

/// `next_item` is where the log's items end, for the entries that Raft makes itself.
pub fn stored_entry(entry: EntryOf<Types>, next_item: u64) -> (Rc<Entry>, Vec<(Block, bool)>) {
    let position = position(&entry.log_id);
    let own = |kind, command: Vec<u8>| {
        let entry = Entry { position, kind, items: next_item..next_item, command: command.into(), ..Entry::default() };
        (Rc::new(entry), Vec::new())
    };
    match entry.payload {
        EntryPayload::Blank => own(EntryKind::Blank, Vec::new()),
        EntryPayload::Membership(membership) => {
            let voters = membership.get_joint_config().iter().map(|voters| voters.iter().copied().collect()).collect();
            own(
                EntryKind::Membership,
                to_cbor(&Members { voters, nodes: membership.nodes().map(|(id, _)| *id).collect() }),
            )
        }
        EntryPayload::Normal(Proposed { mut entry, blocks, .. }) => {
            if entry.position != position {
                Rc::make_mut(&mut entry).position = position;
            }
            (entry, blocks)
        }
    }
}
