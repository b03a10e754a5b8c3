//! Families that every node has alike, and that are therefore shown only when asked for.

use leveret_broker::metadata::{Exchange, Metadata};

use super::page::{Labels, Page};

pub fn write(page: &mut Page<'_>, metadata: &Metadata) {
    if page.was_asked_for("vhost_status") {
        page.begin_as("rabbitmq_cluster_vhost_status", "gauge", "1 for each vhost, since none can be stopped");
        metadata.vhosts().for_each(|vhost| page.sample(&Labels::of(&[("vhost", &vhost.name)]), 1));
    }
    if page.was_asked_for("exchange_bindings") {
        page.begin_as("rabbitmq_cluster_exchange_bindings", "gauge", "Bindings from the exchange");
        exchanges(metadata).for_each(|(labels, exchange)| page.sample(&labels, exchange.outbound().count()));
    }
    if page.was_asked_for("exchange_names") {
        page.begin_as("rabbitmq_cluster_exchange_name", "gauge", "1 for each exchange");
        exchanges(metadata).for_each(|(labels, _)| page.sample(&labels, 1));
    }
}

fn exchanges(metadata: &Metadata) -> impl Iterator<Item = (Labels, &Exchange)> {
    let all = metadata.vhosts().flat_map(|vhost| vhost.exchanges().map(|exchange| (&vhost.name, exchange)));
    all.filter(|(_, it)| !it.definition.internal && !it.definition.name.is_empty()).map(|(vhost, exchange)| {
        let (name, kind) = (&exchange.definition.name, exchange.definition.kind.name());
        (Labels::of(&[("vhost", vhost), ("exchange", name), ("type", kind)]), exchange)
    })
}
