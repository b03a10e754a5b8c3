//! Answering an [`Inquiry`], in steps between which the shard gets on with its clients.

mod findings;

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use leveret_broker::metadata::QueueId;
use leveret_engine::{LogId, seam};
use leveret_protocols::Protocol;

use crate::alarms::{self, Alarm};
use crate::links;
use crate::mesh::{Question, Report};
use crate::shard::Shard;
use crate::standby::SET_ASIDE_FOLDER;
pub use crate::tally::{Churn, ProtocolFigures};
pub use findings::*;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const ITEMS_PER_TURN: usize = 512;

fn findings_in(report: Report) -> Option<Findings> {
    if let Report::Findings(findings) = report { Some(*findings) } else { None }
}

/// Those of the nodes that answer in time.
pub(crate) async fn of_cluster(shard: Rc<Shard>, inquiry: Inquiry) -> Vec<Findings> {
    let (view, deadline) = (shard.view(), seam::now() + ANSWER_TIMEOUT);
    let ask = |node| seam::timeout_at(deadline, shard.ask(node, Question::Inquiry(inquiry.clone())));
    let reports = join_all(view.metadata.roster().ids().map(ask)).await;
    let mut all: Vec<Findings> = reports.into_iter().flatten().flatten().filter_map(findings_in).collect();
    if inquiry.links {
        let unplaced = links::unplaced(&shard, all.iter().flat_map(|it| &it.links).map(|link| &link.id).collect());
        all.iter_mut().filter(|it| it.node == shard.me()).for_each(|own| own.unplaced_links = unplaced.clone());
    }
    all
}

pub(crate) async fn of_node(shard: Rc<Shard>, inquiry: Inquiry) -> Findings {
    if inquiry.links {
        links::reconcile(&shard);
    }
    let ask = |index| shard.ask_shard(index, Question::ShardInquiry(inquiry.clone()));
    let reports = join_all((0..shard.node.shards()).map(ask)).await;
    if inquiry.forget_logins_of == Some(shard.me()) {
        shard.node.describe_process(|process| process.http_logins = (0, 0));
    }
    let (health, process) = (health(&shard), shard.node.process());
    let cluster = shard.cluster_id();
    let mut findings = Findings { node: shard.me(), cluster, health, process, ..Findings::default() };
    reports.into_iter().flatten().filter_map(findings_in).for_each(|more| findings.add(more));
    if inquiry.site {
        let folder = std::path::Path::new(&findings.process.data_directory).join(SET_ASIDE_FOLDER);
        let names = seam::disk().list(&shard.node.settings.data_directory.join(SET_ASIDE_FOLDER)).unwrap_or_default();
        let finished = names.iter().filter(|name| name.ends_with(".backup"));
        findings.site.set_aside = finished.map(|name| folder.join(name).display().to_string()).collect();
    }
    findings
}

pub(crate) fn health(shard: &Shard) -> Health {
    let (node, progress, view) = (&shard.node, &shard.progress, shard.view());
    let has_metadata_majority = shard.has_metadata_majority();
    let excuse = view.metadata.site().role.excuse();
    let obstacles = [
        (progress.should_stop.get(), "the node is stopping"),
        (!progress.is_serving.get(), "the node is starting"),
        (excuse.is_some(), excuse.unwrap_or_default()),
        (progress.is_paused.get(), "the node has been stopped with stop_app"),
        (progress.is_off_duty.get(), "the node is in maintenance"),
        (!has_metadata_majority, "the node is cut off from the majority of its cluster"),
        (!progress.is_metadata_current.get(), "the node is catching up with its cluster"),
    ];
    let (memory_bytes, disk_free_bytes) = alarms::readings(node);
    let memory_limit_bytes = node.memory_limit_bytes.load(Ordering::Relaxed);
    let disk_free_limit_bytes = node.disk_free_limit_bytes.load(Ordering::Relaxed);
    Health {
        not_serving: obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why.to_owned()),
        has_started: progress.is_serving.get(),
        is_drained: progress.is_off_duty.get(),
        has_metadata_majority,
        peers_up: shard.mesh.nodes_up(),
        uptime_ms: (seam::now() - shard.started_at).as_millis() as u64,
        shards: node.shards() as u64,
        memory_bytes,
        memory_limit_bytes,
        has_memory_alarm: memory_bytes > memory_limit_bytes,
        disk_free_bytes,
        disk_free_limit_bytes,
        has_disk_alarm: disk_free_bytes.is_some_and(|free| free < disk_free_limit_bytes)
            || shard.alarms.own.get() == Some(Alarm::Disk),
        connections: node.connections.iter().map(|count| count.load(Ordering::Relaxed) as u64).sum(),
        connection_limit: node.settings.max_connections as u64,
    }
}

