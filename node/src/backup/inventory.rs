//! Reading backups to their ends, to find whether they are whole and what they hold.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use leveret_broker::metadata::{Metadata, Mirror};
use leveret_broker::queue::Position;
use leveret_broker::{Name, Resource};
use leveret_server::archive::{Reader, Record};
use serde_json::json;

use super::refused;
use crate::output::{Output, write_line};
use crate::terminal::{counted, moment};

/// A file that a node has set aside is filled up with zeros to a disk block.
const MAX_PADDING_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Inventory {
    /// Of the last file.
    origin: (String, u64),
    definitions: Mirror,
    messages: BTreeMap<(Name, Name), u64>,
    bytes: u64,
}

impl Inventory {
    pub fn definitions(&self) -> &Metadata {
        self.definitions.metadata()
    }

    /// Returns the length of its records.
    pub fn add(&mut self, mut file: impl Read) -> anyhow::Result<u64> {
        let mut reader = Reader::open(&mut file)?;
        let (Record::Start { cluster, time_ms }, Record::Definitions(definitions)) =
            (reader.next_record()?, reader.next_record()?)
        else {
            bail!("it does not begin with definitions");
        };
        self.definitions.apply(definitions).map_err(refused)?;
        loop {
            match reader.next_record()? {
                Record::Queue { vhost, name } => self.add_queue(&mut reader, vhost, name)?,
                Record::End => break,
                _ => bail!("the record before byte {} is out of place", reader.offset()),
            }
        }
        let (length, mut rest) = (reader.offset(), Vec::new());
        file.take(MAX_PADDING_BYTES).read_to_end(&mut rest)?;
        let is_padding = rest.is_empty() || (length + rest.len() as u64) == length.next_multiple_of(MAX_PADDING_BYTES);
        ensure!(is_padding && rest.iter().all(|byte| *byte == 0), "it is damaged: there is more after its end");
        (self.origin, self.bytes) = ((cluster, time_ms), self.bytes + length);
        Ok(length)
    }

    fn add_queue(&mut self, reader: &mut Reader<impl Read>, vhost: Name, name: Name) -> anyhow::Result<()> {
        let (subject, mut copy) = (Resource::queue(&vhost, &name).to_string(), None::<Position>);
        let is_declared = self.definitions().vhost(&vhost).is_some_and(|vhost| vhost.queue(&name).is_ok());
        ensure!(is_declared, "it has messages for {subject}, but not its definition");
        loop {
            let Record::Shipment(shipment) = reader.next_record()? else { bail!("{subject} is not complete in it") };
            let follows = copy.as_ref().map_or(shipment.is_first, |copy| copy.end == shipment.numbers.start);
            ensure!(follows && shipment.is_sound(), "its messages for {subject} are malformed");
            let copy = copy.get_or_insert_default();
            copy.advance(&shipment);
            if shipment.age_ms.is_some() {
                let earlier = self.messages.insert((vhost, name), copy.live.len());
                ensure!(earlier.is_none(), "an earlier file has {subject} too; restore them one by one");
                return Ok(());
            }
        }
    }

    pub fn print(&self, output: &Output, verb: &str) -> anyhow::Result<ExitCode> {
        let (definitions, (cluster, time_ms)) = (self.definitions(), &self.origin);
        let (users, vhosts) = (definitions.users().count(), definitions.vhosts().count());
        let total: u64 = self.messages.values().sum();
        let queue = |((vhost, name), messages): (&(Name, Name), &u64)| json!({ "vhost": vhost, "name": name, "messages": messages });
        let document = json!({
            "cluster": cluster, "time": time_ms, "bytes": self.bytes, "users": users, "vhosts": vhosts, "messages": total,
            "queues": self.messages.iter().map(queue).collect::<Vec<_>>(),
        });
        output.print(&document, |out| {
            let (messages, queues) = (counted(total, "message"), counted(self.messages.len(), "queue"));
            let contents =
                format!("{messages} in {queues}, {} and {}", counted(vhosts, "vhost"), counted(users, "user"));
            write_line(out, format!("{verb} {contents}, of {cluster} at {}; {} bytes.", moment(*time_ms), self.bytes))
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
