//! Keeping a quorum queue's delivery limit from taking messages that could not be moved.
//!
//! Each message that goes back to the source counts as a failed delivery, and no client can lift a limit that is among
//! a queue's arguments.

use anyhow::{anyhow, ensure};
use leveret_broker::message::Value;
use leveret_protocols::amqp091::method::Method;
use serde_json::Value as Json;

use super::publisher::{COUNT_HEADER, Publisher};
use super::{Count, Passage};
use crate::api::path;
use crate::connection::{Connection, Delivery, MESSAGES};
use crate::definitions::{place, text};
use crate::survey::Survey;
use crate::{PREFIX, Watcher};

/// RabbitMQ 3 has none, which makes this err on the safe side.
const DEFAULT_LIMIT: u64 = 20;

pub struct Guard {
    limit: u64,
}

/// Of a queue's argument and its policy's key, of which the least holds. A negative one is no limit.
fn settings<'a>(queue: &'a Json, policy: &'a Json, key: &str) -> [&'a Json; 2] {
    [&queue["arguments"][format!("x-{key}")], &policy[key]]
}

impl Guard {
    /// `None` for a queue of the source that has no delivery limit.
    pub fn of(survey: &Survey, queue: &Json) -> Option<Self> {
        let listed = survey.listed.get(&place(queue)).unwrap_or(&Json::Null);
        if listed["type"] != "quorum" && queue["arguments"]["x-queue-type"] != "quorum" {
            return None;
        }
        let policies = match &listed["effective_policy_definition"] {
            // RabbitMQ has no statistics of it yet, so any policy of the vhost may apply.
            Json::Null => {
                let in_vhost = survey.on_source.of("policies").iter().filter(|it| it["vhost"] == queue["vhost"]);
                in_vhost.map(|policy| &policy["definition"]).chain([&Json::Null]).collect()
            }
            effective => vec![effective],
        };
        let limit_under = |policy| match settings(queue, policy, "delivery-limit") {
            [Json::Null, Json::Null] => Some(DEFAULT_LIMIT),
            limits => limits.into_iter().filter_map(Json::as_u64).min(),
        };
        policies.into_iter().filter_map(limit_under).min().map(|limit| Self { limit })
    }

    /// Fails, before any is taken, if the target's length limit is sure to refuse some of `ready` messages.
    pub(super) fn check_room(
        &self,
        Passage { target, count, .. }: &mut Passage<'_, '_>,
        ready: u64,
    ) -> anyhow::Result<()> {
        let queue = target.broker.api.get(&path(["queues", &count.vhost, &count.queue]))?;
        let setting = |key| settings(&queue, &queue["effective_policy_definition"], key);
        let refuses = setting("overflow").iter().any(|it| it.as_str().is_some_and(|it| it.starts_with("reject")));
        let max_length = setting("max-length").into_iter().filter_map(Json::as_u64).min().filter(|_| refuses);
        let Some(max_length) = max_length else { return Ok(()) };
        let Some(depth) = target.depth(text(&queue, "name"))? else { return Ok(()) };
        // A quorum queue refuses only once it is over its limit, so its copy may hold one more.
        let room = max_length.saturating_add(u64::from(queue["type"] == "quorum")).saturating_sub(depth.ready);
        ensure!(
            ready <= room || depth.consumers > 0,
            "the target has room for {room} of its {ready} messages, and a refusal would count against their delivery \
             limit, so none was taken; raise `max-length` on the target, or consume there"
        );
        Ok(())
    }

    /// After a failure, publishes to the source again those held messages that going back would take past the limit.
    pub(super) fn rescue(&self, passage: &mut Passage<'_, '_>, failure: anyhow::Error) -> anyhow::Error {
        match self.publish_again(passage) {
            Ok(0) => failure,
            Ok(count) => {
                anyhow!("{failure:#}; {count} messages were at their delivery limit, and are now last in the source")
            }
            Err(error) => {
                anyhow!("{failure:#}; any messages in flight at their delivery limit are lost to it: {error:#}")
            }
        }
    }

    fn is_last_chance(&self, delivery: &Delivery) -> bool {
        let failures = delivery.message().parsed_properties().header(COUNT_HEADER).and_then(Value::integer);
        failures.and_then(|failures| u64::try_from(failures).ok()).unwrap_or(0) >= self.limit
    }

    fn publish_again(&self, Passage { source, count, .. }: &mut Passage<'_, '_>) -> anyhow::Result<u64> {
        ensure!(!source.is_lost() && source.has_message_channel(), "the source has taken them back");
        source.call(MESSAGES, Method::BasicCancel { tag: PREFIX.as_bytes(), no_wait: false })?;
        let mut batch: Vec<_> = source.deliveries.drain(..).filter(|it| self.is_last_chance(it)).collect();
        if batch.is_empty() {
            return Ok(0);
        }
        let (broker, mut count) = (source.broker, Count { moved: 0, ..count.clone() });
        let mut back = Connection::open(broker, &count.vhost)?;
        let mut passage = Passage { source, target: &mut back, watcher: &Unwatched, count: &mut count };
        let mut publisher = Publisher::open(&mut passage)?;
        let published = publisher.forward(&mut batch, &mut passage);
        let closed = source.close_channel();
        // It is empty and harmless, and a later rescue uses it again.
        let _ = broker.api.delete(&path(["exchanges", &count.vhost, &publisher.exchange]));
        published.and(closed).map(|()| count.moved)
    }
}

/// What goes back to the source is no progress.
struct Unwatched;

impl Watcher for Unwatched {
    fn step(&self, _: &str) {}

    fn expect(&self, _: u64) {}

    fn moved(&self, _: &str, _: u64) {}

    fn should_stop(&self) -> bool {
        false
    }
}
