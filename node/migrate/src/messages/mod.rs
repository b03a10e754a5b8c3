//! Moving the messages of every queue, one vhost and one queue at a time, and counting what is where afterwards.

mod delivery_limit;
mod landmarks;
mod publisher;
mod queue;
mod stream;
mod stream_reader;

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use leveret_protocols::amqp091::client::Reply;
use serde_json::Value as Json;

use crate::api::path;
use crate::connection::{self, Connection};
use crate::definitions::{named, queue_kind, text};
use crate::migration::{Outcome, check_uninterrupted};
use crate::survey::Survey;
use crate::{PREFIX, Watcher};
pub use delivery_limit::Guard;
pub use publisher::USER_HEADER;

/// The most that a kill can make arrive twice.
const PREFETCH: u16 = 500;
/// Half the prefetch, so that the source sends the next while the target stores this one.
const BATCH_MESSAGES: usize = PREFETCH as usize / 2;
const BATCH_BYTES: usize = 16 << 20;
const RESOURCE_LOCKED: u16 = 405;
/// For the target to notice that a killed run is gone.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Count {
    pub vhost: String,
    pub queue: String,
    /// On the source.
    pub kind: String,
    pub moved: u64,
    /// Ready messages, or `None` where the queue is absent or was not counted.
    pub on_source: Option<u64>,
    pub on_target: Option<u64>,
}

/// One queue on its way.
struct Passage<'a, 'b> {
    source: &'a mut Connection<'b>,
    target: &'a mut Connection<'b>,
    watcher: &'a dyn Watcher,
    count: &'a mut Count,
}

/// A queue that fails is noted, and the others go on.
pub fn move_all(survey: &mut Survey, watcher: &dyn Watcher, outcome: &mut Outcome) -> anyhow::Result<()> {
    watcher.step("Moving messages");
    let figures = survey.definitions.of("queues").iter().filter_map(|queue| survey.figure(queue, "messages_ready"));
    watcher.expect(figures.fold(0, u64::saturating_add));
    let mut consumed = 0;
    let moved = survey
        .definitions
        .vhosts()
        .iter()
        .try_for_each(|vhost| move_vhost(survey, vhost, watcher, outcome).map(|more| consumed += more));
    let sum = |is_on_target| -> u64 {
        let counts = outcome.counts.iter().filter(|it| it.kind != "stream" && it.on_target.is_some() == is_on_target);
        counts.filter_map(|it| it.on_source).sum()
    };
    let (left, stranded) = (sum(true), sum(false));
    if stranded > 0 {
        outcome
            .advice
            .push(format!("Messages that stay on the source, since the target lacks their queue: {stranded}."));
    }
    if left > 0 {
        outcome.advice.push(format!(
            "Messages still in the source's queues: {left}. Run this again once nothing publishes there."
        ));
    }
    if consumed > 0 {
        outcome.advice.push(format!(
            "Queues that still have consumers on the source: {consumed}. What those hold is not counted."
        ));
    }
    moved
}

/// Returns how many of its queues have consumers on the source.
fn move_vhost(survey: &mut Survey, vhost: &str, watcher: &dyn Watcher, outcome: &mut Outcome) -> anyhow::Result<usize> {
    let in_vhost = |queue: &&Json| queue["vhost"] == vhost;
    let carried = survey.definitions.by_place("queues");
    let mut queues: Vec<&Json> = survey.on_source.of("queues").iter().filter(in_vhost).collect();
    if queues.is_empty() {
        return Ok(0);
    }
    queues.sort_by_key(|queue| text(queue, "name"));
    let (mut source, mut target) = (Connection::open(&survey.source, vhost)?, Connection::open(&survey.target, vhost)?);
    lock(&mut target).with_context(|| format!("vhost '{vhost}'"))?;
    let (on_target, first) = (survey.on_target.by_place("queues"), outcome.counts.len());
    for queue in queues {
        let (name, kind, place) = (text(queue, "name"), queue_kind(queue), crate::definitions::place(queue));
        let mut count = Count {
            vhost: vhost.to_owned(),
            queue: name.to_owned(),
            kind: kind.to_owned(),
            moved: 0,
            on_source: None,
            on_target: None,
        };
        let mut passage = Passage { source: &mut source, target: &mut target, watcher, count: &mut count };
        let moved = match kind {
            _ if !carried.contains_key(&place) || watcher.should_stop() => Ok(()),
            "stream" if on_target.get(&place).is_some_and(|it| queue_kind(it) != kind) => {
                Err(anyhow::anyhow!("the target's queue of that name is no stream"))
            }
            "stream" => stream::copy(&mut passage, &mut survey.record, &mut survey.reverse_record),
            _ => queue::drain(&mut passage, queue["auto_delete"] == true, Guard::of(survey, queue)),
        };
        outcome.counts.push(count);
        let closed =
            [&mut source, &mut target].map(Connection::close_channel).into_iter().collect::<anyhow::Result<()>>();
        match moved.and(closed).with_context(|| format!("queue {}", named(queue))) {
            Err(error) if source.is_lost() || target.is_lost() => return Err(error),
            Err(error) => outcome.failures.push(format!("{error:#}")),
            Ok(()) => {}
        }
    }
    let mut consumed = 0;
    for count in &mut outcome.counts[first..] {
        // One that has failed above may not answer, and then has no count.
        let [here, there] = [&mut source, &mut target].map(|side| side.depth(&count.queue).ok().flatten());
        consumed += usize::from(here.is_some_and(|depth| depth.consumers > 0));
        (count.on_source, count.on_target) =
            (count.on_source.max(here.map(|it| it.ready)), count.on_target.max(there.map(|it| it.ready)));
    }
    drop((source, target));
    for exchange in survey.target.api.list(&format!("{}?columns=name", path(["exchanges", vhost])))? {
        if text(&exchange, "name").starts_with(PREFIX) {
            survey.target.api.delete(&path(["exchanges", vhost, text(&exchange, "name")]))?;
        }
    }
    check_uninterrupted(watcher).map(|()| consumed)
}

/// An exclusive queue keeps a second run out, and is free again only once the target is done with a killed one.
fn lock(target: &mut Connection<'_>) -> anyhow::Result<()> {
    let (name, began) = (format!("{PREFIX}.lock"), Instant::now());
    // Any other refusal, as for the vhost's limit on queues, is no reason to stop.
    while let Reply::ChannelClosed(refusal) = target.ask(connection::declaration(&name, false))?
        && refusal.code == Some(RESOURCE_LOCKED)
    {
        ensure!(
            began.elapsed() < LOCK_PATIENCE.min(target.broker.patience),
            "another migration is moving messages into it"
        );
        std::thread::sleep(LOCK_INTERVAL);
    }
    Ok(())
}
