//! The shovels and federation links that this node runs.

use leveret_links::{Kind, LinkStatus, State};

use super::page::{Column, Labels, Page};

pub const FAMILY: &str = "link_metrics";

const COUNTS: [(&str, &str, &[Kind]); 3] = [
    ("rabbitmq_shovel_dynamic", "Dynamic shovels in each state", &[Kind::Dynamic]),
    ("rabbitmq_shovel_static", "Static shovels in each state", &[Kind::Static]),
    ("rabbitmq_federation_links", "Federation links in each state", &[Kind::Exchange, Kind::Queue]),
];

const COLUMNS: &[Column<LinkStatus>] = &[
    ("leveret_link_messages_forwarded_total", "Messages that the destination has confirmed", |it| it.forwarded),
    ("leveret_link_messages_pending", "Messages taken from the source and not yet confirmed", |it| it.pending),
    ("leveret_link_failures_total", "Connections that broke or could not be made", |it| it.failures),
    ("leveret_link_down", "Links with an end that is not connected", |it| (it.state == State::Down).into()),
    ("leveret_link_blocked", "Links whose destination does not take their messages", |it| {
        (it.state == State::Blocked).into()
    }),
];

pub fn write(page: &mut Page<'_>, links: &[LinkStatus]) {
    let is_whole = page.is_whole();
    for (name, help, kinds) in COUNTS.into_iter().filter(|_| is_whole) {
        page.begin(name, "gauge", help);
        let mut states = State::ALL.map(|state| state.name(kinds[0])).to_vec();
        states.dedup();
        for state in states {
            let is_counted =
                |link: &&LinkStatus| kinds.contains(&link.id.kind) && link.state.name(link.id.kind) == state;
            page.sample(&Labels::of(&[("status", state)]), links.iter().filter(is_counted).count());
        }
    }
    let labels = |link: &LinkStatus| match (&link.id, page.is_aggregated()) {
        (_, true) => Labels::default(),
        (id, _) => Labels::of(&[
            ("vhost", &id.vhost),
            ("type", id.kind.name()),
            ("name", &id.name),
            ("upstream", &id.upstream),
            ("id", &id.short()),
        ]),
    };
    let rows: Vec<_> =
        links.iter().filter(|link| page.wants_vhost(&link.id.vhost)).map(|link| (labels(link), link.clone())).collect();
    page.family(&[FAMILY], &rows, COLUMNS);
}
