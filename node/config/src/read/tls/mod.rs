//! The keys of TLS and the PROXY protocol.

mod options;

use std::time::Duration;

use super::list_or_none;
use super::network::{ip_address, listener, require_free};
use crate::Config;
use crate::http::Endpoint;
use crate::settings::{Setting, Settings};
use crate::tls::{Https, LoginFrom, NameKind};
use crate::value::{boolean, integer, milliseconds, word};
use options::Group;

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let tls = &mut config.tls;
    settings.set(&mut tls.proxy_protocol, "proxy_protocol", boolean);
    settings.set(&mut tls.handshake_timeout, "ssl_handshake_timeout", milliseconds);
    tls.login_from = login_from(settings);

    let listeners = list_or_none(settings, "listeners.ssl", "listeners.ssl.*", listener).unwrap_or_default();
    let for_streams =
        list_or_none(settings, "stream.listeners.ssl", "stream.listeners.ssl.*", listener).unwrap_or_default();
    let between_nodes = settings.one("cluster_tls", boolean).filter(|setting| setting.value);
    let mut between_sites = settings.one("standby.tls", boolean).filter(|setting| setting.value);
    if let Some(setting) = between_sites.take_if(|_| !config.standby.is_used()) {
        settings.overruled(&setting, super::standby::UNUSED);
    }
    let mutual = between_nodes.as_ref().or(between_sites.as_ref());
    settings.one("ssl_options", word(&[("none", ())]));
    let written = Group::new(settings, "ssl_options").options(mutual.is_some());
    let asker = listeners.first().or(for_streams.first()).map(Setting::place).or(mutual.map(Setting::place));
    tls.options = written.needed_by(
        settings,
        asker,
        "none of `listeners.ssl.*`, `stream.listeners.ssl.*`, `cluster_tls` and `standby.tls` is set",
    );
    if let Some(setting) = mutual
        && tls.options.as_ref().is_some_and(|options| options.authority_file.is_none())
    {
        settings.reject(setting, "needs `ssl_options.cacertfile`, to verify the other nodes with");
    }
    (tls.between_nodes, tls.between_sites) = (between_nodes.is_some(), between_sites.is_some());
    for listener in listeners {
        require_free(settings, &listener, &[&config.listeners, &tls.listeners]);
        tls.listeners.push(listener.value);
    }
    super::stream::read_tls(settings, config, for_streams);

    let tls = &mut config.tls;
    tls.management = https(settings, "management.ssl", 15671);
    tls.prometheus = https(settings, "prometheus.ssl", 15691);
    let older_form = settings.one("management.listener.ssl", boolean).filter(|setting| setting.value);
    let written = Group::new(settings, "management.listener.ssl_opts").options(false);
    let asker = older_form.as_ref().map(Setting::place);
    if let Some(options) = written.needed_by(settings, asker, "`management.listener.ssl` is not `true`")
        && let Some(setting) = older_form
    {
        if tls.management.replace(Https { endpoint: config.http.management, options }).is_some() {
            settings.reject(&setting, "is the older form of `management.ssl.*`; keep only one of the two");
        }
        config.http.management.is_disabled = true;
    }
}

fn https(settings: &mut Settings, prefix: &'static str, default_port: u16) -> Option<Https> {
    let mut group = Group::new(settings, prefix);
    let endpoint = Endpoint {
        port: group.value("port", integer(0..=u16::MAX)).unwrap_or(default_port),
        interface: group.value("ip", ip_address),
        idle_timeout: group.value("idle_timeout", milliseconds).unwrap_or(Duration::from_secs(60)),
        is_configured: true,
        is_disabled: false,
    };
    Some(Https { endpoint, options: group.options(false).needed_if_written(settings)? })
}

fn login_from(settings: &mut Settings) -> LoginFrom {
    use NameKind::{Dns, Email, Ip, Other, Uri};
    let kinds = [("dns", Dns), ("ip", Ip), ("email", Email), ("uri", Uri), ("other_name", Other)];
    let kind = settings.one("ssl_cert_login_san_type", word(&kinds));
    let index = settings.one("ssl_cert_login_san_index", integer(0..=usize::from(u16::MAX)));
    let alternative = LoginFrom::AlternativeName {
        kind: kind.as_ref().map_or(Dns, |kind| kind.value),
        index: index.as_ref().map_or(0, |index| index.value),
    };
    let parts = [
        ("distinguished_name", LoginFrom::DistinguishedName),
        ("common_name", LoginFrom::CommonName),
        ("subject_alternative_name", alternative),
        ("subject_alt_name", alternative),
    ];
    let from = settings.value("ssl_cert_login_from", word(&parts)).unwrap_or(LoginFrom::DistinguishedName);
    if from != alternative {
        for setting in kind.iter().map(Setting::place).chain(index.iter().map(Setting::place)) {
            settings.overruled(&setting, "`ssl_cert_login_from` is not `subject_alternative_name`");
        }
    }
    from
}
