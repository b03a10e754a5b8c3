use std::time::Duration;

use leveret_config::http::{Endpoint, Http};
use leveret_config::oauth::{KeyServer, OAuth};
use leveret_config::stream::{Entrance, Stream};
use leveret_config::{
    AuthBackend, Cluster, Config, LeaderLocator, Limit, ListedNode, Listener, LogLevel, LogOutput, Logging, Mechanism,
    PasswordHashing, PasswordRule, Permissions, QueueType, Rotation, Schedule, TcpOptions,
};

use crate::{clean, refused, warned};

fn listener(host: Option<&str>, port: u16) -> Listener {
    Listener { host: host.map(String::from), port }
}

#[test]
fn every_supported_key_reaches_its_field() {
    let expected = Config {
        listeners: vec![listener(Some("127.0.0.1"), 5673), listener(None, 5674)],
        tcp: TcpOptions {
            backlog: 4096,
            nodelay: false,
            keepalive: true,
            send_buffer_bytes: Some(32768),
            receive_buffer_bytes: Some(65536),
        },
        handshake_timeout: Duration::from_millis(2500),
        heartbeat_seconds: 30,
        frame_max: 1 << 20,
        initial_frame_max: 16384,
        channel_max: 128,
        max_message_size: 1_000_000,
        connection_max: Some(1000),
        consumer_max_per_channel: Some(10),
        session_max_per_connection: 2,
        link_max_per_session: 3,
        consumer_timeout: Duration::from_secs(60),
        are_shovel_queues_predeclared: true,
        default_user: "ada".into(),
        default_pass: "s3#cret".into(),
        default_vhost: "café".into(),
        default_user_tags: vec!["monitoring".into()],
        default_permissions: Permissions { configure: "^$".into(), write: "^w".into(), read: "^r".into() },
        event_vhost: "audit".into(),
        auth_backends: vec![AuthBackend::Internal, AuthBackend::OAuth],
        oauth: Some(OAuth {
            resource_server_id: "mq".into(),
            verifies_audience: false,
            scope_prefix: "api://".into(),
            additional_scopes: vec!["roles".into(), "realm.roles".into()],
            scope_aliases: [("a".into(), vec!["b".into(), "c".into()]), ("d:e".into(), vec!["f".into()])].into(),
            username_claims: vec!["email".into(), "sub".into(), "client_id".into()],
            algorithms: vec!["ES256"],
            default_key: "k.1".into(),
            signing_keys: [("k.1".into(), "key.pem".into())].into(),
            key_server: Some(KeyServer {
                url: "https://id.example/realm/discover".into(),
                is_discovery: true,
                discovery_parameters: vec![("appid".into(), "7".into())],
                verifies_peer: false,
                authorities_file: Some("ca.pem".into()),
            }),
        }),
        password_rule: PasswordRule { min_length: Some(12), pattern: None },
        loopback_users: vec!["ada".into()],
        auth_mechanisms: vec![Mechanism::Anonymous, Mechanism::Plain],
        anonymous_login: Some(("visitor".into(), "welcome".into())),
        password_hashing: PasswordHashing::Sha512,
        cluster_name: Some("east 1".into()),
        server_properties: vec![("product".into(), "Leveret".into())],
        default_queue_type: QueueType::Quorum,
        memory_high_watermark: Limit::Relative(0.4),
        total_memory_override_bytes: Some(8 << 30),
        disk_free_limit: Limit::Bytes(2_000_000_000),
        log: Logging {
            console: Some(LogOutput { level: LogLevel::Warning, json: true }),
            file: Some(("/var/log/leveret/node.log".into(), LogOutput { level: LogLevel::Debug, json: false })),
            console_is_stdout: true,
            uses_colours: false,
            rotation: Rotation {
                max_bytes: Some(10_000_000),
                schedule: Some(Schedule { day_of_month: None, day_of_week: Some(5), hour: Some(16), minute: 30 }),
                count: 9,
            },
        },
        shards: Some(4),
        journal_max_bytes: 1 << 30,
        cluster: Cluster {
            nodes: vec![
                ListedNode { name: "a@db1".parse().unwrap(), port: None },
                ListedNode { name: "b@db2".parse().unwrap(), port: Some(25673) },
            ],
            interface: Some([10, 0, 0, 1].into()),
            ports: 25673..=25680,
            secret_file: Some("/etc/leveret/secret".into()),
            zone: Some("east-1a".into()),
            leader_locator: LeaderLocator::Balanced,
            quorum_group_size: 5,
            ..Config::default().cluster
        },
        stream: Stream {
            plain: Entrance {
                listeners: vec![listener(Some("127.0.0.1"), 5553)],
                advertised_host: Some("mq.example".into()),
                advertised_port: Some(443),
            },
            tls: Entrance::default(),
            tcp: TcpOptions { backlog: 512, ..TcpOptions::default() },
            frame_max: 0,
            heartbeat_seconds: 20,
            cache_bytes: Some(3 << 30),
        },
        http: Http {
            management: Endpoint {
                interface: Some([127, 0, 0, 1].into()),
                port: 8080,
                is_configured: true,
                is_disabled: false,
                idle_timeout: Duration::from_secs(5),
            },
            prometheus: Endpoint { is_disabled: true, ..Http::default().prometheus },
            path_prefix: "/mq".into(),
            max_body_bytes: 1_000_000,
            allowed_origins: vec!["https://ops.example".into()],
            preflight_max_age_seconds: 60,
            headers: vec![("x-frame-options", "SAMEORIGIN".into())],
            login_timeout: Duration::from_secs(600),
            takes_basic_auth: false,
            allows_operator_policy_changes: false,
            allows_replica_changes: false,
            metrics_path: "/figures".into(),
            metrics_per_object: true,
            metrics_need_login: true,
        },
        ..Config::default()
    };
    assert_eq!(clean(include_str!("every_key.conf")), expected);
}

