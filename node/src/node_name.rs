//! A node's name: from its flag, from RabbitMQ's variables, or from its machine.

use std::fs;

use anyhow::{anyhow, bail};
use leveret_config::NodeName;

use crate::configuration::variable;
use crate::machine;

/// The name that a flag gives, or else the one that a node started without the flag has.
pub fn resolve(given: Option<&str>) -> anyhow::Result<NodeName> {
    let is_long = variable("RABBITMQ_USE_LONGNAME")
        .is_some_and(|value| ["1", "yes", "true"].contains(&value.trim().to_lowercase().as_str()));
    let inherited = variable("RABBITMQ_NODENAME").filter(|_| given.is_none());
    let name = given.or(inherited.as_deref()).unwrap_or("leveret");
    let host = machine::host_name();
    let whole = match (name.contains('@'), is_long, &inherited) {
        (false, true, _) => {
            format!("{name}@{}", long_name(&host, &fs::read_to_string("/etc/hosts").unwrap_or_default()))
        }
        (false, false, Some(_)) => format!("{name}@{}", host.split('.').next().unwrap_or(&host)),
        _ => name.to_owned(),
    };
    if inherited.is_none() {
        return parse(&whole);
    }
    whole.parse().or_else(|allowed| bail!("RABBITMQ_NODENAME must be NAME or {allowed}, but is {name:?}"))
}

/// A name without a host is on this machine.
fn parse(name: &str) -> anyhow::Result<NodeName> {
    let parsed = if name.contains('@') {
        name.parse()
    } else {
        // An odd host name is no reason to stop a node, which may well run alone.
        format!("{name}@{}", machine::host_name()).parse().or_else(|_| format!("{name}@localhost").parse())
    };
    parsed.map_err(|allowed| anyhow!("--node-name must be NAME or {allowed}, but is {name:?}"))
}

/// The host's name with its domain, if the table of hosts knows one, as it does in a Kubernetes pod.
fn long_name<'a>(host: &'a str, hosts: &'a str) -> &'a str {
    let mut names = hosts.lines().flat_map(|line| line.split('#').next().unwrap_or(line).split_whitespace().skip(1));
    names.find(|name| name.strip_prefix(host).is_some_and(|domain| domain.starts_with('.'))).unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_without_a_host_gets_one() {
        assert!(parse("foo").unwrap().to_string().starts_with("foo@"));
        assert_eq!(parse("foo@[::1]").unwrap().to_string(), "foo@::1");
        for name in ["", "a b", "foo@", "foo@db1:25672"] {
            assert!(parse(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_long_name_comes_from_the_table_of_hosts() {
        let hosts = "127.0.0.1 localhost # mq-0.old\n10.0.0.7\tmq-00.example\n10.0.0.8\tmq-0.nodes.svc\tmq-0\n";
        assert_eq!(long_name("mq-0", hosts), "mq-0.nodes.svc");
        assert_eq!(long_name("mq-1", hosts), "mq-1");
    }
}
