//! The keys that take effect, by subject. Each module overwrites the defaults that the file sets.
//!
//! To support a key, ask [`Settings`] for it here and delete it from `unsupported.rs`. Ask whether or not the
//! answer is needed: a key that is not asked for counts as unknown.

mod access;
mod cluster;
mod definitions;
mod discovery;
mod http;
mod links;
mod logging;
mod network;
mod oauth;
mod protocol;
mod resources;
mod standby;
mod stream;
mod tls;

use crate::Config;
use crate::settings::{Setting, Settings};
use crate::value::{Parsed, word};

pub(crate) fn config(settings: &mut Settings) -> Config {
    let mut config = Config::default();
    network::read(settings, &mut config);
    protocol::read(settings, &mut config);
    access::read(settings, &mut config);
    oauth::read(settings, &mut config);
    definitions::read(settings, &mut config);
    resources::read(settings, &mut config);
    logging::read(settings, &mut config);
    cluster::read(settings, &mut config);
    discovery::read(settings, &mut config);
    http::read(settings, &mut config);
    links::read(settings, &mut config);
    standby::read(settings, &mut config);
    stream::read(settings, &mut config);
    tls::read(settings, &mut config);
    config
}

/// A list that is written as `key.NAME = ...` lines, or emptied by `key = none`. `None` if the file does neither.
fn list_or_none<T>(
    settings: &mut Settings,
    key: &'static str,
    item_pattern: &'static str,
    parse_item: impl Fn(&str) -> Parsed<T>,
) -> Option<Vec<Setting<T>>> {
    let none = settings.one(key, |text| {
        word(&[("none", ())])(text).map_err(|none| format!("{none}; to add an entry, write `{key}.NAME = ...`"))
    });
    let items = settings.all(item_pattern, parse_item);
    let Some(none) = none else {
        return (!items.is_empty()).then_some(items);
    };
    for item in &items {
        settings.overruled(item, &format!("{} sets `{key} = none`", settings.place(none.line)));
    }
    Some(Vec::new())
}
