//! Nodes coming and going, and what that does to the queues on them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::roster::MAX_NODES;
use super::{Duty, Effect, Member, Metadata, Placement, Profile, QueueDefinition, QueueId, QueueKind, Source};
use crate::{Code, Name, Refusal, Resource};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterChange {
    /// The source has started. It has found logs whose ids, as far as it knew, were never issued.
    Started {
        profile: Profile,
        unknown_logs: Vec<QueueId>,
    },
    /// A node with the name of a member was wiped, and takes that member's place, provided it is still
    /// `namesake`: the request of a node that has died may come after its successor's.
    Admit {
        profile: Profile,
        namesake: Option<u64>,
    },
    /// It has been out of reach for long: what would not outlive its restart goes.
    Vanished {
        node: u64,
        boot: u64,
    },
    SetDuty {
        node: u64,
        duty: Duty,
    },
    /// The queues that no other node has go with it.
    Forget {
        node: u64,
    },
    AddMember {
        vhost: Name,
        queue: Name,
        node: u64,
    },
    RemoveMember {
        vhost: Name,
        queue: Name,
        node: u64,
    },
    /// See [`Roster::share_links`](super::Roster::share_links).
    ShareLinks {
        is_willing: bool,
        gone: Vec<u64>,
    },
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Code::PreconditionFailed.because(reason))
}

impl Metadata {
    pub(super) fn change_cluster(
        &mut self,
        source: &Source,
        change: ClusterChange,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        match change {
            ClusterChange::Started { profile, unknown_logs } => {
                let issued = self.last_queue_id;
                for id in unknown_logs.into_iter().filter(|id| id.0 > issued) {
                    self.last_queue_id = self.last_queue_id.max(id.0);
                    self.set_aside.insert_mut(id);
                }
                if self.roster.named(&profile.name).is_some_and(|namesake| namesake.profile.id != source.node) {
                    return refuse(format!("another member of the cluster is called `{}`", profile.name));
                }
                let member = self.member_mut(source.node)?;
                member.profile = profile;
                // As in RabbitMQ, a restart ends maintenance.
                member.duty = if member.duty == Duty::Drained { Duty::Serving } else { member.duty };
            }
            ClusterChange::Admit { profile, namesake } => self.admit(profile, namesake, source, effects)?,
            ClusterChange::Vanished { node, boot } => {
                if self.member_mut(node)?.last_command.0 == boot {
                    self.drop_short_lived(node, effects);
                }
            }
            ClusterChange::SetDuty { node, duty } => {
                if duty == Duty::Leaving {
                    self.require_another_than(node)?;
                }
                self.member_mut(node)?.duty = duty;
                self.replace_everywhere(source, effects, |queue, placement| {
                    let keeps_it = duty != Duty::Leaving || queue.kind == QueueKind::Classic;
                    placement.members.retain(|member| keeps_it || *member != node);
                });
            }
            ClusterChange::ShareLinks { is_willing, mut gone } => {
                // The command may have waited for a leader while they came back.
                gone.retain(|node| source.down.contains(node));
                self.roster.share_links(source.node, is_willing, &source.down, &gone);
            }
            ClusterChange::Forget { node } if self.roster.forgotten.contains(&node) => {}
            ClusterChange::Forget { node } => {
                self.member_mut(node)?;
                self.require_another_than(node)?;
                self.roster.members.retain(|member| member.profile.id != node);
                self.roster.forgotten.insert(node);
                self.delete_queues_where(effects, |queue| queue.placement.members == [node]);
                self.replace_everywhere(source, effects, |_, placement| {
                    placement.members.retain(|member| *member != node)
                });
            }
            ClusterChange::AddMember { vhost, queue, node } => {
                if self.member_mut(node)?.duty == Duty::Leaving {
                    return refuse(format!("node `{}` is leaving the cluster", self.roster.name_of(node)));
                }
                let (queue, mut placement) = self.replicated_queue(&vhost, &queue)?;
                placement.banned.retain(|banned| *banned != node);
                placement.members.extend((!placement.members.contains(&node)).then_some(node));
                placement.target = placement.target.max(placement.members.len());
                self.move_queue(&vhost, &queue, placement, effects);
            }
            ClusterChange::RemoveMember { vhost, queue, node } => {
                let (queue, mut placement) = self.replicated_queue(&vhost, &queue)?;
                if placement.members == [node] {
                    return refuse(format!("that is the last member of {}", Resource::queue(&vhost, &queue.name)));
                }
                if placement.members.contains(&node) {
                    placement.members.retain(|member| *member != node);
                    placement.banned.push(node);
                    placement.target = placement.members.len();
                    self.move_queue(&vhost, &queue, placement, effects);
                }
            }
        }
        self.roster.raise_version();
        Ok(())
    }

