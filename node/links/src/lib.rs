//! Shovels and federation links: their definitions, which of them the metadata calls for, and what each does with a
//! message between its two ends.
//!
//! Internal to Leveret: any release may change it. No I/O and no clock. No error quotes a URI, which may hold a password.

pub mod advanced_config;
mod fields;
mod link;
mod overlay;
pub mod pausing;
mod plan;
pub mod propagation;
mod relay;
mod shovel;
mod stamp;
mod status;
mod upstream;
mod uri;

pub use link::{AckMode, Job, Kind, LinkId, Pace};
pub use plan::{Plan, Planner};
pub use relay::{Delivery, Relay, Terms};
pub use shovel::{DeleteAfter, Endpoint, Preparation, Shovel};
pub use stamp::{Leg, Stamp};
pub use status::{LinkStatus, State};
pub use upstream::Upstream;
pub use uri::{Tls, Uri};

/// The components of the runtime parameters that define links.
pub const SHOVEL: &str = "shovel";
pub const UPSTREAM: &str = "federation-upstream";
pub const UPSTREAM_SET: &str = "federation-upstream-set";
