//! A replica whose own log cannot be taken at its word: new, damaged, or the last one left.
//!
//! | Found                              | The replica                                                          |
//! |------------------------------------|----------------------------------------------------------------------|
//! | A damaged entry                    | Drops it and those after it, and keeps how far it had got as a floor |
//! | Lost writes, whose owners are lost | Takes no part until every other voter has told it its vote and log   |
//! | A floor that no replica reaches    | Reports the loss, and lowers the floor to the longest log            |

use std::rc::Rc;
use std::time::Duration;

use segment_format::layout::entry::{Entry, EntryKind, Members, Position, Vote};
use segment_format::layout::record::Content;
use segment_format::layout::to_cbor;

use super::Group;
use super::election::Standings;
use super::storage::Storage;
use crate::seam;

/// Long enough for the others to elect a leader among themselves, if they can.
const GIVE_UP_FLOOR_AFTER: Duration = Duration::from_secs(5);

impl Group {
    fn storage(&self) -> Storage {
        Storage { store: self.store.clone(), log: self.log.clone() }
    }

    pub(super) fn recover(&self) {
        let founders = &self.options.founders;
        let known = Some(self.members().nodes).filter(|nodes| !nodes.is_empty());
        let is_alone = known.unwrap_or_else(|| founders.nodes().collect()) == [self.me];
        let mut data = self.log.data.borrow_mut();
        let last = data.last_logged;
        // Damage may also have taken the vote, which is never behind the log.
        if let Some(Position { term, leader, .. }) = last {
            data.state.vote = data.state.vote.max(Some(Vote { term, leader, committed: false }));
        }
        let first_lost = data.unapplied().find(|entry| entry.kind == EntryKind::Lost).map(|entry| entry.position.index);
        let (is_new, is_in_doubt, floor) = (data.state.vote.is_none(), data.state.is_in_doubt, data.state.floor);
        drop(data);
        match first_lost {
            _ if is_alone && is_in_doubt => self.set_floor(None),
            Some(index) if !is_alone => {
                if !is_in_doubt {
                    self.set_floor(last.max(floor));
                }
                self.storage().truncate(index);
            }
            _ => {}
        }
        let is_founder = founders.nodes().any(|node| node == self.me);
        if is_new && is_founder || is_alone && self.members().nodes.is_empty() && floor.is_none() {
            let first = Position { index: 0, term: 0, leader: founders.voters[0] };
            let position = last.map_or(first, |last| Position { index: last.index + 1, ..last });
            let (mut voters, mut nodes) = (founders.voters.clone(), founders.nodes().collect::<Vec<_>>());
            voters.sort_unstable();
            nodes.sort_unstable();
            self.append_members(position, Members { voters: vec![voters], nodes });
        }
    }

    fn append_members(&self, position: Position, members: Members) {
        let vote = Vote { term: position.term, leader: position.leader, committed: false };
        if Some(vote) > self.log.data.borrow().state.vote {
            self.storage().stage_vote(vote);
        }
        let end = self.log.data.borrow().appended_items_end();
        let command = to_cbor(&members).into();
        let entry = Entry { position, kind: EntryKind::Membership, items: end..end, command, ..Entry::default() };
        self.store.append(&self.log, Rc::new(entry), &[], true);
    }

    pub(super) fn set_floor(&self, floor: Option<Position>) {
        let state = &mut self.log.data.borrow_mut().state;
        (state.floor, state.is_in_doubt) = (floor, false);
        self.store.note(self.log.id, Content::Floor(floor));
    }

    /// Only while the instance is asleep. Promises nothing to the vote's candidate that it could not have asked for.
    pub(super) async fn raise_vote(&self, vote: Option<Vote>) {
        let vote = vote.map(|vote| Vote { committed: false, ..vote });
        if let Some(vote) = vote.filter(|vote| Some(*vote) > self.log.data.borrow().state.vote) {
            self.store.journal.sync(self.storage().stage_vote(vote)).await;
        }
    }

    /// Returns whether none is left.
    pub(super) async fn settle_doubts(&self, standings: &Standings) -> bool {
        let (own, goal) = (self.standing(), self.goal.borrow().clone());
        let is_wanted = goal.voters.is_empty() || goal.nodes().any(|node| node == self.me);
        if !own.is_in_doubt && (own.floor.is_none() || !is_wanted) {
            self.floor_unmet_since.set(None);
            return true;
        }
        // The newest membership that anyone knows of: this replica may have lost its own.
        let newest = standings.iter().filter_map(|(_, other)| other.members.as_ref()).max_by_key(|(at, _)| *at);
        let newest = newest.filter(|(at, _)| Some(*at) > own.last).map(|(_, members)| members.voters.concat());
        let voters = newest.unwrap_or_else(|| self.voters());
        let has_answered = |node: &u64| *node == self.me || standings.iter().any(|(other, _)| other == node);
        if voters.is_empty() || !voters.iter().all(has_answered) {
            return false;
        }
        let longest = standings.iter().map(|(_, other)| other.last).max().flatten();
        if own.is_in_doubt {
            self.while_asleep(async || {
                self.raise_vote(standings.iter().filter_map(|(_, other)| other.vote).max()).await;
                self.set_floor(longest.max(own.floor));
            })
            .await;
        } else if longest >= own.floor {
            self.floor_unmet_since.set(None);
        } else if seam::now() - self.floor_unmet_since.get().unwrap_or(seam::now()) >= GIVE_UP_FLOOR_AFTER {
            let what = format!("the last entries of {} are damaged, and no replica has them", self.label());
            self.store.report_loss(&format!("log{}-entries", self.log.id.0), &what, None).await;
            self.set_floor(longest);
        } else {
            self.floor_unmet_since.update(|since| since.or(Some(seam::now())));
        }
        false
    }

    /// Makes this replica the only voter. Whatever it lacks is lost, so it is for when a majority is gone for good.
    pub async fn force(self: &Rc<Self>) {
        let standings = self.poll_others().await;
        self.resign();
        self.while_asleep(async || {
            let own = self.standing();
            let votes = standings.iter().filter_map(|(_, other)| other.vote).chain(own.vote);
            let term = votes.map(|vote| vote.term).max().unwrap_or(0) + 1;
            let position = Position { index: own.last.map_or(0, |last| last.index + 1), term, leader: self.me };
            self.set_floor(None);
            self.append_members(position, Members { voters: vec![vec![self.me]], nodes: vec![self.me] });
            self.store.journal.sync(self.store.journal.stage(&[], None)).await;
        })
        .await;
        tracing::warn!("{} was forced to go on with this node as its only voter", self.label());
        self.urge(true);
    }
}
