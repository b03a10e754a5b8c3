//! What clients ask to learn which RabbitMQ they are talking to.

use serde_json::json;

use crate::RABBITMQ_VERSION;
use crate::call::Call;
use crate::reply::{self, Answer, Failure};

/// Those of that release. Upgrade scripts enable them and clients look for them, and none can be off here.
const FLAGS: &str = "classic_mirrored_queue_version classic_queue_type_delivery_support detailed_queues_endpoint
    direct_exchange_routing_v2 drop_unroutable_metric empty_basic_get_metric feature_flags_v2 implicit_default_bindings
    khepri_db listener_records_in_ets maintenance_mode_status message_containers message_containers_deaths_v2
    quorum_queue quorum_queue_non_voters rabbit_exchange_type_local_random rabbitmq_4.0.0 rabbitmq_4.1.0 rabbitmq_4.2.0
    restart_streams stream_filtering stream_queue stream_sac_coordinator_unblock_group stream_single_active_consumer
    stream_update_config_command tracking_records_in_ets user_limits virtual_host_metadata";

pub async fn version(_: &Call) -> Answer {
    reply::ok(&RABBITMQ_VERSION)
}

/// Leveret has no extensions to its UI, and has deprecated nothing.
pub async fn none(call: &Call) -> Answer {
    call.list_json(Vec::new()).await
}

pub async fn flags(call: &Call) -> Answer {
    let flag = |name| {
        json!({
            "name": name, "desc": "Always enabled in Leveret", "doc_url": "", "state": "enabled", "callbacks": [],
            "stability": "required", "require_level": "hard", "experiment_level": "supported", "provided_by": "rabbit",
        })
    };
    call.list_json(FLAGS.split_whitespace().map(flag).collect()).await
}

pub async fn enable(call: &Call) -> Answer {
    let name = call.named("name");
    match FLAGS.split_whitespace().any(|flag| flag == name) {
        true => reply::done(),
        false => Err(Failure::bad(format!("there is no feature flag '{name}'"))),
    }
}

/// The UI sends no one to an identity provider.
pub async fn sign_in(_: &Call) -> Answer {
    reply::ok(&json!({ "oauth_enabled": false }))
}

/// Scripts ask for this when RabbitMQ's statistics have gone stale. Here they are always read afresh.
pub async fn reset_statistics(call: &Call) -> Answer {
    call.optional("node").map(|_| call.named_node()).transpose()?;
    reply::done()
}
