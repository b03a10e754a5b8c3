//! RabbitMQ's verbs that have no meaning here. Each fails, and says why.

use super::prelude::*;

const fn absent(usage: &'static str) -> Verb {
    verb(LOOKS | QUEUES | STREAMS | UPGRADE, Nothing, [usage, "", ""], refuse)
}

macro_rules! absent {
    ($($($name:literal)+ => $reason:literal,)+) => {
        pub const VERBS: &[Verb] = &[$($(absent(concat!($name, " [anything...]")),)+)+];

        fn refuse(call: &Call) -> Result<Answer> {
            let name = call.verb.name();
            let reason = [$($(($name, $reason),)+)+].into_iter().find(|(known, _)| *known == name).unwrap_or_default().1;
            Err(failure(USAGE, format!("`{name}` has no meaning in Leveret: {reason}")))
        }
    };
}

absent! {
    "eval" "eval_file" "exec" "environment" "force_gc" "erlang_version" "maybe_stuck" "observer" "remote_shell"
        "runtime_thread_stats" => "it has no Erlang runtime",
    "erlang_cookie_hash" "erlang_cookie_sources" => "nodes share `cluster_secret_file`, and commands need no cookie",
    "encode" "decode" "encrypt_conf_value" "decrypt_conf_value" "list_ciphers" "list_hashes"
        => "it reads no encrypted values; pass secrets to the configuration as `$(VARIABLE)`",
    "force_boot" => "nodes may start in any order; after losing a majority for good, see `leveret cluster force`",
    "change_cluster_node_type" "rename_cluster_node" "update_cluster_nodes" => "RabbitMQ 4 has dropped it too",
    "sync_queue" "cancel_sync_queue" "check_if_node_is_mirror_sync_critical" "await_online_synchronized_mirror"
        => "classic queues have no mirrors",
    "trace_on" "trace_off" => "it has no firehose tracer",
    "restart_vhost" "reconcile_vhosts" => "a virtual host has no processes that could be down",
    "suspend_listeners" "resume_listeners" => "use `leveret upgrade drain` and `revive`, or `stop_app` and `start_app`",
    "force_checkpoint" "reclaim_quorum_memory" => "a queue's log is compacted by itself",
    "restart_stream" => "a stream has no processes; `leveret queues rebalance all` and `upgrade drain` move its leader",
    "coordinator_status" => "each stream elects its own leader; see `stream_status` and `leveret cluster status`",
    "activate_stream_consumer" => "a stream's leader makes a consumer active whenever its group has none",
    "post_upgrade" => "use `leveret queues rebalance all`",
}
