//! Where this site meets its standby or its primary.

use super::network::{listener, require_free};
use crate::settings::Settings;
use crate::value::{Parsed, name, path};
use crate::{Config, Listener};

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let listeners = settings.all("standby.listeners.tcp.*", listener);
    let primaries = settings.all("standby.primary.*", address);
    let vhosts = settings.all("standby.vhosts.*", name);
    let secret_file = settings.one("standby.secret_file", path);
    let standby = &mut config.standby;
    for listener in listeners {
        require_free(settings, &listener, &[&config.listeners, &standby.listeners]);
        standby.listeners.push(listener.value);
    }
    standby.primaries = primaries.into_iter().map(|primary| primary.value).collect();
    if !standby.is_used() {
        vhosts.iter().for_each(|vhost| settings.overruled(vhost, UNUSED));
        secret_file.iter().for_each(|file| settings.overruled(file, UNUSED));
    }
    standby.vhosts = vhosts.into_iter().map(|vhost| vhost.value).collect();
    standby.secret_file = secret_file.map(|file| file.value);
}

pub(super) const UNUSED: &str = "neither `standby.listeners.tcp.*` nor `standby.primary.*` is set";

fn address(text: &str) -> Parsed<(String, u16)> {
    match listener(text) {
        Ok(Listener { host: Some(host), port: port @ 1.. }) => Ok((host, port)),
        _ => Err("a host and a port from 1 to 65535: mq1.example.com:25673, 10.0.0.7:25673 or [::1]:25673".into()),
    }
}
