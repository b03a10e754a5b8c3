//! How every group stands, as the nodes in reach say.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use leveret_broker::metadata::{Duty, Member, QueueKind, Roster};
use leveret_engine::{Goal, LogId, Members, Position, Role, seam};

use super::api::*;
use super::errands::{Errand, Replica};
use crate::hosted_metadata::{METADATA_LOG, metadata_goal};
use crate::mesh::Question;
use crate::node::{Home, View};
use crate::shard::Shard;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A busy follower is always a little behind. It is in sync if it makes that up in this time.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(100);

pub struct Survey {
    pub view: Rc<View>,
    pub up: BTreeSet<u64>,
    replicas: BTreeMap<LogId, BTreeMap<u64, Replica>>,
    /// What each group had committed at the first look.
    committed: BTreeMap<LogId, Option<Position>>,
}

pub struct GroupSurvey<'a> {
    survey: &'a Survey,
    pub goal: Goal,
    /// As the longest log has them.
    pub members: Members,
    pub replicas: Vec<(u64, &'a Replica)>,
    committed: Option<Position>,
}

pub fn name_of(home: &Home) -> QueueName {
    QueueName { vhost: home.vhost.to_string(), name: home.definition.name.to_string() }
}

impl Survey {
    pub async fn take(shard: &Rc<Shard>) -> Self {
        let first = Self::look(shard).await;
        let lags = |(log, replicas): (&LogId, &BTreeMap<u64, Replica>)| {
            replicas.values().any(|replica| replica.standing.last < first.committed[log])
        };
        if !first.replicas.iter().any(lags) {
            return first;
        }
        seam::sleep(SECOND_LOOK_AFTER).await;
        let mut second = Self::look(shard).await;
        second.committed.extend(first.committed);
        second
    }

    async fn look(shard: &Rc<Shard>) -> Self {
        let (view, deadline) = (shard.view(), seam::now() + ANSWER_TIMEOUT);
        let ask = async |node| {
            Some((node, seam::timeout_at(deadline, shard.ask(node, Question::Errand(Errand::Survey))).await??))
        };
        let reports = join_all(view.metadata.roster().ids().map(ask)).await;
        let mut survey = Self { view, up: BTreeSet::new(), replicas: BTreeMap::new(), committed: BTreeMap::new() };
        for (node, report) in reports.into_iter().flatten() {
            survey.up.insert(node);
            for replica in report.into_replicas() {
                let committed = survey.committed.entry(replica.log).or_default();
                *committed = replica.standing.applied.max(*committed);
                survey.replicas.entry(replica.log).or_default().insert(node, replica);
            }
        }
        survey
    }

    pub fn roster(&self) -> &Roster {
        self.view.metadata.roster()
    }

    fn group(&self, log: LogId, goal: Goal) -> GroupSurvey<'_> {
        let replicas: Vec<_> =
            self.replicas.get(&log).into_iter().flatten().map(|(node, replica)| (*node, replica)).collect();
        let longest = replicas.iter().map(|(_, replica)| replica).max_by_key(|replica| replica.standing.last);
        let members = longest.map(|replica| replica.members.clone()).unwrap_or_default();
        GroupSurvey { survey: self, goal, members, replicas, committed: self.committed.get(&log).copied().flatten() }
    }

    pub fn metadata(&self) -> GroupSurvey<'_> {
        self.group(METADATA_LOG, metadata_goal(self.roster()))
    }

    pub fn queue(&self, home: &Home) -> GroupSurvey<'_> {
        let goal = Goal { voters: home.definition.placement.members.clone(), learners: Vec::new() };
        self.group(LogId(home.definition.id.0), goal)
    }

    pub fn replicated(&self) -> impl Iterator<Item = (&Home, GroupSurvey<'_>)> {
        let homes = self.view.homes.values().filter(|home| home.definition.kind != QueueKind::Classic);
        homes.map(|home| (home, self.queue(home)))
    }

    pub fn status(&self, shard: &Shard) -> Status {
        let mut queues: Vec<QueueStatus> = self.view.homes.values().map(|home| self.queue_status(home)).collect();
        queues.sort_by(|one, other| one.queue.cmp(&other.queue));
        let metadata = self.metadata().status();
        Status {
            cluster: format!("{:016x}", shard.cluster_id()),
            node: shard.node.settings.cluster.node_name.clone(),
            version: self.roster().version,
            is_whole: metadata.is_whole && queues.iter().all(|queue| queue.group.is_whole),
            nodes: self.nodes(),
            metadata,
            queues,
        }
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        let leaders: Vec<u64> = self.replicated().filter_map(|(_, group)| group.leader()).collect();
        let status = |Member { profile, duty, .. }: &Member| NodeStatus {
            name: profile.name.to_string(),
            address: profile
                .address
                .clone()
                .map(|(host, port)| leveret_engine::peer::Address { host, port }.to_string()),
            zone: profile.zone.clone(),
            version: profile.version,
            is_up: self.up.contains(&profile.id),
            duty: match duty {
                Duty::Serving => NodeDuty::Serving,
                Duty::Drained => NodeDuty::Drained,
                Duty::Leaving => NodeDuty::Leaving,
            },
            leaders: leaders.iter().filter(|leader| **leader == profile.id).count(),
            replicas: self
                .view
                .homes
                .values()
                .filter(|home| home.definition.kind != QueueKind::Classic && home.is_on(profile.id))
                .count(),
        };
        self.roster().members.iter().map(status).collect()
    }

    fn queue_status(&self, home: &Home) -> QueueStatus {
        let (kind, placement) = (home.definition.kind, &home.definition.placement);
        let group = match placement.members[..] {
            [node] if kind == QueueKind::Classic => {
                let (is_up, node) = (self.up.contains(&node), self.roster().name_of(node).to_string());
                let state = if is_up { ReplicaState::InSync } else { ReplicaState::Down };
                let replicas = vec![ReplicaStatus { node: node.clone(), state, is_voter: true, last_index: None }];
                GroupStatus {
                    leader: is_up.then_some(node),
                    term: 0,
                    has_majority: is_up,
                    is_whole: is_up,
                    is_at_rest: true,
                    replicas,
                }
            }
            _ => self.queue(home).status(),
        };
        let latest = self.queue(home).replicas.into_iter().max_by_key(|(_, replica)| replica.standing.applied);
        let delayed = latest.map(|(_, replica)| replica.delayed);
        QueueStatus { queue: name_of(home), kind: kind.to_string(), target_size: placement.target, delayed, group }
    }
}

