//! The keys of peer discovery. Those of a backend that is not chosen are left unread, and so draw a warning.

use std::net::Ipv6Addr;
use std::path::PathBuf;

use super::network::host_name;
use crate::Config;
use crate::discovery::{Aws, Consul, Discovery, Kubernetes, ServiceAddress, WebService};
use crate::settings::{Setting, Settings};
use crate::tls::Password;
use crate::value::{Parsed, any_text, boolean, integer, name, path, word};

const MAX_NODES: usize = 64;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const INSTANCE_STATES: [&str; 6] = ["pending", "running", "shutting-down", "terminated", "stopping", "stopped"];

#[derive(Clone, Copy, PartialEq)]
enum Backend {
    List,
    Dns,
    Consul,
    Aws,
    Kubernetes,
}

fn backend(text: &str) -> Parsed<Backend> {
    use Backend::*;
    let usual = [("classic_config", List), ("dns", Dns), ("consul", Consul), ("aws", Aws), ("k8s", Kubernetes)];
    let text = text.to_ascii_lowercase();
    let text = text.strip_prefix("rabbit_peer_discovery_").unwrap_or(&text);
    word(&[("classic", List), ("config", List), ("kubernetes", Kubernetes)])(text).or_else(|_| word(&usual)(text))
}

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let chosen = settings.one("cluster_formation.peer_discovery_backend", backend);
    let hint = settings.one("cluster_formation.target_cluster_size_hint", integer(1..=MAX_NODES));
    let Some(chosen) = chosen.filter(|chosen| chosen.value != Backend::List) else {
        return hint.iter().for_each(|hint| settings.overruled(hint, "the list of nodes says who founds the cluster"));
    };
    if let Some(listed) = settings.first("cluster_formation.classic_config.nodes.*") {
        settings.overruled(&listed, &format!("{} chooses another backend", settings.place(chosen.line)));
    }
    let cluster = &mut config.cluster;
    (cluster.nodes, cluster.size_hint) = (Vec::new(), hint.map(|hint| hint.value));
    cluster.discovery = match chosen.value {
        Backend::List => None,
        Backend::Dns => dns(settings, &chosen),
        Backend::Consul => Some(Discovery::Consul(consul(settings))),
        Backend::Aws => Some(Discovery::Aws(aws(settings, &chosen))),
        Backend::Kubernetes => Some(Discovery::Kubernetes(kubernetes(settings))),
    };
}

fn secret(text: &str) -> Parsed<Password> {
    Ok(Password(text.to_owned()))
}

fn named(settings: &mut Settings, pattern: &str) -> Vec<(String, String)> {
    settings.all(pattern, any_text).into_iter().map(|it| (it.key.last_word().to_owned(), it.value)).collect()
}

fn dns(settings: &mut Settings, chosen: &Setting<Backend>) -> Option<Discovery> {
    const KEY: &str = "cluster_formation.dns.hostname";
    if settings.first(KEY).is_none() {
        settings.reject(chosen, &format!("needs `{KEY}`"));
    }
    settings.value(KEY, host_name).map(|hostname| Discovery::Dns { hostname })
}

