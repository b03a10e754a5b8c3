//! What Prometheus scrapes: RabbitMQ's series under its names, and Leveret's own. A scrape asks no other node.

mod clients;
mod links;
mod node;
mod page;
mod queues;
mod standby;
mod topology;

use leveret_broker::Refusal;
use leveret_server::Node;
use leveret_server::inspection::{Inquiry, Queues, Selector};

use page::{Endpoint, Page};

/// `None` if there is no such endpoint. `subpath` follows the configured path, and has no leading slash.
pub async fn render(
    node: &Node,
    subpath: &str,
    query: &[(String, String)],
    per_object_by_default: bool,
) -> Option<Result<String, Refusal>> {
    let endpoint = match subpath {
        "" if !per_object_by_default => Endpoint::Aggregated,
        "" | "per-object" => Endpoint::PerObject,
        "detailed" => Endpoint::Detailed,
        "memory-breakdown" => Endpoint::MemoryBreakdown,
        _ => return None,
    };
    Some(fill(node, Page::new(endpoint, query)).await)
}

async fn fill(node: &Node, mut page: Page<'_>) -> Result<String, Refusal> {
    let wants_each = |families: &[&str]| !page.is_aggregated() && page.wants_any(families);
    let inquiry = Inquiry {
        headcounts: page.is_whole(),
        exchanges: wants_each(&[clients::EXCHANGES]),
        queues: if page.wants_any(&queues::FAMILIES) { Queues::All } else { Queues::None },
        connections: wants_each(&clients::FAMILIES).then(Selector::default),
        channels: wants_each(&clients::CHANNEL_FAMILIES),
        links: page.wants_any(&[links::FAMILY]),
        site: page.is_whole(),
        ..Inquiry::default()
    };
    let (findings, metadata) = (node.inspect_node(inquiry).await?, node.metadata());
    node::write(&mut page, node.settings(), &metadata, &findings);
    clients::write(&mut page, &findings);
    queues::write(&mut page, &metadata, &findings);
    links::write(&mut page, &findings.links);
    standby::write(&mut page, node.settings(), &metadata, &findings);
    topology::write(&mut page, &metadata);
    Ok(page.into_text())
}
