//! What a client does over and over.

use anyhow::{Context, Result, ensure};

use super::options::{Options, Subject};
use crate::amqp::client::{Connection, Reply, Uri, request, write_body_frame};

const BODY: &[u8] = b"churn";

pub struct Client<'a> {
    uri: &'a Uri,
    options: &'a Options,
    /// The one that it makes its queues on.
    connection: Option<Connection>,
}

impl<'a> Client<'a> {
    pub fn open(uri: &'a Uri, options: &'a Options) -> Result<Self> {
        let mut connection = None;
        if options.subject == Subject::Queues {
            let opened = connection.insert(Connection::open(uri, options.stall_timeout)?);
            opened.call(request::confirm_select, Reply::SelectOk)?;
        }
        Ok(Self { uri, options, connection })
    }

    pub fn cycle(&mut self, run: u32, number: u64) -> Result<()> {
        let Some(connection) = &mut self.connection else {
            return Connection::open(self.uri, self.options.stall_timeout)?.close_and_free_port();
        };
        let name = format!("leveret-bench-{run:08x}-{number}");
        use_queue(connection, &name, self.options.queue_type.name()).with_context(|| format!("queue `{name}`"))
    }

    pub fn close(self) -> Result<()> {
        self.connection.map_or(Ok(()), Connection::close)
    }
}

fn use_queue(connection: &mut Connection, name: &str, queue_type: &str) -> Result<()> {
    request::queue_declare_durable(connection.output(), name, queue_type);
    connection.wait_for(|reply| matches!(reply, Reply::DeclareOk { .. }).then_some(()))?;
    request::basic_publish(connection.output(), "", name, BODY.len() as u64, true);
    write_body_frame(connection.output(), |out| out.extend(BODY));
    let is_taken = connection.wait_for(|reply| match reply {
        Reply::Ack { .. } => Some(true),
        Reply::Nack { .. } | Reply::Return { .. } => Some(false),
        _ => None,
    })?;
    connection.call(|out| request::queue_delete(out, name), Reply::DeleteOk)?;
    ensure!(is_taken, "the broker refused or returned its message");
    Ok(())
}
