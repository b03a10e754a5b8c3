//! What an operator does to a site: looking, promoting, switching over and demoting.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use leveret_broker::metadata::{Role, SiteChange};
use leveret_broker::queue::Request;
use leveret_engine::seam;
use serde::{Deserialize, Serialize};

use super::following::HANDOVER_PATIENCE;
use super::{CopyStatus, SiteReport, SiteStatus};
use crate::caller::Caller;
use crate::inspection::{self, Inquiry, Queues};
use crate::shard::Shard;

const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// For a rehearsal to pass, and for a switchover, whose clients wait until the standby has caught up.
pub const MAX_READY_LAG_SECONDS: f64 = 10.0;
const TRIALS_AT_ONCE: usize = 64;
const TRIAL_PATIENCE: Duration = Duration::from_secs(10);

/// Unless they are confirmed, they only report.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SiteOperation {
    Status,
    /// All of a promotion but the last step: each queue must elect a leader and commit.
    Rehearse,
    Promote {
        is_confirmed: bool,
    },
    SwitchOver {
        is_confirmed: bool,
    },
    Demote {
        is_confirmed: bool,
    },
}

fn require(holds: bool, reason: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(reason.into()) }
}

pub async fn operate(shard: &Rc<Shard>, operation: SiteOperation) -> Result<SiteReport, String> {
    let role = shard.view().metadata.site().role;
    let queues = if role == Role::Standby { Queues::All } else { Queues::None };
    let nodes = inspection::of_cluster(shard.clone(), Inquiry { site: true, queues, ..Inquiry::default() }).await;
    let scope = &shard.node.settings.standby.vhosts;
    let mut status = SiteStatus::of(&shard.view().metadata, &nodes, scope, seam::wall_clock_ms());
    let commit = async |change| shard.change_site(change).await.map(|()| true).map_err(|refusal| refusal.reason);
    let no_standby = || format!("this site is no standby: its role is {}", role.name());
    let is_done = match operation {
        SiteOperation::Status => false,
        SiteOperation::Rehearse => {
            require(role == Role::Standby, no_standby())?;
            require(
                shard.can_speak_for_site(),
                "a promotion would fail: no majority of this site's nodes is in reach",
            )?;
            stream::iter(&mut status.queues).for_each_concurrent(TRIALS_AT_ONCE, |queue| try_out(shard, queue)).await;
            false
        }
        SiteOperation::Promote { is_confirmed } => {
            require(role != Role::Primary, "this site is the primary already")?;
            is_confirmed && commit(SiteChange::Promote { time_ms: seam::wall_clock_ms(), copier: None }).await?
        }
        SiteOperation::SwitchOver { is_confirmed } => {
            require(role == Role::Standby, no_standby() + "; run this at the site that is to take over")?;
            let error = status.error.as_deref().unwrap_or_default();
            require(status.primary.is_some(), format!("a switchover needs the primary: {error}"))?;
            let is_near = status.lag_seconds.is_some_and(|lag| lag <= MAX_READY_LAG_SECONDS);
            require(is_near, format!("this site is over {MAX_READY_LAG_SECONDS} s behind; let it catch up first"))?;
            if let Some(alarm) = shard.alarms.in_force.get() {
                return Err(format!("a switchover could not finish: this site is {}", alarm.reason()));
            }
            if let Some(CopyStatus { queue, error, .. }) = status.queues.iter().find(|queue| !queue.is_fit()) {
                let (name, vhost, why) =
                    (&queue.name, &queue.vhost, error.as_deref().unwrap_or("not yet copied whole"));
                return Err(format!("a switchover could not finish: queue {name:?} in vhost {vhost:?}: {why}"));
            }
            is_confirmed && commit(SiteChange::WantLead(true)).await? && await_lead(shard).await?
        }
        SiteOperation::Demote { is_confirmed } => {
            let settings = &shard.node.settings.standby;
            let advice = "this node could meet no primary; set `standby.primary.N` or `standby.listeners.tcp.N` first";
            require(settings.is_listening || !settings.primaries.is_empty(), advice)?;
            is_confirmed && commit(SiteChange::Demote).await?
        }
    };
    Ok(SiteReport { is_done, links: shard.links.planned(), status })
}

async fn try_out(shard: &Rc<Shard>, copy: &mut CopyStatus) {
    let view = shard.view();
    let Some(Ok(queue)) = view.metadata.vhost(&copy.queue.vhost).map(|it| it.queue(&copy.queue.name)) else { return };
    let caller = Caller::new(shard);
    let trial = caller.ask(queue.id, Request::Commit { is_last: false });
    copy.error = match seam::timeout_at(seam::now() + TRIAL_PATIENCE, trial).await {
        Some(Ok(_)) => copy.error.take(),
        Some(Err(refusal)) => Some(format!("it would not serve: {}", refusal.reason)),
        None => Some("it would not serve: it has no leader that can commit".to_owned()),
    };
    caller.send(queue.id, Request::Untap);
}

async fn await_lead(shard: &Rc<Shard>) -> Result<bool, String> {
    let (deadline, site) = (seam::now() + HANDOVER_PATIENCE, || shard.view().metadata.site().clone());
    while shard.view().metadata.site().wants_lead() && seam::now() < deadline {
        seam::sleep(WATCH_INTERVAL).await;
    }
    let called_off = if site().wants_lead() { shard.change_site(SiteChange::WantLead(false)).await } else { Ok(()) };
    match (site().role, called_off) {
        (Role::Primary, _) => Ok(true),
        (_, Err(refusal)) => Err(format!("the switchover is neither done nor called off: {}", refusal.reason)),
        (_, Ok(())) => Err("the switchover is called off, since the connection broke or some queue could not be \
                            finished; the primary serves again as soon as this site reaches it"
            .to_owned()),
    }
}
