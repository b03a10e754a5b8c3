//! Declares the run's queues and exchange, and deletes those that it created.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::client::{Broker, Closed, Connection, Reply, Uri, request};
use super::exchange;
use super::workload::Workload;

pub struct Queue {
    pub number: u16,
    pub name: String,
    pub created: bool,
    pub backlog_messages: u64,
}

impl fmt::Display for Queue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "queue `{}`", self.name)
    }
}

/// What a run has declared so far, so that it can be deleted even if the run fails part of the way.
#[derive(Default)]
pub struct Declared {
    pub queues: Vec<Queue>,
    created_exchange: bool,
}

impl Declared {
    pub fn created_any(&self) -> bool {
        self.created_exchange || self.queues.iter().any(|queue| queue.created)
    }
}

pub fn declare(uri: &Uri, workload: &Workload, declared: &mut Declared, stopped: impl Fn() -> bool) -> Result<Broker> {
    let mut connection = Connection::open(uri, workload.stall_timeout)?;
    if let Some(kind) = workload.exchange {
        let name = &workload.queue_prefix;
        declared.created_exchange =
            exchange::declare(&mut connection, name, kind).with_context(|| format!("declaring exchange `{name}`"))?;
    }
    for number in 0..workload.queues {
        ensure!(!stopped(), "interrupted");
        let name = format!("{}-{number}", workload.queue_prefix);
        let queue = declare_one(&mut connection, workload, number, &name);
        declared.queues.push(queue.with_context(|| format!("declaring queue `{name}`"))?);
    }
    let broker = connection.broker(uri);
    connection.close()?;
    Ok(broker)
}

/// Awaits the answer to a passive declare, and opens the channel again if that closed it.
pub fn exists(connection: &mut Connection, is_answer: impl Fn(Reply) -> bool) -> Result<bool> {
    match connection.wait_for(|reply| is_answer(reply).then_some(true)) {
        Err(error) if error.downcast_ref().is_some_and(Closed::is_not_found) => {
            request::channel_close_ok(connection.output());
            connection.call(request::channel_open, Reply::ChannelOpenOk).map(|()| false)
        }
        outcome => outcome,
    }
}

fn declare_one(connection: &mut Connection, workload: &Workload, number: u16, name: &str) -> Result<Queue> {
    // A declare does not say whether it created the queue, so ask first.
    request::queue_declare_passive(connection.output(), name);
    let created = !exists(connection, |reply| matches!(reply, Reply::DeclareOk { .. }))?;
    ensure!(workload.publishes() || !created, "there is no such queue to drain");
    // Also for a queue that exists: the broker refuses if it is not of the type that the report will name.
    request::queue_declare_durable(connection.output(), name, workload.queue_type.name());
    Ok(Queue { number, name: name.to_owned(), created, backlog_messages: declared_messages(connection)? })
}

fn declared_messages(connection: &mut Connection) -> Result<u64> {
    connection.wait_for(|reply| match reply {
        Reply::DeclareOk { messages } => Some(messages.into()),
        _ => None,
    })
}

/// Uses a new connection, as the run's own may be blocked or closed.
pub fn delete_created(uri: &Uri, workload: &Workload, declared: &Declared) -> Result<()> {
    if !declared.created_any() {
        return Ok(());
    }
    let mut connection = Connection::open(uri, workload.stall_timeout)?;
    if declared.created_exchange {
        connection.call(|out| request::exchange_delete(out, &workload.queue_prefix), Reply::ExchangeDeleteOk)?;
    }
    for queue in declared.queues.iter().filter(|queue| queue.created) {
        connection.call(|out| request::queue_delete(out, &queue.name), Reply::DeleteOk)?;
    }
    connection.close()
}

/// For the other generators: makes a queue for as long as `work` takes, and tells that which broker has it.
pub fn with_queue<T>(
    uri: &Uri,
    name: &str,
    kind: &str,
    timeout: Duration,
    work: impl FnOnce(Broker) -> Result<T>,
) -> Result<T> {
    let mut connection = Connection::open(uri, timeout)?;
    request::queue_declare_durable(connection.output(), name, kind);
    declared_messages(&mut connection).with_context(|| format!("declaring queue `{name}`"))?;
    let outcome = work(connection.broker(uri));
    let deleted =
        connection.call(|out| request::queue_delete(out, name), Reply::DeleteOk).and_then(|()| connection.close());
    outcome.and_then(|outcome| deleted.map(|()| outcome))
}
