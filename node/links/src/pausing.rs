//! Pausing links by the parameter that defines them, whether or not they exist yet.

use leveret_broker::Name;
use leveret_broker::metadata::{Annotation, Metadata, Provision};

use crate::{LinkId, SHOVEL, UPSTREAM};

/// What its note is kept under, if it is a shovel or an upstream.
pub fn note_key(vhost: &Name, component: &str, name: &Name) -> Option<Name> {
    match component {
        SHOVEL => Some(LinkId::shovel(Some(vhost.clone()), name.clone()).key()),
        UPSTREAM => Some(LinkId::upstream_key(vhost, name)),
        _ => None,
    }
}

/// What keeps every shovel and upstream that is defined from running.
pub fn everything(metadata: &Metadata) -> Vec<Provision> {
    let keys = metadata.vhosts().flat_map(|vhost| {
        vhost.parameters().filter_map(|((component, name), _)| note_key(&vhost.name, component, name))
    });
    keys.map(|link| Provision::Link { link, annotation: Annotation::Paused(true) }).collect()
}
