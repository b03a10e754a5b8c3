//! The trail that federation leaves on messages and bindings, which keeps both from going round in circles.

use super::{Table, Value};

/// A header and a binding's argument. Each is an array of tables, the latest hop first.
pub const RECEIVED_FROM: &str = "x-received-from";
pub const BOUND_FROM: &str = "x-bound-from";

/// The encoded elements of a trail; none if it is not an array.
pub fn hops_in<'a>(fields: Table<'a>, trail: &str) -> &'a [u8] {
    if let Some(Value::Array(hops)) = fields.get(trail) { hops } else { &[] }
}

/// A vhost of some cluster.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: &'a [u8],
    pub vhost: &'a [u8],
}

impl Site<'_> {
    pub fn is_among(self, hops: &[u8]) -> bool {
        let is_here = |hop: Table<'_>| {
            hop.get("cluster-name") == Some(Value::Text(self.cluster))
                && hop.get("vhost") == Some(Value::Text(self.vhost))
        };
        Value::elements(hops).any(|hop| matches!(hop, Value::Table(hop) if is_here(hop)))
    }

    /// Whether a message with these headers may make one more hop, to this site.
    pub fn admits(self, headers: Table<'_>, max_hops: i64) -> bool {
        let hops = hops_in(headers, RECEIVED_FROM);
        hops.is_empty() || (Value::elements(hops).count() as i64) < max_hops && !self.is_among(hops)
    }
}
