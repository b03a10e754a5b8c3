//! The `RABBITMQ_*` variables that stand for keys. As in RabbitMQ, those for ports yield to the files, and the
//! others win over them.

use crate::key::Key;
use crate::report::Report;
use crate::syntax::Entry;

/// Unless told otherwise, RabbitMQ listens for peers this far above its port for clients.
const PEER_PORT_OFFSET: u16 = 20000;

struct Overlay<'a> {
    entries: &'a mut Vec<Entry>,
    report: &'a mut Report,
}

pub(crate) fn apply(
    entries: &mut Vec<Entry>,
    environment: &dyn Fn(&str) -> Option<String>,
    node_name: &str,
    report: &mut Report,
) {
    let variable = |name: &'static str| Some((name, environment(name).filter(|value| !value.is_empty())?));
    let mut overlay = Overlay { entries, report };
    for (name, key) in [
        ("RABBITMQ_DEFAULT_USER", "default_user"),
        ("RABBITMQ_DEFAULT_PASS", "default_pass"),
        ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
    ] {
        variable(name).inspect(|(name, value)| overlay.set(name, key, value));
    }

    let port = variable("RABBITMQ_NODE_PORT");
    let host = variable("RABBITMQ_NODE_IP_ADDRESS").filter(|(_, host)| host != "auto");
    let port_text = port.as_ref().map_or("5672", |(_, port)| port);
    let address = host.as_ref().map_or(port_text.to_owned(), |(_, host)| format!("{host}:{port_text}"));
    let names: Vec<_> = [&host, &port].into_iter().flatten().map(|(name, _)| *name).collect();
    if !names.is_empty() {
        overlay.offer(&names.join(" and "), "listeners.tcp.**", "listeners.tcp.default", &address);
    }
    let (peer_ports, first_peer_port) = ("distribution.listener.port_range.*", "distribution.listener.port_range.min");
    if let Some((name, port)) = variable("RABBITMQ_DIST_PORT") {
        overlay.offer(name, peer_ports, first_peer_port, &port);
    } else if let Some((name, port)) = &port
        && let Some(port) = port.parse::<u16>().ok().and_then(|port| port.checked_add(PEER_PORT_OFFSET))
        && overlay.line_of(peer_ports).is_none()
    {
        overlay.set(name, first_peer_port, &port.to_string());
    }

    if let Some((name, target)) = variable("RABBITMQ_LOGS") {
        overlay.log_only_to(name, &target);
    } else if let Some((name, directory)) = variable("RABBITMQ_LOG_BASE") {
        overlay.set(name, "log.dir", &directory);
        if overlay.line_of("log.file").is_none() {
            overlay.set(name, "log.file", &format!("{node_name}.log"));
        }
    }
}

impl Overlay<'_> {
    fn line_of(&self, pattern: &str) -> Option<usize> {
        self.entries.iter().find(|entry| entry.key.matches(pattern)).map(|entry| entry.line)
    }

    fn set(&mut self, variable: &str, key: &str, value: &str) {
        self.entries.retain(|entry| !entry.key.matches(key));
        let line = self.report.add_variable(variable);
        self.entries.extend(Key::parse(key).map(|key| Entry { line, key, value: value.into() }));
    }

    fn offer(&mut self, variable: &str, yields_to: &str, key: &str, value: &str) {
        let Some(winner) = self.line_of(yields_to) else { return self.set(variable, key, value) };
        let line = self.report.add_variable(variable);
        self.report.warn(line, format!("has no effect here, because {} takes precedence", self.report.place(winner)));
    }

    fn log_only_to(&mut self, variable: &str, target: &str) {
        if ["syslog:", "journald:", "exchange:"].iter().any(|scheme| target.starts_with(scheme)) {
            let line = self.report.add_variable(variable);
            return self.report.warn(line, "has no effect here, because Leveret logs only to files and the console");
        }
        self.entries.retain(|entry| !entry.key.matches("log.dir"));
        let stream = [("-", "stdout"), ("-stderr", "stderr")].into_iter().find(|(written, _)| *written == target);
        self.set(variable, "log.console", &stream.is_some().to_string());
        self.set(variable, "log.file", if stream.is_some() { "false" } else { target });
        stream.inspect(|(_, stream)| self.set(variable, "log.console.stdio", stream));
    }
}
