//! Streams, super streams, and the clients of the stream protocol.

use std::collections::BTreeMap;

use super::listings::{choose_columns, pid};
use super::prelude::*;
use super::replicas::change_member;

const BOTH: u8 = CTL | STREAMS;
const SIZE_UNITS: [(&str, u64); 8] = [
    ("kb", 1000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(STREAMS, Cluster, ["add_replica <queue> <member>", "Give a stream a replica on a node",
        "Adding a replica for queue {queue} on node {member}..."],
        |call| change_replica(call, "POST queues/quorum/{vhost}/{queue}/replicas/add")),
    verb(STREAMS, Cluster, ["delete_replica <queue> <member>", "Take a stream's replica off a node",
        "Removing a replica of queue {queue} on node {member}..."],
        |call| change_replica(call, "DELETE queues/quorum/{vhost}/{queue}/replicas/delete")),
    verb(STREAMS | DIAGNOSTICS, Cluster, ["stream_status <queue> --tracking", "Show a stream's replicas",
        "Status of stream {queue} on node {node} ..."], status),
    verb(BOTH, Cluster, ["add_super_stream <name> --partitions= --binding-keys= --routing-keys= --max-length-bytes= \
        --max-age= --stream-max-segment-size-bytes= --leader-locator:client-local|balanced|random|least-leaders= \
        --initial-cluster-size=", "Make a super stream, with 3 partitions unless told otherwise",
        "Adding a super stream {name} ..."], add_super_stream),
    verb(BOTH, Cluster, ["delete_super_stream <name>", "Delete a super stream and its partitions",
        "Deleting a super stream {name} ..."], |call| call.delete("stream/super-streams/{vhost}/{name}")),
    verb(BOTH | DIAGNOSTICS, Cluster, ["list_stream_connections [columns...]", "Show the stream protocol's connections",
        "Listing stream connections ..."], connections),
    verb(BOTH | DIAGNOSTICS, Cluster, ["list_stream_publishers [columns...]", "Show a vhost's stream publishers",
        "Listing stream publishers ..."],
        |call| clients(call, "stream/publishers/{vhost}", "connection_pid publisher_id stream=queue/name reference \
            messages_published=published messages_confirmed=confirmed messages_errored=errored")),
    verb(BOTH | DIAGNOSTICS, Cluster, ["list_stream_consumers [columns...]", "Show a vhost's stream consumers",
        "Listing stream consumers ..."],
        |call| clients(call, "stream/consumers/{vhost}", "connection_pid subscription_id stream=queue/name \
            messages_consumed=consumed offset offset_lag credits active activity_status properties")),
    verb(BOTH | DIAGNOSTICS, Cluster, ["list_stream_consumer_groups [columns...]",
        "Show the groups of single active consumers", "Listing stream consumer groups ..."], groups),
    verb(BOTH | DIAGNOSTICS, Cluster, ["list_stream_group_consumers [columns...] --stream= --reference=",
        "Show one such group's consumers", "Listing group consumers ..."], group_consumers),
    verb(BOTH | DIAGNOSTICS, Cluster, ["list_stream_tracking <queue> --all --offset --writer",
        "Show a stream's stored offsets, and its producers' sequences",
        "Listing tracking information for stream {queue} ..."],
        |call| Ok(Answer::table(&tracking(call)?, ["type", "name", "tracking_value"]))),
    verb(BOTH, Cluster, ["reset_offset --stream= --reference=", "Set a consumer's stored offset to 0",
        "Resetting stored offset ..."], reset_offset),
];

fn change_replica(call: &Call, route: &str) -> Result<Answer> {
    if call.get("queues/{vhost}/{queue}?columns=type")?["type"] != "stream" {
        return Err(call.fail(BAD_DATA, "queue '{queue}' is not a stream"));
    }
    change_member(call, route)
}

fn status(call: &Call) -> Result<Answer> {
    Ok(match call.has("tracking") {
        true => Answer::table(&tracking(call)?, ["type", "reference=name", "value=tracking_value"]),
        false => Answer::table(
            &call.list("stream/{vhost}/{queue}/status")?,
            "role node epoch offset committed_offset first_offset readers".split(' '),
        ),
    }
    .aligned())
}

fn size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let scale = SIZE_UNITS.into_iter().chain([("", 1)]).find(|(name, _)| name.eq_ignore_ascii_case(unit));
    let bytes = number.parse::<u64>().ok().zip(scale).and_then(|(number, (_, scale))| number.checked_mul(scale));
    bytes.ok_or_else(|| failure(USAGE, format!("`{text}` is not a size such as 500mb or 20gb")))
}

fn add_super_stream(call: &Call) -> Result<Answer> {
    let keys = call.optional("binding-keys").or(call.optional("routing-keys"));
    let partitions = call.optional("partitions").or(keys.is_none().then_some("3"));
    let mut arguments = json!({});
    for key in ["max-length-bytes", "stream-max-segment-size-bytes"] {
        call.optional(key).map(size).transpose()?.into_iter().for_each(|bytes| arguments[key] = bytes.into());
    }
    for (option, key) in [("leader-locator", "queue-leader-locator"), ("initial-cluster-size", "initial-cluster-size")]
    {
        call.optional(option).into_iter().for_each(|value| arguments[key] = value.into());
    }
    if let Some(age) = call.optional("max-age") {
        arguments["max-age"] =
            interval(age).ok_or_else(|| failure(USAGE, "--max-age takes the likes of P7D or PT10M30S"))?.into();
    }
    let body = json!({ "partitions": partitions, "binding-keys": keys, "arguments": arguments });
    call.put("stream/super-streams/{vhost}/{name}", body)
}