pub(crate) async fn of_shard(shard: &Rc<Shard>, inquiry: Inquiry) -> Findings {
    if inquiry.forget_logins_of == Some(shard.me()) {
        shard.tally.borrow_mut().protocols.values_mut().for_each(|it| (it.logins, it.failed_logins) = (0, 0));
    }
    let mut findings = read_tally(shard, inquiry.exchanges);
    shard.stores.borrow().values().for_each(|store| findings.storage += &store.figures());
    inquiry.restart_link.iter().for_each(|link| shard.links.restart(link));
    findings.links = if inquiry.links { shard.links.statuses() } else { Vec::new() };
    findings.site = if inquiry.site { shard.site_figures() } else { Default::default() };
    let queues: Vec<QueueId> = match &inquiry.queues {
        Queues::None => Vec::new(),
        Queues::All => {
            shard.stores.borrow().values().flat_map(|store| store.log_ids()).map(|id| QueueId(id.0)).collect()
        }
        Queues::These(queues) => queues.clone(),
    };
    for queues in queues.chunks(ITEMS_PER_TURN) {
        findings.queues.extend(queues.iter().filter_map(|queue| replica_figures(shard, *queue)));
        seam::yield_now().await;
    }
    let is_wanted = inquiry.headcounts || inquiry.connections.is_some();
    let ids: Vec<u64> = shard.connections.borrow().keys().copied().take_while(|_| is_wanted).collect();
    for ids in ids.chunks(ITEMS_PER_TURN) {
        ids.iter().for_each(|id| look_at_connection(shard, *id, &inquiry, &mut findings));
        seam::yield_now().await;
    }
    findings
}

fn read_tally(shard: &Shard, with_exchanges: bool) -> Findings {
    let (tally, now_ms) = (shard.tally.borrow(), shard.clock_ms());
    let activity = |meter: &leveret_broker::traffic::Meter| Activity {
        flow: meter.read(now_ms).map(|flow| *flow).unwrap_or_default(),
        ..Activity::default()
    };
    let exchanges = tally.vhosts.iter().filter(|_| with_exchanges).flat_map(|(vhost, tally)| {
        tally.exchanges.iter().map(|(name, meter)| ((vhost.clone(), name.clone()), activity(meter).flow))
    });
    Findings {
        churn: tally.churn,
        earlier_churn: tally.earlier_churn(),
        total: activity(&tally.meter),
        vhosts: tally.vhosts.iter().map(|(name, tally)| (name.clone(), activity(&tally.meter))).collect(),
        exchanges: exchanges.collect(),
        protocols: [(Protocol::Amqp091, Default::default())].into_iter().chain(tally.protocols.clone()).collect(),
        confirms: tally.confirms,
        commits: tally.commits,
        ..Findings::default()
    }
}

fn replica_figures(shard: &Shard, queue: QueueId) -> Option<ReplicaFigures> {
    let log = shard.stores.borrow().values().find_map(|store| store.glance(LogId(queue.0)))?;
    let (is_leading, figures) = shard.hosts.figures(queue, log.live_items);
    let (lag_entries, last_commit_us) = is_leading.then(|| shard.hosts.pace(queue)).flatten().unwrap_or_default();
    Some(ReplicaFigures { queue, is_leading, log, figures, lag_entries, last_commit_us })
}

fn look_at_connection(shard: &Shard, id: u64, inquiry: &Inquiry, findings: &mut Findings) {
    let connections = shard.connections.borrow();
    let Some(served) = connections.get(&id) else { return };
    let connection = served.connection.borrow();
    let session = &connection.session;
    if !session.is_open() {
        return;
    }
    if inquiry.headcounts {
        let headcount = session.headcount();
        findings.total.headcount += headcount;
        findings.protocols.entry(session.protocol()).or_default().headcount += headcount;
        findings.vhosts.entry(session.vhost().clone()).or_default().headcount += headcount;
    }
    if inquiry.connections.as_ref().is_some_and(|selector| selector.takes(session)) {
        findings.connections.push(connection.figures(shard, inquiry.channels));
        inquiry.close.iter().for_each(|reason| served.close(reason.as_str().into()));
    }
}

impl Selector {
    pub(crate) fn takes(&self, session: &leveret_protocols::Session) -> bool {
        self.user.as_ref().is_none_or(|user| user == session.user())
            && self.vhost.as_ref().is_none_or(|vhost| vhost == session.vhost())
            && !(self.only_stored_users && session.has_token())
            && !(self.only_sockets && session.arrival().direct.is_some())
            && self.name.as_ref().is_none_or(|name| *name == session.arrival().name())
            && self.using.is_none_or(|(queue, owner)| owner == Some(session.id()) || session.consumes_from(queue))
    }
}
