use leveret_config::{Config, Listener};

fn with(variables: &[(&str, &str)], text: &str) -> (Config, Vec<String>) {
    let environment = |name: &str| {
        let wanted = name.strip_prefix("RABBITMQ_")?;
        variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
    };
    let (config, warnings) = leveret_config::parse("a.conf", text, &environment).unwrap();
    (config, warnings.iter().map(ToString::to_string).collect())
}

#[test]
fn the_default_user_comes_from_variables_that_are_not_empty() {
    let variables = [("DEFAULT_USER", "ada"), ("DEFAULT_PASS", ""), ("DEFAULT_VHOST", "shop")];
    let (config, _) = with(&variables, "default_user = bob\ndefault_pass = kept");
    assert_eq!([config.default_user, config.default_pass, config.event_vhost], ["ada", "kept", "shop"]);
}

#[test]
fn ports_come_from_variables_unless_a_file_has_them() {
    let (config, _) = with(&[("NODE_PORT", "5673"), ("NODE_IP_ADDRESS", "::1")], "");
    assert_eq!(config.listeners, [Listener { host: Some("::1".into()), port: 5673 }]);
    assert_eq!(config.cluster.ports, 25673..=25673);
    assert_eq!(with(&[("NODE_PORT", "5673"), ("DIST_PORT", "7")], "").0.cluster.ports, 7..=7);
    assert_eq!(with(&[("NODE_IP_ADDRESS", "auto")], ""), (Config::default(), vec![]));

    let text = "listeners.tcp = none\ndistribution.listener.port_range.min = 9";
    let (config, warnings) = with(&[("NODE_PORT", "5673")], text);
    assert_eq!((config.listeners, config.cluster.ports), (vec![], 9..=9));
    assert_eq!(warnings, ["RABBITMQ_NODE_PORT: has no effect here, because a.conf line 1 takes precedence"]);
}

#[test]
fn variables_choose_where_the_log_goes() {
    let outputs = |variables: &[(&str, &str)]| {
        let log = with(variables, "log.dir = logs\nlog.file = a.log").0.log;
        (log.console.map(|_| log.console_is_stdout), log.file.map(|(path, _)| path))
    };
    assert_eq!(outputs(&[("LOG_BASE", "/base")]), (Some(false), Some("/base/a.log".into())));
    assert_eq!(outputs(&[("LOG_BASE", "/base"), ("LOGS", "b.log")]), (None, Some("b.log".into())));
    assert_eq!(outputs(&[("LOGS", "-")]), (Some(true), None));
    assert_eq!(outputs(&[("LOGS", "-stderr")]), (Some(false), None));
    assert!(with(&[("LOGS", "syslog:")], "").1[0].starts_with("RABBITMQ_LOGS: has no effect"));
}