/// From a duration of ISO 8601 to seconds, as `x-max-age` takes them.
fn interval(text: &str) -> Option<String> {
    const DAY: u64 = 24 * 3600;
    let text = text.strip_prefix('P')?;
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut seconds = 0_u64;
    for (mut rest, units) in
        [(date, [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY)]), (time, [('H', 3600), ('M', 60), ('S', 1)])]
    {
        for (unit, scale) in units {
            if let Some((count, after)) = rest.split_once(unit) {
                (seconds, rest) = (seconds.checked_add(count.parse::<u64>().ok()?.checked_mul(scale)?)?, after);
            }
        }
        rest.is_empty().then_some(())?;
    }
    Some(format!("{seconds}s"))
}

fn connections(call: &Call) -> Result<Answer> {
    let others = "pid port peer_port host peer_host peer_cert_issuer peer_cert_subject peer_cert_validity user vhost \
        subscriptions ssl ssl_cipher ssl_hash ssl_key_exchange ssl_protocol connection_state=state auth_mechanism \
        heartbeat=timeout frame_max client_properties connected_at";
    let columns = choose_columns(call, "node conn_name=name", others)?;
    let (mut rows, mut counts) = (call.list("stream/connections")?, BTreeMap::<String, u64>::new());
    for consumer in call.list("stream/consumers?columns=connection_details")? {
        *counts.entry(text(&consumer["connection_details"]["name"])).or_default() += 1;
    }
    for row in &mut rows {
        (row["pid"], row["subscriptions"]) = (pid(&row["name"]), json!(counts.get(&text(&row["name"])).unwrap_or(&0)));
    }
    Ok(Answer::table(&rows, columns))
}

fn clients(call: &Call, path: &str, usual: &str) -> Result<Answer> {
    let (columns, mut rows) = (choose_columns(call, usual, "node=connection_details/node")?, call.list(path)?);
    rows.iter_mut().for_each(|row| row["connection_pid"] = pid(&row["connection_details"]["name"]));
    Ok(Answer::table(&rows, columns))
}

/// By stream and reference, each in the order that its consumers joined.
fn all_groups(call: &Call) -> Result<BTreeMap<(String, String), Vec<Value>>> {
    let (mut consumers, mut groups) = (call.list("stream/consumers/{vhost}")?, BTreeMap::<_, Vec<_>>::new());
    consumers.sort_by_key(|consumer| consumer["group"]["rank"].as_u64());
    for consumer in consumers.into_iter().filter(|consumer| consumer["group"].is_object()) {
        groups
            .entry((text(&consumer["queue"]["name"]), text(&consumer["group"]["reference"])))
            .or_default()
            .push(consumer);
    }
    Ok(groups)
}

fn groups(call: &Call) -> Result<Answer> {
    let row = |((stream, reference), members): (_, Vec<Value>)| {
        json!([stream, reference, members[0]["group"]["partition_index"], members.len()])
    };
    let columns = choose_columns(call, "stream=0 reference=1 partition_index=2 consumers=3", "")?;
    Ok(Answer::table(&all_groups(call)?.into_iter().map(row).collect::<Vec<_>>(), columns))
}

fn stream_and_reference(call: &Call) -> Result<(&str, &str)> {
    let both = call.optional("stream").zip(call.optional("reference"));
    both.ok_or_else(|| failure(USAGE, "both --stream and --reference are needed"))
}

fn group_consumers(call: &Call) -> Result<Answer> {
    let (stream, reference) = stream_and_reference(call)?;
    let columns = choose_columns(call, "subscription_id connection_name=connection_details/name state", "")?;
    let Some(mut members) = all_groups(call)?.remove(&(stream.to_owned(), reference.to_owned())) else {
        return Err(failure(SOFTWARE, "The group does not exist"));
    };
    for member in &mut members {
        member["state"] = if member["active"] == true { "active (connected)" } else { "waiting (connected)" }.into();
    }
    Ok(Answer::table(&members, columns))
}

fn tracking(call: &Call) -> Result<Vec<Value>> {
    let (found, mut rows) = (call.get("stream/{vhost}/{queue}/tracking")?, Vec::new());
    for (kind, key, other) in [("offset", "offsets", "writer"), ("writer", "writers", "offset")] {
        let marks = found[key].as_object().filter(|_| call.has(kind) || !call.has(other));
        rows.extend(
            marks.into_iter().flatten().map(|(name, it)| json!({ "type": kind, "name": name, "tracking_value": it })),
        );
    }
    Ok(rows)
}

fn reset_offset(call: &Call) -> Result<Answer> {
    let (_, reference) = stream_and_reference(call)?;
    if call.get("stream/{vhost}/{stream}/tracking?type=offset")?["offsets"].get(reference).is_none() {
        return Err(failure(SOFTWARE, "There is no stored offset for this reference, no need to reset"));
    }
    call.put("stream/{vhost}/{stream}/tracking", json!({ "reference": reference, "offset": 0 }))
}
