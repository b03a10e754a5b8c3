//! The listings whose columns can be chosen.

use super::prelude::*;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(LOOKS, Cluster, ["list_vhosts [columns...]", "Show the virtual hosts", "Listing vhosts ..."],
        |call| listing(call, "vhosts", "name",
            "description tags default_queue_type protected_from_deletion tracing cluster_state metadata", |_| true)),
    verb(LOOKS, Cluster, ["list_queues [columns...] --online --offline --local", "Show a vhost's queues",
        "Listing queues for vhost {vhost} ..."], queues),
    verb(LOOKS, Cluster, ["list_exchanges [columns...]", "Show a vhost's exchanges",
        "Listing exchanges for vhost {vhost} ..."],
        |call| listing(call, "exchanges/{vhost}", "name type", "durable auto_delete internal arguments policy", |_| true)),
    verb(LOOKS, Cluster, ["list_bindings [columns...]", "Show a vhost's bindings", "Listing bindings for vhost {vhost}..."],
        |call| listing(call, "bindings/{vhost}",
            "source_name=source source_kind destination_name=destination destination_kind=destination_type routing_key \
            arguments", "", |row| derive(row, "source_kind", |_| "exchange".into()))),
    verb(LOOKS, Cluster, ["list_connections [columns...]", "Show the cluster's connections", "Listing connections ..."],
        |call| listing(call, "connections", "user peer_host peer_port state",
            "pid name node port host ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash peer_cert_subject \
            peer_cert_issuer peer_cert_validity channels protocol auth_mechanism vhost container_id timeout frame_max \
            channel_max client_properties recv_oct recv_cnt send_oct send_cnt send_pend connected_at",
            |row| derive(row, "pid", |row| pid(&row["name"])))),
    verb(LOOKS, Cluster, ["list_channels [columns...]", "Show the cluster's channels", "Listing channels ..."],
        |call| listing(call, "channels", "pid user consumer_count messages_unacknowledged",
            "connection name node number vhost transactional confirm messages_uncommitted acks_uncommitted \
            messages_unconfirmed prefetch_count",
            |row| derive(row, "pid", |row| pid(&row["name"]))
                && derive(row, "connection", |row| pid(&row["connection_details"]["name"])))),
    verb(LOOKS, Cluster, ["list_consumers [columns...]", "Show a vhost's consumers",
        "Listing consumers in vhost {vhost} ..."],
        |call| listing(call, "consumers/{vhost}",
            "queue_name=queue/name channel_pid consumer_tag ack_required prefetch_count active arguments",
            "activity_status", |row| derive(row, "channel_pid", |row| pid(&row["channel_details"]["name"])))),
    verb(LOOKS, Cluster, ["list_feature_flags [columns...]", "Show the feature flags", "Listing feature flags ..."],
        |call| listing(call, "feature-flags", "name state", "stability provided_by desc doc_url", |_| true)),
    verb(LOOKS, Cluster, ["list_deprecated_features [columns...] --used", "Show the deprecated features",
        "Listing deprecated features ..."],
        |call| listing(call, if call.has("used") { "deprecated-features/used" } else { "deprecated-features" },
            "name deprecation_phase", "state provided_by desc doc_url", |_| true)),
];

const QUEUE_COLUMNS: &str = "durable auto_delete arguments policy operator_policy effective_policy_definition pid node \
    owner_pid exclusive exclusive_consumer_tag messages_ready messages_unacknowledged messages_ready_ram \
    messages_unacknowledged_ram messages_ram messages_persistent message_bytes message_bytes_ready \
    message_bytes_unacknowledged message_bytes_ram message_bytes_persistent head_message_timestamp disk_reads disk_writes \
    consumers consumer_utilisation consumer_capacity memory state type leader members online";

/// Stands in for an Erlang process: the name as one word, which scripts can cut out and pass back.
pub fn pid(name: &Value) -> Value {
    name.as_str().map(|name| format!("<{}>", name.replace(" -> ", "-").replace(" (", "/").replace(')', ""))).into()
}

fn derive(row: &mut Value, field: &str, make: fn(&Value) -> Value) -> bool {
    row[field] = make(row);
    true
}

fn queues(call: &Call) -> Result<Answer> {
    listing(call, "queues/{vhost}", "name messages", QUEUE_COLUMNS, |row| {
        row["pid"] = pid(&row["node"]);
        row["owner_pid"] = pid(&row["owner_pid_details"]["name"]);
        let is_down = ["down", "stopped", "minority"].contains(&text(&row["state"]).as_str());
        match (call.has("local"), call.has("online"), call.has("offline")) {
            (true, ..) => row["node"] == call.node(),
            (false, online, offline) => online == offline || offline == is_down,
        }
    })
}

/// `prepare` adds the fields that the API lacks, and says whether the row is listed.
fn listing(call: &Call, path: &str, usual: &str, others: &str, prepare: impl Fn(&mut Value) -> bool) -> Result<Answer> {
    let (columns, mut rows) = (choose_columns(call, usual, others)?, call.list(path)?);
    rows.retain_mut(prepare);
    Ok(Answer::table(&rows, columns))
}

pub fn choose_columns<'a>(call: &Call, usual: &'a str, others: &'a str) -> Result<Vec<&'a str>> {
    let known: Vec<_> = usual.split_whitespace().chain(others.split_whitespace()).collect();
    let headings: Vec<_> = known.iter().filter_map(|column| column.split('=').next()).collect();
    let mut columns = Vec::new();
    for word in call.words("columns").iter().flat_map(|word| word.split([',', ' '])).filter(|word| !word.is_empty()) {
        let unknown = || failure(USAGE, format!("there is no column `{word}`; choose from {}", headings.join(", ")));
        let column = known[headings.iter().position(|heading| *heading == word).ok_or_else(unknown)?];
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    if columns.is_empty() {
        columns.extend(usual.split_whitespace());
    }
    Ok(columns)
}
