//! Keeping what only this site has, before following the primary erases it. The files are backups.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use leveret_broker::metadata::{Change, Metadata, Mirror, Provision};
use leveret_broker::queue::Request;
use leveret_engine::seam::{self, Access, AlignedBytes, File};

use crate::archive::{Record, Writer};
use crate::caller::Caller;
use crate::feed::{Feed, FeedError};
use crate::node::{Home, View};
use crate::shard::Shard;

pub const FOLDER: &str = "diverged";
const DISK_BLOCK_BYTES: usize = 4096;

struct Keepsake {
    folder: PathBuf,
    name: String,
    file: Rc<dyn File>,
    writer: Writer,
    written: u64,
    /// Less than a disk block.
    rest: Vec<u8>,
}

impl Keepsake {
    async fn begin(shard: &Shard, subject: &str, definitions: Vec<Provision>) -> io::Result<Self> {
        let (settings, time_ms) = (&shard.node.settings, seam::wall_clock_ms());
        let folder = settings.data_directory.join(FOLDER);
        seam::disk().create_folder(&folder).await?;
        seam::disk().sync_folder(&settings.data_directory).await?;
        // An attempt that fails is written over by the next.
        let unfinished = folder.join(format!("{subject}.partial"));
        let _ = seam::disk().remove(&unfinished).await;
        let file = seam::disk().open(&unfinished, Access::Write).await?;
        let mut keepsake =
            Self { folder, name: subject.to_owned(), file, writer: Writer::default(), written: 0, rest: Vec::new() };
        keepsake.write(&Record::Start { cluster: settings.cluster.node_name.clone(), time_ms }).await?;
        keepsake.write(&Record::Definitions(definitions)).await.map(|()| keepsake)
    }

    async fn write(&mut self, record: &Record) -> io::Result<()> {
        self.rest.extend(self.writer.encode(record));
        let whole = self.rest.len() / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
        let length = if matches!(record, Record::End) { self.rest.len() } else { whole };
        if length > 0 {
            self.file.write_at(self.written, AlignedBytes::padded(&self.rest[..length])).await?;
            self.rest.drain(..length);
            self.written += length as u64;
        }
        Ok(())
    }

    async fn finish(mut self) -> io::Result<PathBuf> {
        self.write(&Record::End).await?;
        self.file.sync().await?;
        let path = self.folder.join(format!("{}-{}.backup", seam::wall_clock_ms(), self.name));
        seam::disk().rename(&self.folder.join(format!("{}.partial", self.name)), &path).await?;
        seam::disk().sync_folder(&self.folder).await.map(|()| path)
    }
}

fn failed(cause: impl ToString) -> String {
    format!("what only this site holds cannot be set aside: {}", cause.to_string())
}

/// The site's own definitions, and the queues that will not be there `afterwards`.
pub async fn what_goes(shard: &Rc<Shard>, view: &View, afterwards: &Metadata) -> Result<(), String> {
    for (id, home) in view.homes.iter().filter(|(_, home)| home.definition.outlives_restart()) {
        if afterwards.vhost(&home.vhost).is_none_or(|vhost| vhost.queue_with_id(*id).is_none()) {
            queue(shard, home, 0).await?;
        }
    }
    let definitions = Mirror::default().follow(&view.metadata, None, &[]).map_err(|it| failed(it.reason))?;
    let path =
        Keepsake::begin(shard, "definitions", definitions).await.map_err(failed)?.finish().await.map_err(failed)?;
    tracing::warn!("this site's definitions differ from the primary's, and are set aside in {}", path.display());
    Ok(())
}

/// What it takes to declare the queue in an empty cluster.
fn declaration(view: &View, Home { vhost, definition, .. }: &Home) -> Vec<Provision> {
    let exchange = |name| Some((*view.metadata.vhost(vhost)?.exchange(name).ok()?.definition).clone());
    let change = match definition.holds_for.as_deref().and_then(exchange) {
        Some(exchange) => Change::DeclareExchange(exchange),
        None => Change::DeclareQueue(definition.unplaced()),
    };
    let put = Provision::PutVhost { name: vhost.clone(), profile: Default::default(), default_queue_kind: None };
    vec![put, Provision::Change { vhost: vhost.clone(), change }]
}

/// Its messages from number `first` on, if it has any.
pub async fn queue(shard: &Rc<Shard>, home: &Home, first: u64) -> Result<(), String> {
    let (caller, id, mut feed) = (Caller::new(shard), home.definition.id, Feed::from_number(first));
    let ask = async |request| caller.ask(id, request).await;
    let mut next = async || {
        feed.next_for_file(&ask).await.map_err(|error| match error {
            FeedError::Refused(refusal) => failed(refusal.reason),
            FeedError::Diverged(_) => failed("the queue has changed meanwhile"),
        })
    };
    let outcome = async {
        let (mut shipment, mut count) = (next().await?, 0);
        if shipment.messages.is_empty() {
            return Ok(());
        }
        let (vhost, name) = (home.vhost.clone(), home.definition.name.clone());
        let subject = format!("queue-{}", id.0);
        let mut keepsake = Keepsake::begin(shard, &subject, declaration(&shard.view(), home)).await.map_err(failed)?;
        keepsake.write(&Record::Queue { vhost: vhost.clone(), name: name.clone() }).await.map_err(failed)?;
        loop {
            let is_complete = shipment.age_ms.is_some();
            count += shipment.count();
            keepsake.write(&Record::Shipment(shipment)).await.map_err(failed)?;
            if is_complete {
                break;
            }
            shipment = next().await?;
        }
        let path = keepsake.finish().await.map_err(failed)?;
        tracing::warn!(
            "{count} messages of queue {name:?} in vhost {vhost:?} are not the primary's, and are set aside in {}",
            path.display()
        );
        Ok(())
    };
    let outcome = outcome.await;
    caller.send(id, Request::Untap);
    outcome
}
