//! What is particular to a shovel: its declarations, its bookmark, and deleting itself.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::message::{Table, Value};
use leveret_broker::metadata::{Annotation, Bookmark, Provision, QueueKind};
use leveret_engine::seam;
use leveret_links::{DeleteAfter, Endpoint, Kind, Preparation, SHOVEL, Shovel, State};
use leveret_protocols::amqp091::client::{Broken, Reply};
use leveret_protocols::amqp091::method::Method;

use super::STOP_PATIENCE;
use super::end::{End, declare_queue};
use super::link::{Ending, Link, Side};
use super::source::Subscription;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(1);
const OFFSET: &str = "x-stream-offset";
const TIMEOUT: &str = "x-consumer-timeout";
/// A message that the destination cannot take is held for as long as the source allows. This is 24 days.
const LONGEST_HOLD_MS: i64 = i32::MAX as i64;

/// Returns the name of the queue that it declared last.
pub async fn prepare(end: &mut End, endpoint: &Endpoint) -> Result<Vec<u8>, Broken> {
    let mut last = Vec::new();
    let mut remember = |reply| {
        if let Reply::Queue { name, .. } = reply {
            last = name;
        }
        last.clone()
    };
    for preparation in &endpoint.preparations {
        match preparation {
            Preparation::Queue { name, arguments: None } => _ = end.call(declare_queue(name, None)).await?,
            Preparation::Queue { name, arguments: Some(arguments) } => {
                end.ensure(declare_queue(name, None), declare_queue(name, Some(Table::stored(arguments)))).await?;
            }
            Preparation::Tap { exchange, key } => {
                let (ticket, no_wait, arguments) = (0, false, Table::default());
                let (passive, durable, exclusive, auto_delete) = (false, false, true, false);
                let declaration = Method::QueueDeclare {
                    ticket,
                    queue: b"",
                    passive,
                    durable,
                    exclusive,
                    auto_delete,
                    no_wait,
                    arguments,
                };
                let (queue, exchange, key) =
                    (&remember(end.call(declaration).await?), exchange.as_bytes(), key.as_bytes());
                end.call(Method::QueueBind { ticket, queue, exchange, key, no_wait, arguments }).await?;
            }
            Preparation::Declaration(method) => {
                _ = remember(end.call(Method::decode(method).map_err(|it| it.reason)?).await?)
            }
        }
    }
    Ok(last)
}

fn bookmark_of(link: &Link<'_>, shovel: &Shovel, stream: Option<u64>) -> Bookmark {
    let note = link.shard.view().metadata.link_note(&link.slot.id.key());
    let source = shovel.source_digest(note.life, stream);
    let bookmark = link.slot.bookmark.get().into_iter().chain(note.bookmark).find(|it| it.source == source);
    bookmark.unwrap_or(Bookmark { source, ..Bookmark::default() })
}

/// For a source of AMQP 1.0, which has nothing else in its bookmark.
pub fn resume_count(link: &Link<'_>, shovel: &Shovel) {
    let (bookmark, mut relay) = (bookmark_of(link, shovel, None), link.relay.borrow_mut());
    if let DeleteAfter::Messages(count) = shovel.delete_after {
        let remaining = relay.remaining().or(bookmark.remaining).unwrap_or(count);
        relay.limit_to(remaining);
    }
    link.slot.bookmark.set(Some(bookmark));
}

