//! The keys of RabbitMQ 4.2 and its bundled plugins that Leveret does not act on.
//!
//! A row is a list of prefixes and a list of endings, and stands for each prefix joined to each ending. Rows are
//! consulted only for keys that `read` did not ask for.

use std::sync::LazyLock;

use crate::key::Key;

#[derive(Clone, Copy)]
pub(crate) enum Treatment {
    NoEffect,
    /// Starting without it could leave the node more open than its operator believes. The values in `unless`
    /// describe what Leveret does anyway.
    Refused {
        asks_for: &'static str,
        unless: &'static [&'static str],
    },
}

type Row = (&'static str, &'static str);

const TOP_LEVEL: &str = "";
const TLS: &str = "TLS for MQTT or STOMP";
const CERTIFICATES: &str = "login by certificate for MQTT or STOMP";
const UI_SIGN_IN: &str = "the web UI's sign-in through an OAuth 2 provider";

/// What is asked for, the values that ask for nothing, and the keys. The first match decides.
const REFUSED: &[(&str, &[&str], Row)] = &[
    (TLS, &["none"], ("mqtt stomp", "listeners.ssl")),
    (TLS, &["none"], ("web_mqtt web_stomp", "ssl.listener")),
    ("a list of trusted certificates", &[], ("trust_store", "**")),
    (TLS, &[], ("mqtt stomp", "listeners.ssl.*")),
    (TLS, &[], ("web_mqtt web_stomp", "ssl.**")),
    (CERTIFICATES, &["false"], ("mqtt stomp", "ssl_cert_login")),
    (CERTIFICATES, &[], ("mqtt", "ssl_cert_client_id_from ssl_cert_login_san_index ssl_cert_login_san_type")),
    ("separate authentication backends for HTTP", &[], ("http_dispatch.auth_backends", "* *.authn *.authz")),
    ("an authentication backend other than `internal` and `oauth2`", &[], ("auth_cache auth_http auth_ldap", "**")),
    (
        "support for several OAuth 2 providers or resource servers",
        &[],
        ("auth_oauth2", "default_oauth_provider oauth_providers.** resource_servers.**"),
    ),
    ("support for rich authorization requests", &[], ("auth_oauth2", "resource_server_type")),
    ("a limit on the length of the key server's chain", &["10"], ("auth_oauth2", "https.depth")),
    ("a revocation check of the key server", &["false"], ("auth_oauth2", "https.crl_check")),
    (UI_SIGN_IN, &[], ("auth_oauth2", "authorization_endpoint end_session_endpoint token_endpoint")),
    (UI_SIGN_IN, &["false"], ("management", "oauth_enabled oauth_disable_basic_auth")),
    (
        UI_SIGN_IN,
        &[],
        (
            "management",
            "oauth_authorization_endpoint_params.* oauth_client_id oauth_client_secret oauth_initiated_logon_type
             oauth_metadata_url oauth_provider_url oauth_resource_servers.** oauth_response_type oauth_scopes
             oauth_token_endpoint_params.*",
        ),
    ),
    ("a login for the API's reference page", &["false"], ("management", "require_auth_for_api_reference")),
    ("STOMP with HTTP authentication", &["false"], ("web_stomp", "use_http_auth")),
    ("a way to preset further users", &[], ("default_users", "**")),
    ("an import of definitions over HTTPS", &[], ("definitions", "https.url tls.**")),
];

