//! This node's part in the roster: announcing itself, and acting on what the roster says.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leveret_broker::metadata::{ClusterChange, Command, Duty, Member, PasswordHash, Profile, Roster, Terms, User};
use leveret_engine::{Goal, seam};

use super::HostedMetadata;
use crate::FirstStart;
use crate::forming::Founding;
use crate::node::{Letter, NodeError};
use crate::progress::Step;
use crate::shard::Shard;

/// A node out of reach for this long loses its exclusive and transient queues, so that their names are free again.
const VANISHED_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Memory {
    is_current: bool,
    is_drained: bool,
    vanished: BTreeSet<u64>,
}

pub fn metadata_goal(roster: &Roster) -> Goal {
    let voters = roster.metadata_voters();
    Goal { learners: roster.ids().filter(|node| !voters.contains(node)).collect(), voters }
}

pub fn first_goal(founding: &Founding) -> Goal {
    // Ids are all that the founders are sure to agree on.
    let member = |id| Member { profile: Profile { id, ..Profile::default() }, ..Member::default() };
    let members = founding.founders.iter().map(|founder| member(founder.id));
    metadata_goal(&Roster { members: members.collect(), ..Roster::default() })
}

impl Shard {
    /// 0 until the node has found one.
    pub(crate) fn cluster_id(&self) -> u64 {
        self.node.founding.get().map_or(0, |founding| founding.cluster)
    }

    pub(crate) fn has_metadata_majority(&self) -> bool {
        self.can_reach_majority(&self.view().metadata.roster().metadata_voters())
    }

    /// What one node does for all falls to the first of the roster that is in reach.
    pub(crate) fn acts_for_cluster(&self) -> bool {
        self.view().metadata.roster().ids().find(|node| self.can_reach(*node)) == Some(self.me())
    }
}

impl HostedMetadata {
    pub(super) fn announce_start(&mut self, founding: &Founding) -> Result<(), NodeError> {
        let (metadata, profile) = (self.metadata.borrow(), self.shard.node.profile());
        let welcome = metadata.roster().check_welcome(profile.id, &profile.name, profile.version);
        welcome.map_err(|refusal| NodeError::Refused(refusal.reason))?;
        if !metadata.is_founded() && founding.founders.iter().any(|founder| founder.id == profile.id) {
            let FirstStart { vhost, user, password, tags, hashing, permissions, event_vhost, is_bare } =
                self.shard.node.settings.first_start.clone();
            let password = PasswordHash::new(hashing, (seam::random() as u32).to_le_bytes(), password.as_bytes());
            let (nodes, user) = (founding.founders.clone(), User { name: user.into(), password, tags });
            let is_standby = !self.shard.node.settings.standby.primaries.is_empty();
            let terms = Box::new(Terms { permissions, event_vhost: event_vhost.into(), is_bare, is_standby });
            self.submissions.add_own(Command::Found { nodes, vhost: vhost.into(), user, terms });
        }
        let unknown_logs = self.homes.unclaimed().filter(|id| !metadata.has_issued(*id)).collect();
        self.submissions.add_own(Command::Cluster(ClusterChange::Started { profile, unknown_logs }));
        Ok(())
    }

    /// Until the roster has come as far as this node's joining, it may name only nodes that have long gone.
    pub(super) fn update_peers(&mut self) -> bool {
        let (roster, me) = (self.view.metadata.roster(), self.shard.me());
        let mut peers: Vec<Profile> = match (roster.member(me), self.shard.node.founding.get()) {
            (None, Some(founding)) if !roster.forgotten.contains(&me) => founding.contacts.clone(),
            _ => roster.members.iter().map(|member| member.profile.clone()).collect(),
        };
        peers.retain(|peer| peer.id != me);
        let has_changed = *self.view.peers != peers;
        if has_changed {
            self.view.peers = Arc::new(peers);
        }
        has_changed
    }

    pub(super) fn follow_roster(&mut self, before: &Roster, have_peers_changed: bool) {
        let (metadata, identity) = (&self.view.metadata, self.shard.node.identity());
        let roster = metadata.roster();
        if have_peers_changed {
            self.shard.broadcast(|| Letter::PeersChanged);
        }
        let Some(own) = roster.member(identity.id) else { return };
        self.group.set_goal(metadata_goal(roster));
        if self.membership.is_current {
            log_changes(before, roster);
        }
        if own.last_command.0 != identity.boot {
            return;
        }
        self.letters.extend(self.submissions.passed_over(&self.shard, own.last_command.1));
        if !self.submissions.has_start_pending() && !std::mem::replace(&mut self.membership.is_current, true) {
            self.homes.clear_unclaimed(metadata, &mut self.letters);
            self.letters.push((self.shard.index, Letter::Step(Step::MetadataIsCurrent)));
        }
        let is_drained = own.duty != Duty::Serving;
        if std::mem::replace(&mut self.membership.is_drained, is_drained) != is_drained {
            self.shard.broadcast(|| Letter::Drain(is_drained));
        }
    }

    pub(super) fn report_vanished(&mut self) {
        let (roster, shard) = (self.view.metadata.roster(), &self.shard);
        let has_vanished = |node: u64| shard.mesh.down_for(node) >= VANISHED_AFTER;
        self.membership.vanished.retain(|node| has_vanished(*node));
        let is_reporter = shard.acts_for_cluster();
        for member in roster.members.iter().filter(|member| is_reporter && has_vanished(member.profile.id)) {
            let (node, boot) = (member.profile.id, member.last_command.0);
            if shard.has_metadata_majority() && self.membership.vanished.insert(node) {
                self.submissions.add_own(Command::Cluster(ClusterChange::Vanished { node, boot }));
            }
        }
    }
}

fn log_changes(before: &Roster, after: &Roster) {
    for member in after.members.iter().filter(|member| before.member(member.profile.id).is_none()) {
        match before.named(&member.profile.name) {
            Some(_) => tracing::warn!("node {} has come back empty; its replicas are rebuilt", member.profile.name),
            None => tracing::info!("node {} has joined the cluster", member.profile.name),
        }
    }
    for member in before.members.iter().filter(|member| after.named(&member.profile.name).is_none()) {
        tracing::info!("node {} is no longer in the cluster", member.profile.name);
    }
    if after.version > before.version {
        tracing::info!("every node now speaks cluster protocol version {}; there is no going back", after.version);
    }
}
