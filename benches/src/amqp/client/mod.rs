//! Just enough of an AMQP 0-9-1 client, on one channel per connection. It knows nothing of workloads.

mod connection;
mod frame;
mod reply;
pub mod request;
mod transport;
mod uri;

pub use connection::{Broker, Connection};
pub use frame::{Frame, write_body_frame};
pub use reply::{Closed, Reply};
pub use uri::{Uri, UriText};
