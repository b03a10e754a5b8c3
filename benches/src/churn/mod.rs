//! Clients that make and remove connections or queues as fast as an AMQP 0-9-1 broker lets them.
//!
//! Each client is a thread that goes through one `cycle` after another, and waits for every answer.

mod cycle;
mod options;
mod report;
mod run;

pub use options::Options;
pub(crate) use run::run;