#[test]
fn a_listener_is_a_port_with_or_without_a_host() {
    for (text, host, port) in [
        ("0", None, 0),
        ("localhost:1", Some("localhost"), 1),
        (":::5672", Some("::"), 5672),
        ("::1:5672", Some("::1"), 5672),
        ("[::1]:5672", Some("::1"), 5672),
    ] {
        assert_eq!(clean(&format!("listeners.tcp.a = {text}")).listeners, [listener(host, port)]);
    }
    for text in ["65536", "127.0.0.1", "::1", ":5672", "127.0.0.256:1", "[::1:1", "amqp://host:1"] {
        refused(&format!("listeners.tcp.a = {text}"), "a port from 0 to 65535");
    }
}

#[test]
fn two_listeners_cannot_share_an_address() {
    refused("listeners.tcp.a = 5672\nlisteners.tcp.b = 5672", "repeats the address of line 1");
    assert_eq!(clean("listeners.tcp.a = 0\nlisteners.tcp.b = 0").listeners.len(), 2);
}

#[test]
fn none_empties_a_list_whatever_else_is_in_it() {
    assert!(clean("loopback_users = none").loopback_users.is_empty());
    assert_eq!(warned("listeners.tcp = none\nlisteners.tcp.a = 1", "line 2: `listeners.tcp.a` has no").listeners, []);
    refused("listeners.tcp = 5672", "write `listeners.tcp.NAME = ...`");
}

#[test]
fn freeing_guest_by_omission_draws_a_warning() {
    assert_eq!(warned("loopback_users.ada = true", "`guest` may connect from anywhere").loopback_users, ["ada"]);
    assert!(clean("loopback_users.guest = false").loopback_users.is_empty());
}

#[test]
fn without_an_anonymous_user_the_mechanism_is_not_offered() {
    let config = clean("anonymous_login_user = none");
    assert_eq!((config.anonymous_login, config.auth_mechanisms), (None, vec![Mechanism::Plain, Mechanism::AmqPlain]));
    refused("anonymous_login_user = none\nauth_mechanisms.1 = ANONYMOUS", "no way to log in");
}

