//! What the plan says of messages. Its figures are the source's statistics, which may be some seconds old.

use serde_json::Value as Json;

use super::{Plan, list, say};
use crate::definitions::{named, place, queue_kind, text};
use crate::messages::{Guard, USER_HEADER};
use crate::survey::Survey;
use crate::{Mode, PREFIX};

pub fn describe(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    if survey.mode != Mode::Live {
        moving(survey, plan);
    }
    staying(survey, plan)
}

fn moving(survey: &Survey, plan: &mut Plan) {
    let all = survey.definitions.of("queues").iter().filter(|it| survey.figure(it, "messages") != Some(0));
    let (streams, queues): (Vec<&Json>, Vec<&Json>) = all.partition(|it| queue_kind(it) == "stream");
    let counted = |figure| {
        move |it: &&Json| {
            format!(
                "{}: {}",
                named(it),
                survey.figure(it, figure).map_or("not counted yet".to_owned(), |it| it.to_string())
            )
        }
    };
    let sum =
        |all: &[&Json], figure| all.iter().filter_map(|it| survey.figure(it, figure)).fold(0, u64::saturating_add);
    let consequence = format!(
        "about {} messages move, in order; each leaves the source once the target has confirmed it",
        sum(&queues, "messages_ready")
    );
    list(&mut plan.carried, "Queues with messages", &consequence, queues.iter().map(counted("messages_ready")));
    let consequence = format!(
        "of about {} messages, those that the target lacks are copied; the source keeps them",
        sum(&streams, "messages")
    );
    list(&mut plan.carried, "Streams", &consequence, streams.iter().map(counted("messages")));
    if streams.is_empty() && queues.is_empty() {
        return;
    }
    say(
        &mut plan.changed,
        format!(
            "The exchange on a message: unless it was the default one, it reads '{PREFIX}.…'. The routing key stays"
        ),
    );
    say(
        &mut plan.changed,
        "A message that was written in AMQP 1.0 or the stream protocol: it is converted to AMQP 0-9-1",
    );
    if !survey.target.may_impersonate {
        let user = &survey.target.credentials.user;
        say(
            &mut plan.changed,
            format!(
                "Any user-id but '{user}': it moves to the header {USER_HEADER}. It stays if '{user}' has the \
                 `impersonator` tag on the target"
            ),
        );
    }
    let has_ttl = |queue: &&&Json| {
        !queue["arguments"]["x-message-ttl"].is_null()
            || survey
                .listed
                .get(&place(queue))
                .is_some_and(|it| !it["effective_policy_definition"]["message-ttl"].is_null())
    };
    if !queues.is_empty() {
        say(&mut plan.left, "TTL clocks: a message's own `expiration` starts again on the target");
    }
    list(
        &mut plan.left,
        "TTL clocks of queues",
        "their messages get the whole time again",
        queues.iter().filter(has_ttl).map(|it| named(it)),
    );
    let quorum = queues.iter().filter(|it| survey.listed.get(&place(it)).is_some_and(|it| it["type"] == "quorum"));
    list(&mut plan.left, "Delivery counts", "they start again at 0 in these quorum queues", quorum.map(|it| named(it)));
    let limited =
        survey.on_source.of("queues").iter().filter(|it| {
            survey.figure(it, "messages").is_some_and(|count| count > 0) && Guard::of(survey, it).is_some()
        });
    let consequence = "if this is killed or loses the source, the messages in flight count as failed there, and the \
                       limit takes any that had reached it";
    list(&mut plan.changed, "Queues with a delivery limit", consequence, limited.map(named));
    let consequence =
        "the target numbers and dates the messages anew, so consumers' offsets and times do not hold there";
    list(&mut plan.left, "Stream offsets", consequence, streams.iter().map(|it| named(it)));
}

fn staying(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    let with = |entry: &Json, figure: &str| {
        entry[figure].as_u64().filter(|it| *it > 0).map(|count| format!("{}: {count}", named(entry)))
    };
    let (exclusive, shared): (Vec<&Json>, Vec<&Json>) = survey.listed.values().partition(|it| it["exclusive"] == true);
    let consequence = "each belongs to a connection, whose client declares it again on the target";
    list(&mut plan.left, "Exclusive queues", consequence, exclusive.into_iter().map(named));
    let unacked =
        shared.iter().filter(|it| it["type"] != "stream").filter_map(|it| with(it, "messages_unacknowledged"));
    list(
        &mut plan.left,
        "Queues with unacked messages",
        "consumers hold those; any that they give back move in a later run",
        unacked,
    );
    let mut delayed: Vec<String> = shared.iter().filter_map(|it| with(it, "messages_delayed")).collect();
    let vhosts = survey.definitions.vhosts();
    let is_delaying =
        |it: &Json| it["type"] == "x-delayed-message" && vhosts.iter().any(|vhost| vhost == text(it, "vhost"));
    // Leveret keeps them in queues, which are listed.
    if !survey.source.is_leveret() && survey.on_source.of("exchanges").iter().any(is_delaying) {
        let exchanges = survey
            .source
            .api
            .list("exchanges")?
            .into_iter()
            .filter(|it| is_delaying(it) && it["messages_delayed"] != 0);
        delayed.extend(exchanges.map(|it| with(&it, "messages_delayed").unwrap_or_else(|| named(&it))));
    }
    list(
        &mut plan.left,
        "Delayed messages",
        "no client can read them before they are due; run this again after that",
        delayed,
    );
    Ok(())
}
