//! This site's role, and how far a standby is behind.

use std::time::{SystemTime, UNIX_EPOCH};

use leveret_broker::metadata::{Metadata, Role};
use leveret_server::Settings;
use leveret_server::inspection::Findings;
use leveret_server::standby::SiteStatus;

use super::page::{Labels, Page};

pub fn write(page: &mut Page<'_>, settings: &Settings, metadata: &Metadata, findings: &Findings) {
    if !page.is_whole() {
        return;
    }
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    let status = SiteStatus::of(metadata, std::slice::from_ref(findings), &settings.standby.vhosts, now_ms);
    page.begin("leveret_site_role", "gauge", "1 for the role that this site has");
    page.sample(&Labels::of(&[("role", &status.role)]), 1);
    page.single("leveret_standbys", "Standbys that follow this node", status.standbys.len());
    page.single("leveret_standby_set_aside_files", "Files with what only this site held", status.set_aside.len());
    if metadata.site().role != Role::Standby {
        return;
    }
    page.single(
        "leveret_standby_connected",
        "1 on the node that follows the primary",
        u8::from(status.primary.is_some()),
    );
    page.single(
        "leveret_standby_incomplete_queues",
        "Queues that are yet to be copied whole",
        status.incomplete_queues,
    );
    if let Some(seconds) = status.lag_seconds {
        page.single("leveret_standby_lag_seconds", "This site has all that the primary had this long ago", seconds);
    }
    if let Some(messages) = status.lag_messages {
        page.single(
            "leveret_standby_lag_messages",
            "Messages at the primary that this site has yet to store",
            messages,
        );
    }
}