/// `tls` is the word that its keys for TLS are under.
fn web_service(settings: &mut Settings, backend: &str, tls: &str, usual: (&'static str, &str, u16)) -> WebService {
    let key = |ending: &str| format!("cluster_formation.{backend}.{ending}");
    let scheme = settings.value(&key("scheme"), word(&[("http", "http"), ("https", "https")])).unwrap_or(usual.0);
    let host = settings.value(&key("host"), host_name).unwrap_or_else(|| usual.1.to_owned());
    let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
    let url = format!("{scheme}://{host}:{}", settings.value(&key("port"), integer(1..=u16::MAX)).unwrap_or(usual.2));
    if scheme == "http" {
        return WebService { url, ..WebService::default() };
    }
    let [authority_file, certificate_file, key_file] =
        ["cacertfile", "certfile", "keyfile"].map(|file| settings.value(&key(&format!("{tls}.{file}")), path));
    let trusts_anyone =
        settings.value(&key(&format!("{tls}.verify")), word(&[("verify_peer", false), ("verify_none", true)]));
    WebService { url, authority_file, certificate_file, key_file, trusts_anyone: trusts_anyone.unwrap_or(false) }
}

fn consul(settings: &mut Settings) -> Consul {
    let key = |ending: &str| format!("cluster_formation.consul.{ending}");
    let [is_automatic, is_of_node_name] =
        ["svc_addr_auto", "svc_addr_use_nodename"].map(|ending| settings.value(&key(ending), boolean) == Some(true));
    let given = settings.one(&key("svc_addr"), host_name);
    given
        .iter()
        .filter(|_| is_automatic || is_of_node_name)
        .for_each(|it| settings.overruled(it, "the address is automatic"));
    let cluster_name = settings.value(&key("cluster_name"), name).filter(|name| name != "default");
    let tags = settings.all(&key("svc_tags.*"), name).into_iter().map(|tag| tag.value);
    Consul {
        agent: web_service(settings, "consul", "ssl_options", ("http", "localhost", 8500)),
        token: settings.value(&key("acl_token"), secret),
        service: settings.value(&key("svc"), name).unwrap_or_else(|| "rabbitmq".to_owned()),
        service_id: settings.value(&key("svc_id"), name),
        address: match given {
            _ if is_of_node_name => ServiceAddress::OfNodeName,
            _ if is_automatic => ServiceAddress::HostName,
            Some(given) => ServiceAddress::Given(given.value),
            None => ServiceAddress::OfAgent,
        },
        port: settings.value(&key("svc_port"), integer(1..=u16::MAX)).unwrap_or(5672),
        tags: cluster_name.clone().into_iter().chain(tags).collect(),
        cluster_name,
        meta: named(settings, &key("svc_meta.*")),
        ttl_seconds: settings.value(&key("svc_ttl"), integer(1..=u32::MAX)).unwrap_or(30),
        deregister_after_seconds: settings.value(&key("deregister_after"), integer(1..=u32::MAX)),
        includes_warnings: settings.value(&key("include_nodes_with_warnings"), boolean).unwrap_or(false),
    }
}

fn aws(settings: &mut Settings, chosen: &Setting<Backend>) -> Aws {
    let key = |ending: &str| format!("cluster_formation.aws.{ending}");
    let region = |text: &str| match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        true => Ok(text.to_ascii_lowercase()),
        false => Err("the name of a region, such as eu-west-1".to_owned()),
    };
    let (id, secret) = (settings.value(&key("access_key_id"), any_text), settings.value(&key("secret_key"), secret));
    if id.is_some() != secret.is_some() {
        settings
            .reject(chosen, &format!("needs both `{}` and `{}`, or neither", key("access_key_id"), key("secret_key")));
    }
    let steps = |text: &str| Ok(text.split(',').map(|step| step.trim().to_owned()).collect::<Vec<_>>());
    let paths = settings.all(&key("hostname_path.**"), steps);
    let private_ip = settings.one(&key("use_private_ip"), boolean).filter(|setting| setting.value);
    private_ip.iter().filter(|_| !paths.is_empty()).for_each(|it| settings.overruled(it, "`hostname_path` is set"));
    let usual_path = vec![if private_ip.is_some() { "privateIpAddress" } else { "privateDnsName" }.to_owned()];
    let states = settings.all(&key("ec2_instance_states.*"), word(&INSTANCE_STATES.map(|state| (state, state))));
    let states =
        if states.is_empty() { vec!["pending", "running"] } else { states.iter().map(|it| it.value).collect() };
    let aws = Aws {
        region: settings.value(&key("region"), region),
        access_key: id.zip(secret),
        uses_autoscaling_group: settings.value(&key("use_autoscaling_group"), boolean).unwrap_or(false),
        tags: named(settings, &key("instance_tags.*")),
        states: states.into_iter().map(str::to_owned).collect(),
        host_paths: if paths.is_empty() { vec![usual_path] } else { paths.into_iter().map(|it| it.value).collect() },
    };
    if aws.tags.is_empty() && !aws.uses_autoscaling_group {
        settings.reject(
            chosen,
            &format!("needs `{}` or `{} = true`", key("instance_tags.NAME"), key("use_autoscaling_group")),
        );
    }
    aws
}

fn kubernetes(settings: &mut Settings) -> Kubernetes {
    let key = |ending: &str| format!("cluster_formation.k8s.{ending}");
    let mut api = web_service(settings, "k8s", "tls", ("https", "kubernetes.default.svc", 443));
    let mut file = |ending, usual| {
        settings.value(&key(ending), path).unwrap_or_else(|| PathBuf::from(SERVICE_ACCOUNT).join(usual))
    };
    if api.url.starts_with("https") && api.authority_file.is_none() && !api.trusts_anyone {
        api.authority_file = Some(file("cert_path", "ca.crt"));
    }
    let (token_file, namespace_file) = (file("token_path", "token"), file("namespace_path", "namespace"));
    let uses_names = settings.value(&key("address_type"), word(&[("ip", false), ("hostname", true)])) == Some(true);
    Kubernetes {
        api,
        token_file,
        namespace_file,
        service: settings.value(&key("service_name"), host_name).unwrap_or_else(|| "rabbitmq".to_owned()),
        hostname_suffix: uses_names.then(|| settings.value(&key("hostname_suffix"), any_text).unwrap_or_default()),
    }
}