pub async fn subscription(link: &Link<'_>, end: &mut End, shovel: &Shovel) -> Result<Subscription, Broken> {
    let declared = prepare(end, &shovel.source).await?;
    let queue = if shovel.queue.is_empty() { declared } else { shovel.queue.clone().into_bytes() };
    let stream = local_stream(link, end, &queue);
    let mut bookmark = bookmark_of(link, shovel, stream);
    let known = link.relay.borrow().remaining().or(bookmark.remaining);
    let remaining = match (known, shovel.delete_after) {
        (_, DeleteAfter::Never) => None,
        (Some(count), _) | (None, DeleteAfter::Messages(count)) => Some(count),
        (None, DeleteAfter::QueueLength) => {
            match end.call(declare_queue(&String::from_utf8_lossy(&queue), None)).await? {
                Reply::Queue { messages, .. } => Some(messages.into()),
                _ => return Err("it has not said how long the queue is".into()),
            }
        }
    };
    let mut relay = link.relay.borrow_mut();
    remaining.into_iter().for_each(|count| relay.limit_to(count));
    let given = Table::stored(&shovel.consumer_arguments);
    let mut arguments = given.without(&[]);
    link.reads_stream.set(stream.is_some() || shovel.reads_stream());
    if link.reads_stream.get() {
        relay.read_stream(link.slot.bookmark.get().is_some_and(|earlier| earlier.source != bookmark.source));
        let offset = relay.stream_offsets().map(|(end, _)| end).or(bookmark.next_offset);
        if let Some(place) = offset.map(|it| Value::Integer(it as i64)).or(bookmark.since.map(Value::Timestamp)) {
            arguments = given.without(&[OFFSET]).with(OFFSET, place);
        } else if given.get(OFFSET).is_none_or(|it| it == Value::Text(b"next")) {
            bookmark.since = Some(seam::wall_clock_ms() / 1000);
        }
    }
    link.slot.bookmark.set(Some(bookmark));
    if given.get(TIMEOUT).is_none() {
        arguments = arguments.with(TIMEOUT, Value::Integer(LONGEST_HOLD_MS));
    }
    let arguments = Bytes::copy_from_slice(arguments.table().as_bytes());
    Ok(Subscription { queue, tag: format!("shovel-{}", link.slot.id.short()), arguments, binder: None })
}

/// Its id, if the source is a stream in this cluster.
fn local_stream(link: &Link<'_>, end: &End, queue: &[u8]) -> Option<u64> {
    let view = Some(link.shard.view()).filter(|_| end.is_local())?;
    let queue = view.metadata.vhost(&end.vhost)?.queue(str::from_utf8(queue).ok()?).ok()?;
    (queue.kind == QueueKind::Stream).then_some(queue.id.0)
}

async fn save_bookmark(link: &Link<'_>) {
    let (offsets, remaining) = (link.relay.borrow().stream_offsets(), link.relay.borrow().remaining());
    let Some(earlier) = link.slot.bookmark.get().filter(|_| link.reads_stream.get() || remaining.is_some()) else {
        return;
    };
    let next_offset = offsets.map(|(_, unconfirmed)| unconfirmed).or(earlier.next_offset);
    let (bookmark, saved) = (
        Bookmark { next_offset, remaining, ..earlier },
        link.shard.view().metadata.link_note(&link.slot.id.key()).bookmark,
    );
    link.slot.bookmark.set(Some(bookmark));
    if saved != Some(bookmark) {
        // An older bookmark only makes it repeat more.
        seam::timeout_at(
            seam::now() + STOP_PATIENCE,
            link.slot.annotate(link.shard, Annotation::Bookmark(bookmark), None),
        )
        .await;
    }
}

pub async fn keep_bookmark(link: &Link<'_>, shovel: &Shovel) {
    let needs_one =
        || link.is_up(Side::Source) && (link.reads_stream.get() || shovel.delete_after != DeleteAfter::Never);
    link.unless_stopping(link.slot.changed.until(|| needs_one().then_some(()))).await;
    while !link.is_stopping() {
        save_bookmark(link).await;
        link.unless_stopping(seam::sleep(BOOKMARK_INTERVAL)).await;
    }
}

pub async fn conclude(link: &Link<'_>) {
    let (slot, id) = (link.slot, &link.slot.id);
    if link.ending.get() == Some(Ending::Finished) {
        slot.condition.borrow_mut().enter(link.shard, State::Down, Some("it has moved all that it was to"));
        let deletion = (id.kind == Kind::Dynamic).then(|| Provision::Parameter {
            vhost: id.vhost.clone(),
            component: SHOVEL.into(),
            name: id.name.clone(),
            value: None,
        });
        while !link.is_interrupted() {
            if slot.annotate(link.shard, Annotation::Forgotten, deletion.clone()).await.is_ok() {
                return slot.bookmark.set(None);
            }
            seam::sleep(BOOKMARK_INTERVAL).await;
        }
    }
    save_bookmark(link).await;
}