    fn member_mut(&mut self, node: u64) -> Result<&mut Member, Refusal> {
        self.roster.member_mut(node).map_or_else(|| refuse("that node is not a member of the cluster"), Ok)
    }

    fn require_another_than(&self, node: u64) -> Result<(), Refusal> {
        let has_another = self.roster.metadata_voters().iter().any(|other| *other != node);
        if has_another { Ok(()) } else { refuse("no other node would be left in the cluster") }
    }

    fn admit(
        &mut self,
        profile: Profile,
        namesake: Option<u64>,
        source: &Source,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let new = profile.id;
        self.roster.check_welcome(new, &profile.name, profile.version)?;
        if self.roster.member(new).is_some() {
            return Ok(());
        }
        let (old, member) =
            (self.roster.named(&profile.name).map(|old| old.profile.id), Member { profile, ..Member::default() });
        match old {
            _ if old != namesake => {
                return refuse(format!("another node called `{}` has just joined", member.profile.name));
            }
            Some(old) => {
                self.drop_short_lived(old, effects);
                *self.member_mut(old)? = member;
                self.roster.forgotten.insert(old);
            }
            None if self.roster.members.len() >= MAX_NODES => {
                return refuse(format!("a cluster has {MAX_NODES} nodes at most"));
            }
            None => self.roster.members.push(member),
        }
        self.replace_everywhere(source, effects, |_, placement| {
            let nodes = placement.members.iter_mut().chain(&mut placement.banned);
            nodes.filter(|node| Some(**node) == old).for_each(|node| *node = new);
            // Its only replica is gone, so it starts again empty, as a classic queue does.
            if placement.members == [new] {
                placement.founders = vec![new];
            }
        });
        Ok(())
    }

    /// A node has restarted or vanished. Exchanges that are not durable last as long as there is a cluster.
    pub(super) fn drop_short_lived(&mut self, node: u64, effects: &mut Vec<Effect>) {
        self.delete_queues_where(effects, |queue| !queue.outlives_restart() && queue.placement.members == [node]);
        let is_alone = self.roster.members.len() == 1;
        for vhost in self.vhosts.clone().values().filter(|_| is_alone) {
            for (name, _) in vhost.exchanges.iter().filter(|(_, exchange)| !exchange.definition.durable) {
                // It cannot be refused: the vhost is there, and bindings are no obstacle.
                let _ = self.vhost_mut(&vhost.name).and_then(|vhost| vhost.delete_exchange(name, false));
            }
        }
    }

    fn delete_queues_where(&mut self, effects: &mut Vec<Effect>, goes: impl Fn(&QueueDefinition) -> bool) {
        for (vhost, queue) in self.clone().queues().filter(|(_, queue)| goes(queue)) {
            self.delete_queue(vhost, &queue.name, effects);
        }
    }

    fn replicated_queue(&mut self, vhost: &Name, name: &str) -> Result<(Arc<QueueDefinition>, Placement), Refusal> {
        let queue = self.vhost_mut(vhost)?.queue(name)?;
        if queue.kind == QueueKind::Classic {
            return refuse(format!("{} is a classic queue, which has no replicas", Resource::queue(vhost, name)));
        }
        Ok((queue.clone(), queue.placement.clone()))
    }

    /// Changes every placement, and then grows it towards its target. One that would be left empty stays as it is.
    fn replace_everywhere(
        &mut self,
        source: &Source,
        effects: &mut Vec<Effect>,
        change: impl Fn(&QueueDefinition, &mut Placement),
    ) {
        for (vhost, queue) in self.clone().queues() {
            let mut placement = queue.placement.clone();
            change(queue, &mut placement);
            self.loads.grow(&mut placement, &self.roster, &source.down);
            if !placement.members.is_empty() {
                self.move_queue(vhost, queue, placement, effects);
            }
        }
    }

    fn move_queue(&mut self, vhost: &Name, queue: &QueueDefinition, placement: Placement, effects: &mut Vec<Effect>) {
        if placement != queue.placement {
            self.replace_queue(vhost, queue, QueueDefinition { placement, ..queue.clone() }, effects);
        }
    }
}
