//! The commands that can lose something. Each gets a plan, says what is at stake, and asks.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, bail};
use leveret_engine::peer::Address;
use leveret_server::operations::{Forcing, Operation, Outcome, QueueName, Removal};

use super::status::write_queues;
use crate::consent::{Consent, plan_and_do};
use crate::control::{Client, UNEXPECTED};
use crate::output::{Output, write_line};

const SET_ASIDE: &str = "a `set-aside-*` folder in its data directory";

pub enum Parting {
    Join(Address),
    Leave,
    Forget(String),
}

impl Parting {
    pub fn run(&self, consent: &Consent, client: &Client, output: &Output) -> anyhow::Result<ExitCode> {
        let ask = |is_confirmed| {
            let outcome = match self {
                Self::Join(address) if is_confirmed => client.join(address.clone()),
                Self::Join(address) => client.operate(Operation::CheckJoin { address: address.clone() }),
                Self::Leave => client.operate(Operation::Leave { is_confirmed }),
                Self::Forget(node) => client.operate(Operation::Forget { node: node.clone(), is_confirmed }),
            };
            let Outcome::Removal(removal) = outcome? else { bail!(UNEXPECTED) };
            if is_confirmed && !matches!(self, Self::Forget(_)) {
                client.await_restart().context("the change is recorded, but not finished")?;
            }
            Ok(Removal { is_done: is_confirmed, ..removal })
        };
        plan_and_do(consent, output, ask, |out, removal| self.write(out, removal))
    }

    fn write(&self, out: &mut dyn Write, removal: &Removal) -> io::Result<()> {
        let node = &removal.node;
        let summary = match (self, removal.is_done) {
            (Self::Join(address), false) => format!(
                "Node {node} will restart, and join the cluster of the node at {address}. All its queues, messages, \
                 users and topology will go out of service, into {SET_ASIDE}."
            ),
            (Self::Join(_), true) => format!("Node {node} has joined. Its old data is in {SET_ASIDE}."),
            (Self::Leave, false) => format!(
                "Node {node} will move its quorum queues and streams to the other nodes, and restart empty and alone. \
                 Its data will go into {SET_ASIDE}."
            ),
            (Self::Leave, true) => format!("Node {node} has left, and runs alone. Its old data is in {SET_ASIDE}."),
            (Self::Forget(_), _) => return write_forgetting(out, removal),
        };
        write_line(out, summary)?;
        let fate = if removal.is_done { "were" } else { "will be" };
        write_queues(out, format!("These queues {fate} set aside, with their messages:"), &removal.lost_queues)
    }
}

fn write_forgetting(out: &mut dyn Write, removal: &Removal) -> io::Result<()> {
    let Removal { node, is_done, lost_queues, stranded_queues } = removal;
    let (is, are) = if *is_done { ("is", "are") } else { ("will be", "will be") };
    write_line(out, format!("Node {node} {is} forgotten, and cannot come back with its data."))?;
    write_queues(out, format!("These queues {are} lost with it, and so {are} their messages:"), lost_queues)?;
    let stranded = format!("These queues {are} left without a majority, until `leveret cluster force --queue`:");
    write_queues(out, stranded, stranded_queues)
}

pub fn force(
    queue: Option<QueueName>,
    consent: &Consent,
    client: &Client,
    output: &Output,
) -> anyhow::Result<ExitCode> {
    let ask = |is_confirmed| match client.operate(Operation::Force { queue: queue.clone(), is_confirmed })? {
        Outcome::Forcing(forcing) => Ok(forcing),
        _ => bail!(UNEXPECTED),
    };
    plan_and_do(consent, output, ask, write_forcing)
}

fn write_forcing(out: &mut dyn Write, forcing: &Forcing) -> io::Result<()> {
    let Forcing { queue, is_done, survivor, last_index, kept_messages, damaged_messages, forgotten } = forcing;
    let (carries, are) = if *is_done { ("carries", "are") } else { ("will carry", "will be") };
    let end = last_index.map_or_else(|| "is empty".to_owned(), |index| format!("ends at entry {index}"));
    let (subject, at_stake) = match queue {
        Some(QueueName { vhost, name }) => (format!("Queue '{name}' in vhost '{vhost}'"), "messages and acks"),
        None => ("The metadata".to_owned(), "changes to users, queues, exchanges and bindings"),
    };
    write_line(out, format!("{subject} {carries} on from the replica on {survivor}, whose log {end}."))?;
    write_line(out, format!("Any {at_stake} that were committed after that {are} lost."))?;
    if queue.is_some() {
        writeln!(out, "Messages kept: {kept_messages}. Messages lost to damage: {damaged_messages}.")?;
    }
    forgotten.iter().try_for_each(|removal| write_forgetting(out, removal))
}
