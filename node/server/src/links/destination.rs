//! Publishing what the relay holds, and hearing what became of it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use leveret_engine::seam::{self, Sleep};
use leveret_links::{Job, Kind, Preparation};
use leveret_protocols::amqp091::client::{Broken, Event};
use leveret_protocols::amqp091::method::Method;

use super::end::End;
use super::link::{Link, Side};
use super::shovelling;
use super::speaker::Publisher;

const MAX_UNWRITTEN_BYTES: usize = 256 << 10;
/// The wait before refused messages are published again doubles for as long as none gets through.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Returns without an error only when the link stops.
pub async fn serve(link: &Link<'_>, end: &mut End) -> Result<(), Broken> {
    let prepare = async {
        if let Job::Shovel(shovel) = link.job {
            shovelling::prepare(end, &shovel.destination).await?;
        }
        end.call(Method::ConfirmSelect { no_wait: false }).await
    };
    let Some(prepared) = link.unless_stopping(prepare).await else { return Ok(()) };
    prepared?;
    publish(link, end).await
}

pub async fn publish(link: &Link<'_>, end: &mut End<impl Publisher>) -> Result<(), Broken> {
    link.blocked_by.take();
    link.came_up(Side::Destination, end);
    // What a federated exchange cannot route is simply not wanted any more.
    let is_mandatory =
        if let Job::Shovel(shovel) = link.job { !shovel.drops_unroutable } else { link.slot.id.kind == Kind::Queue };
    let declares_queue = matches!(link.job, Job::Shovel(shovel)
        if matches!(shovel.destination.preparations[..], [Preparation::Queue { arguments: Some(_), .. }]));
    let (mut retry, mut retry_wait, mut first_at_retry) = (None::<Sleep>, FIRST_RETRY, None);
    poll_fn(|cx| {
        link.slot.changed.register(cx);
        let (mut relay, mut is_queue_gone) = (link.relay.borrow_mut(), false);
        end.read(cx, true, &mut |event| match event {
            Event::Confirmed { sequence, multiple, is_stored } => relay.confirmed(sequence, multiple, is_stored),
            Event::Returned(message) => {
                is_queue_gone = declares_queue;
                relay.returned(message);
            }
            Event::Delivered { .. } => {}
        })?;
        if is_queue_gone {
            return Poll::Ready(Err("the queue is gone, and will be declared again".into()));
        }
        let blocked_by = end.client.standing()?;
        if retry.is_none() && relay.first_set_aside().is_some() {
            retry = Some(seam::sleep(retry_wait));
        }
        if retry.take_if(|timer| Pin::new(timer).poll(cx).is_ready()).is_some() {
            let is_stuck = std::mem::replace(&mut first_at_retry, relay.first_set_aside()) == first_at_retry;
            retry_wait = if is_stuck { LONGEST_RETRY.min(2 * retry_wait) } else { FIRST_RETRY };
            relay.retry();
        }
        while end.client.output().len() < MAX_UNWRITTEN_BYTES
            && end.client.can_publish()
            && let Some(message) = relay.next_to_publish()
        {
            end.client.publish(message, is_mandatory);
        }
        let (was_full, is_moving) = (end.client.output().len() >= MAX_UNWRITTEN_BYTES, relay.is_moving());
        end.write(cx)?;
        if was_full && end.client.output().len() < MAX_UNWRITTEN_BYTES || relay.has_acks() {
            cx.waker().wake_by_ref();
        }
        drop(relay);
        link.blocked_by.replace(blocked_by);
        link.report();
        if link.is_stopping() && !link.is_up(Side::Source) && !is_moving { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}
