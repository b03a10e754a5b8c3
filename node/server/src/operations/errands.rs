//! The parts of operations that every shard of some node must do.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use leveret_broker::metadata::{QueueId, QueueKind};
use leveret_engine::{Group, LogId, Members, Standing, seam};
use serde::{Deserialize, Serialize};

use crate::hosted_metadata::METADATA_LOG;
use crate::hosted_queue::ToQueue;
use crate::mesh::{Question, Report};
use crate::shard::Shard;

const STEP: Duration = Duration::from_millis(1);
const REPLICAS_PER_TURN: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    Survey,
    /// Each queue's lead is to pass to that node.
    Appoint(Vec<(QueueId, u64)>),
    Force(LogId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replica {
    pub log: LogId,
    pub standing: Standing,
    /// The latest in its log.
    pub members: Members,
    pub is_at_rest: bool,
    pub delayed: u64,
}

pub async fn run_on_node(shard: &Rc<Shard>, errand: Errand) -> Report {
    let ask = |index| shard.ask_shard(index, Question::ShardErrand(errand.clone()));
    let reports = join_all((0..shard.node.shards()).map(ask)).await;
    Report::Replicas(reports.into_iter().flatten().flat_map(Report::into_replicas).collect())
}

pub async fn run_on_shard(shard: &Rc<Shard>, errand: Errand) -> Report {
    let mut replicas = Vec::new();
    match errand {
        Errand::Survey => {
            let view = shard.view();
            for log in view.homes.keys().map(|queue| LogId(queue.0)).chain([METADATA_LOG]) {
                let Some(group) = group_here(shard, log) else { continue };
                replicas.push(Replica {
                    log,
                    standing: group.standing(),
                    members: group.members(),
                    is_at_rest: group.is_at_rest(),
                    delayed: shard.hosts.delayed_count(QueueId(log.0)),
                });
                if replicas.len() % REPLICAS_PER_TURN == 0 {
                    seam::yield_now().await;
                }
            }
        }
        Errand::Appoint(heirs) => {
            for (queue, heir) in heirs {
                let Some(group) = group_here(shard, LogId(queue.0)) else { continue };
                match heir == shard.me() {
                    true => group.stand_if_leaderless(),
                    false => shard.hosts.tell(queue, ToQueue::HandOver(Some(heir))),
                }
                seam::sleep(STEP).await;
            }
        }
        Errand::Force(log) => {
            if let Some(group) = group_here(shard, log) {
                shard.hosts.tell(QueueId(log.0), ToQueue::Forced);
                group.force().await;
            }
        }
    }
    Report::Replicas(replicas)
}

fn group_here(shard: &Rc<Shard>, log: LogId) -> Option<Rc<Group>> {
    if log == METADATA_LOG {
        return shard.metadata.group.get().cloned();
    }
    let (view, queue) = (shard.view(), QueueId(log.0));
    let home = view.homes.get(&queue).filter(|home| home.definition.kind != QueueKind::Classic)?;
    (home.is_on(shard.me()) || shard.hosts.is_running(queue)).then(|| shard.hosts.group(shard, queue))?
}