impl GroupSurvey<'_> {
    pub fn voters(&self) -> Vec<u64> {
        self.members.voters.concat()
    }

    pub fn leader(&self) -> Option<u64> {
        let leading = self.replicas.iter().filter(|(_, replica)| replica.standing.role == Role::Leading);
        leading.max_by_key(|(_, replica)| replica.standing.vote).map(|(node, _)| *node)
    }

    /// The one that leads, or else will be the first to campaign.
    pub fn last_leader(&self) -> Option<u64> {
        self.replicas.iter().filter_map(|(_, replica)| replica.standing.vote).max().map(|vote| vote.leader)
    }

    pub fn state_of(&self, node: u64) -> ReplicaState {
        match self.replicas.iter().find(|(holder, _)| *holder == node).map(|(_, replica)| &replica.standing) {
            _ if !self.survey.up.contains(&node) => ReplicaState::Down,
            _ if self.goal.nodes().all(|wanted| wanted != node) => ReplicaState::Leaving,
            Some(standing) if !standing.is_whole() => ReplicaState::Repairing,
            Some(standing) if standing.last.is_some() && standing.last >= self.committed => ReplicaState::InSync,
            _ => ReplicaState::CatchingUp,
        }
    }

    pub fn has_majority_of(&self, counts: impl Fn(u64) -> bool) -> bool {
        let voters = self.voters();
        voters.iter().filter(|node| self.survey.up.contains(node) && counts(**node)).count() > voters.len() / 2
    }

    pub fn status(&self) -> GroupStatus {
        let (roster, voters) = (self.survey.roster(), self.voters());
        let mut nodes: Vec<u64> = self.goal.nodes().collect();
        nodes.extend(self.members.nodes.iter().filter(|node| self.goal.nodes().all(|wanted| wanted != **node)));
        let status = |node: u64| ReplicaStatus {
            node: roster.name_of(node).to_string(),
            state: self.state_of(node),
            is_voter: voters.contains(&node),
            last_index: self
                .replicas
                .iter()
                .find(|(holder, _)| *holder == node)
                .and_then(|(_, replica)| Some(replica.standing.last?.index)),
        };
        let replicas: Vec<ReplicaStatus> = nodes.into_iter().map(status).collect();
        // Every replica must know of the members, or it could not make up a majority with the newest of them.
        let is_agreed = self
            .replicas
            .iter()
            .all(|(node, replica)| !self.members.nodes.contains(node) || replica.members == self.members);
        GroupStatus {
            leader: self.leader().map(|leader| roster.name_of(leader).to_string()),
            term: self.replicas.iter().filter_map(|(_, replica)| Some(replica.standing.vote?.term)).max().unwrap_or(0),
            has_majority: self.has_majority_of(|_| true),
            is_at_rest: self.replicas.iter().all(|(_, replica)| replica.is_at_rest),
            is_whole: is_agreed
                && self.goal.is_met_by(&self.members)
                && replicas.iter().all(|replica| replica.state == ReplicaState::InSync),
            replicas,
        }
    }
}