const NO_EFFECT: &[Row] = &[
    // Connections and sockets.
    (
        TOP_LEVEL,
        "channel_max_per_node ranch_connection_max
         reverse_dns_lookups num_acceptors.tcp num_acceptors.ssl ssl_allow_poodle_attack
         socket_writer.gc_threshold tcp_listen_options message_interceptors.*.*.*",
    ),
    (
        "tcp_listen_options stream.tcp_listen_options mqtt.tcp_listen_options stomp.tcp_listen_options",
        "buffer delay_send dontroute exit_on_close fd high_msgq_watermark high_watermark linger.on linger.timeout
         low_msgq_watermark low_watermark port priority send_timeout send_timeout_close tos",
    ),
    // Limits and policies.
    (
        TOP_LEVEL,
        "vhost_max vhost_restart_strategy cluster_exchange_limit cluster_queue_limit runtime_parameters.limits.*
         definitions.hashing.algorithm
         deprecated_features.permit.* exchange_types.local_random.enabled",
    ),
    ("default_limits.vhosts.*", "max_connections max_queues pattern"),
    (
        "default_policies.operator.*",
        "apply_to delivery_limit expires max_in_memory_bytes max_in_memory_length max_length max_length_bytes
         message_ttl queue_pattern vhost_pattern",
    ),
    ("default_policies.operator.*.classic_queues", "ha_mode ha_params ha_sync_mode queue_version"),
    // Queues and storage.
    (
        TOP_LEVEL,
        "classic_queue.default_version queue_index_embed_msgs_below
         message_store_shutdown_timeout mirroring_sync_batch_size mirroring_sync_max_throughput
         metadata_store.khepri.default_timeout mnesia_table_loading_retry_limit mnesia_table_loading_retry_timeout
         prevent_startup_if_node_was_reset",
    ),
    ("queue_types", "classic.enabled quorum.enabled stream.enabled"),
    ("quorum_queue", "commands_soft_limit compute_checksums property_equivalence.relaxed_checks_on_redeclaration"),
    (
        "quorum_queue.continuous_membership_reconciliation",
        "auto_remove enabled interval target_group_size trigger_interval",
    ),
    (
        "raft",
        "data_dir segment_max_entries snapshot_chunk_size wal_hibernate_after wal_max_batch_size wal_max_entries
         wal_max_size_bytes",
    ),
    ("raft.adaptive_failure_detector", "detection_threshold heartbeat_interval poll_interval scaling_factor"),
    // The Erlang runtime and the product.
    (
        TOP_LEVEL,
        "background_gc_enabled background_gc_target_interval default_worker_pool_size delegate_count erlang.K
         hipe_compile memory_monitor_interval vm_memory_calculation_strategy vm_memory_high_watermark_paging_ratio
         motd_file product.name product.version",
    ),
    ("credentials_obfuscation", "cipher enabled hash iterations"),
    ("sysmon_handler", "thresholds.busy_ports thresholds.busy_processes triggers.distribution_port triggers.port"),
    ("sysmon_handler.triggers.process", "garbage_collection heap_size long_scheduled_execution"),
    // Clustering.
    (TOP_LEVEL, "cluster_keepalive_interval cluster_partition_handling cluster_tags.* node_tags.* net_ticktime"),
    ("cluster_partition_handling.pause_if_all_down", "nodes.* recover"),
    (
        "cluster_formation",
        "discovery_retry_interval discovery_retry_limit dns.hostname
         internal_lock_retries lock_retry_limit lock_retry_timeout node_cleanup.interval node_type
         node_cleanup.only_log_warning proxy.http_proxy proxy.https_proxy proxy.proxy_exclusions.*
         registration.enabled",
    ),
    ("aws", "prefer_imdsv2"),
    (
        "cluster_formation.aws",
        "access_key_id ec2_instance_states.* hostname_path hostname_path.* instance_tags instance_tags.* region
         secret_key use_autoscaling_group use_private_ip",
    ),
    (
        "cluster_formation.consul cluster_formation.etcd",
        "cluster_name host lock_timeout lock_wait_time port scheme ssl_options",
    ),
    (
        "cluster_formation.consul",
        "acl_token deregister_after domain_suffix include_nodes_with_warnings lock_prefix svc svc_addr svc_addr_auto
         svc_addr_nic svc_addr_use_nodename svc_id svc_meta svc_meta.* svc_port svc_tags svc_tags.* svc_ttl
         use_longname",
    ),
    ("cluster_formation.etcd", "endpoints endpoints.* key_prefix node_ttl password username"),
    (
        "cluster_formation.k8s",
        "address_type cert_path host hostname_suffix namespace_path ordinal_start port scheme seed_node service_name
         token_path tls.cacertfile tls.certfile tls.fail_if_no_peer_cert tls.keyfile tls.verify",
    ),
    // TLS for outgoing connections. Those that are made have modern ciphers and a verified peer, whatever these say.
    (
        "cluster_formation.consul.ssl_options cluster_formation.etcd.ssl_options log.syslog.ssl_options",
        "cacertfile cert certfile ciphers.* client_renegotiation crl_check depth dh dhfile fail_if_no_peer_cert
         honor_cipher_order honor_ecc_order key.* keyfile log_alert password psk_identity reuse_sessions
         secure_renegotiate verify versions.*",
    ),
    // Logging.
    (
        "log",
        "console.color_esc_seqs.* file.rotation.compress error_logger_format_depth summarize_process_state
         exchange exchange.formatter exchange.level journald journald.fields journald.level syslog",
    ),
    ("log.syslog", "facility formatter host identity ip level multiline_mode port protocol transport"),
    (
        "log.console.formatter log.file.formatter log.exchange.formatter log.syslog.formatter",
        "json.field_map json.verbosity_map level_format plaintext.format single_line time_format",
    ),
    (LOG_CATEGORIES, "file level"),
    (LOG_CATEGORIES, LOG_ROTATION),
    ("log.default", LOG_ROTATION),
    // Management and metrics.
    (TOP_LEVEL, "collect_statistics collect_statistics_interval"),
    (
        "management",
        "db_cache_multiplier delegate_count disable_stats enable_queue_totals http_log_dir listener.server.idle_timeout
         listener.ssl_opts rates_mode sample_retention_policies.*.*",
    ),
    (
        "management.tcp management.listener.server management.ssl prometheus.tcp prometheus.ssl",
        "compress inactivity_timeout max_keepalive request_timeout shutdown_timeout",
    ),
    ("management.ssl prometheus.ssl", "backlog"),
    ("management_agent", "disable_metrics_collector filter_aggregated_queue_metrics_pattern"),
    ("prometheus", "filter_aggregated_queue_metrics_pattern"),
    ("tracing", "dir password username"),
    ("event_exchange", "protocol"),
    // Links to other brokers.
    (
        "federation.exchanges federation.queues",
        "connection_close_timeout shutdown.link_batch_size shutdown.throttle_delay shutdown.timeout",
    ),
    ("shovel", "local.max_credit operating_mode"),
    // Other protocols.
    (
        "mqtt stomp",
        "listeners.tcp listeners.tcp.* num_acceptors.ssl num_acceptors.tcp tcp_listen_options
         tcp_listen_options.backlog tcp_listen_options.keepalive tcp_listen_options.nodelay
         tcp_listen_options.recbuf tcp_listen_options.sndbuf",
    ),
    (
        "stream",
        "credits_required_for_unblocking data_dir initial_credits num_acceptors.ssl num_acceptors.tcp read_ahead
         replication.address_family replication.port_range.min replication.port_range.max ssl_cert_login
         tcp_listen_options",
    ),
    (
        "mqtt",
        "allow_anonymous disconnect_on_unauthorized durable_queue_type exchange login_timeout mailbox_soft_limit
         max_packet_size_authenticated max_packet_size_unauthenticated max_session_expiry_interval_seconds
         message_interceptors.*.*.* prefetch proxy_protocol retained_message_store
         retained_message_store_dets_sync_interval sparkplug subscription_ttl topic_alias_maximum vhost",
    ),
    (
        "stomp",
        "default_nack_requeue default_pass default_topic_exchange default_user default_vhost hide_server_info
         implicit_connect login_timeout max_frame_size proxy_protocol",
    ),
    (
        "web_mqtt web_stomp",
        "max_connections num_acceptors.ssl num_acceptors.tcp proxy_protocol tcp.backlog tcp.ip tcp.listener tcp.port
         use_file_handle_cache ws_opts.compress ws_opts.idle_timeout ws_opts.max_frame_size ws_path",
    ),
    (
        "web_mqtt.cowboy_opts web_stomp.cowboy_opts",
        "idle_timeout max_empty_lines max_header_name_length max_header_value_length max_headers max_keepalive
         max_request_line_length timeout",
    ),
    ("web_stomp", "port ws_frame"),
];

