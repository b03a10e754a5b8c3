//! A load generator for any AMQP 0-9-1 broker.
//!
//! A `lane` has publishers, and an `audience` of consumers for each queue that they reach, with a connection each. A
//! `worker` thread drives its lanes on non-blocking sockets and hands over a `tally` once a second. The calling thread
//! only adds these up, so a slow terminal never holds up the load. Nothing is kept per message beyond the confirm
//! window: a `body` carries what its consumer needs to time and check it.

mod alarm;
mod assembly;
mod audience;
mod body;
pub(crate) mod client;
mod confirm_window;
mod consumer;
mod exchange;
mod lane;
mod options;
mod order;
mod publisher;
mod queues;
mod report;
mod run;
mod schedule;
mod tally;
mod watchdog;
mod worker;
mod workload;

pub(crate) use client::{Uri, UriText};
pub use options::Options;
pub(crate) use queues::with_queue;
pub(crate) use run::run;
pub(crate) use workload::QueueType;
