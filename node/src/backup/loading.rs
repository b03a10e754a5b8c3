//! The node's part of a restore. The cluster takes no clients until all is loaded, even if it is interrupted.

use std::io::Read;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use leveret_broker::access::Permissions;
use leveret_broker::metadata::{Change, Mirror, PROVISIONS_PER_ENTRY, Provision, QueueId, SiteChange};
use leveret_broker::queue::{Answer, Request, Shipment};
use leveret_server::Node;
use leveret_server::archive::{Reader, Record};
use pollster::block_on;

use super::refused;

const ATTEMPTS: usize = 3;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// `source` has the definitions of all the files together, and then the files.
pub fn load(node: &Node, files: usize, mut source: impl Read) -> anyhow::Result<()> {
    let Record::Definitions(definitions) = Reader::open(&mut source)?.next_record()? else {
        bail!("no definitions came")
    };
    let mut wanted = Mirror::default();
    wanted.apply(definitions).map_err(refused)?;
    ensure!(block_on(node.health()).map_err(refused)?.has_started, "this node is still starting");
    let copier = rand::random();
    let change = |change| block_on(node.change_site(change)).map_err(refused);
    change(SiteChange::Restore { copier }).context("nothing was changed")?;
    let load = || {
        for provisions in changes_to(node, wanted)?.chunks(PROVISIONS_PER_ENTRY).map(<[_]>::to_vec) {
            change(SiteChange::Copy { copier, provisions })?;
        }
        (0..files).try_for_each(|_| load_file(node, Reader::open(&mut source)?))?;
        let time_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
        change(SiteChange::Promote { time_ms, copier: Some((copier, 0)) })
    };
    load().context("the restore is unfinished, and the cluster takes no clients until it is run again")
}

fn changes_to(node: &Node, mut wanted: Mirror) -> anyhow::Result<Vec<Provision>> {
    let metadata = node.metadata();
    // What a site has set aside of a queue comes with no users, and somebody must be able to look at it.
    if wanted.metadata().users().next().is_none() {
        let mut own: Vec<_> = metadata.users().cloned().map(Provision::PutUser).collect();
        for (vhost, user) in
            wanted.metadata().vhosts().flat_map(|vhost| metadata.users().map(move |user| (vhost, user)))
        {
            let (vhost, user) = (vhost.name.clone(), user.name.clone());
            own.push(Provision::Permissions { vhost, user, permissions: Some(Permissions::default()) });
        }
        wanted.apply(own).map_err(refused)?;
    }
    // Those of a restore that was interrupted.
    let leftovers = metadata.queues().map(|(vhost, queue)| Provision::Change {
        vhost: vhost.clone(),
        change: Change::DeleteQueue { name: queue.name.clone(), id: queue.id },
    });
    let (mut provisions, mut own): (Vec<_>, _) = (leftovers.collect(), Mirror::of(&metadata));
    own.apply(provisions.clone()).map_err(refused)?;
    provisions.extend(own.follow(wanted.metadata(), None, &[]).map_err(refused)?);
    Ok(provisions)
}

fn load_file(node: &Node, mut reader: Reader<impl Read>) -> anyhow::Result<()> {
    let mut current = None;
    loop {
        match reader.next_record()? {
            Record::Queue { vhost, name } => {
                let id = node.metadata().vhost(&vhost).and_then(|it| Some(it.queue(&name).ok()?.id));
                current = id.map(|id| (id, format!("queue '{name}' in vhost '{vhost}' cannot be loaded")));
            }
            Record::Shipment(shipment) => {
                let (queue, failure) =
                    current.as_ref().context("there are messages for a queue that is not declared")?;
                store(node, *queue, &shipment).with_context(|| failure.clone())?;
            }
            Record::End => return Ok(()),
            _ => {}
        }
    }
}

/// After a change of leader a shipment is refused if it was stored already.
fn store(node: &Node, queue: QueueId, shipment: &Shipment) -> anyhow::Result<()> {
    let ask = |request| block_on(node.ask_queue_as(rand::random(), queue, request));
    let mut attempts = 1..;
    loop {
        if let Some(alarm) = block_on(node.alarm()).map_err(refused)? {
            bail!("the cluster is {alarm}");
        }
        let Err(refusal) = ask(Request::Copy(Box::new(shipment.clone()))) else { return Ok(()) };
        if matches!(ask(Request::Position), Ok(Answer::Position(it)) if it.end == shipment.numbers.end && !shipment.numbers.is_empty())
        {
            return Ok(());
        }
        ensure!(attempts.next() < Some(ATTEMPTS), refusal.reason);
        thread::sleep(RETRY_AFTER);
    }
}