const LOG_CATEGORIES: &str = "log.channel log.connection log.federation log.mirroring log.queue log.ra log.upgrade";
const LOG_ROTATION: &str = "rotation.compress rotation.count rotation.date rotation.size";

static PATTERNS: LazyLock<Vec<(String, Treatment)>> = LazyLock::new(|| {
    let refused = REFUSED.iter().map(|&(asks_for, unless, row)| (row, Treatment::Refused { asks_for, unless }));
    let no_effect = NO_EFFECT.iter().map(|&row| (row, Treatment::NoEffect));
    refused.chain(no_effect).flat_map(|(row, treatment)| spell_out(row).map(move |key| (key, treatment))).collect()
});

fn spell_out((prefixes, endings): Row) -> impl Iterator<Item = String> {
    prefixes.split(' ').flat_map(move |prefix| {
        let dot = if prefix == TOP_LEVEL { "" } else { "." };
        endings.split_whitespace().map(move |ending| format!("{prefix}{dot}{ending}"))
    })
}

/// `None` for a key that RabbitMQ does not have either.
pub(crate) fn treatment(key: &Key) -> Option<Treatment> {
    PATTERNS.iter().find(|(pattern, _)| key.matches(pattern)).map(|(_, treatment)| *treatment)
}

pub(crate) fn patterns<'a>() -> impl Iterator<Item = &'a str> {
    PATTERNS.iter().map(|(pattern, _)| pattern.as_str())
}