#[test]
fn a_megabyte_is_decimal_except_in_frame_sizes() {
    for (text, bytes) in [("7", 7), ("2MB", 2_000_000), ("2M", 2_000_000), ("2MiB", 2 << 20), ("2 gi", 2 << 30)] {
        assert_eq!(clean(&format!("disk_free_limit.absolute = {text}")).disk_free_limit, Limit::Bytes(bytes));
    }
    assert_eq!(clean("frame_max = 2MB").frame_max, 2 << 20);
    for text in ["1.5GB", "1,000", "-1", "MB", "2iB", "99999999PB"] {
        refused(&format!("disk_free_limit.absolute = {text}"), "a whole number, alone or with a unit");
    }
}

#[test]
fn an_absolute_limit_beats_a_relative_one() {
    let text = "vm_memory_high_watermark.absolute = 1GiB\nvm_memory_high_watermark.relative = 0.5";
    assert_eq!(warned(text, "takes precedence").memory_high_watermark, Limit::Bytes(1 << 30));
}

#[test]
fn no_limit_becomes_the_largest_value() {
    let config = clean("channel_max = 0\nframe_max = 0\nhandshake_timeout = infinity\nconnection_max = infinity");
    assert_eq!((config.channel_max, config.frame_max, config.connection_max), (u16::MAX, 512 << 20, None));
    assert_eq!(config.handshake_timeout, Duration::from_millis(u32::MAX.into()));
}

#[test]
fn a_value_out_of_range_is_told_what_is_allowed() {
    refused("\nshards = 257", "leveret.conf line 2: `shards` must be a whole number from 1 to 256");
    refused("max_message_size = 536870913", "from 1 to 536870912 bytes");
    refused("journal.max_size = 16MB", "from 16777216");
    refused("frame_max = 4096", "`0` or a size from 8192");
    refused("tcp_listen_options.nodelay = yes", "`true` or `false`");
    refused("default_pass = ''", "not empty");
    refused("log.file = true", "`false` or a path");
    refused("server_properties.capabilities = x", "cannot be set");
    for text in ["1.1", "0,5", "NaN", "60%"] {
        refused(&format!("vm_memory_high_watermark.relative = {text}"), "a number from 0 to 1");
    }
}

#[test]
fn words_may_be_in_any_letter_case() {
    assert_eq!(clean("log.console = TRUE\ndefault_queue_type = Classic\nconnection_max = Infinity"), Config::default());
}

#[test]
fn a_log_directory_alone_turns_the_file_on() {
    assert_eq!(clean("log.dir = logs").log.file.unwrap().0.to_str(), Some("logs/leveret.log"));
}

#[test]
fn a_rotation_date_is_read_as_newsyslog_writes_it() {
    for (text, day_of_month, day_of_week, hour, minute) in [
        ("$D0", None, None, Some(0), 0),
        ("$H15", None, None, None, 15),
        ("$W0", None, Some(0), Some(0), 0),
        ("$mLd23", Some(31), None, Some(23), 0),
    ] {
        let rotation = clean(&format!("log.file = a\nlog.file.rotation.date = {text}")).log.rotation;
        assert_eq!(rotation.schedule, Some(Schedule { day_of_month, day_of_week, hour, minute }));
    }
    for text in ["daily", "$", "$D24", "$W7", "$M0", "$M1W1", "$D0x", "$D99999999999"] {
        refused(&format!("log.file = a\nlog.file.rotation.date = {text}"), "a time such as `$D0`");
    }
}

#[test]
fn settings_for_a_log_that_is_off_draw_a_warning() {
    warned("log.file.level = debug", "`log.file` names no file");
    warned("log.file.rotation.size = 1MB", "`log.file` names no file");
    warned("log.dir = logs\nlog.file = false", "`log.file` names no file");
    warned("log.dir = logs\nlog.file = /var/node.log", "absolute path");
    assert_eq!(warned("log.console = false", "nothing is logged").log.console, None);
}
