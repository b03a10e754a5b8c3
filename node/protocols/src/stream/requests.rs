//! The requests of an open connection, and the answers that queues and the metadata give to them.

use bytes::BufMut;
use leveret_broker::Code;
use leveret_broker::access::Permission;
use leveret_broker::metadata::{Outcome, QueueDefinition, QueueId};
use leveret_broker::queue::{Answer, ChannelId, MAX_MARK_NAME_BYTES, Notice, Request, WhichMarks};

use super::command::{Ask, Call, key};
use super::consuming::Heard;
use super::reply::{Status, put_list, put_text};
use super::topology::Survey;
use super::{Connection, Line};
use crate::Context;
use crate::dialect::Dialect;
use crate::trunk::Trunk;

/// The request that is being carried out.
pub enum InHand {
    Asking(Call, ChannelId),
    Subscribing(Call, u8),
    Surveying(Box<Survey>),
    Renewing(Call),
}

/// The permission is checked first, so that a user without it cannot tell which streams there are.
pub fn permitted<'a>(
    permission: Permission,
    stream: &str,
    trunk: &Trunk,
    cx: &Context<'a>,
) -> Result<&'a QueueDefinition, Status> {
    let vhost = trunk.vhost(cx)?;
    trunk.principal.check_queue(vhost, permission, stream)?;
    Ok(vhost.stream(stream).ok_or(Status::NoSuchStream)?)
}

pub fn check_name(name: &str) -> Result<(), Status> {
    if name.len() > MAX_MARK_NAME_BYTES {
        let reason = format!("the name of a producer or consumer may have {MAX_MARK_NAME_BYTES} bytes at most");
        return Err(Code::PreconditionFailed.because(reason).into());
    }
    Ok(())
}

impl Connection {
    pub(super) fn carry_out(
        &mut self,
        call: Call,
        ask: Ask<'_>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Status> {
        let (stream, request) = match ask {
            Ask::QuerySequence { name, stream } => (stream, Request::FindMarks(WhichMarks::Sequence(name.into()))),
            Ask::QueryOffset { name, stream } => (stream, Request::FindMarks(WhichMarks::Offset(name.into()))),
            Ask::Stats { stream } => (stream, Request::Outline),
            other => return self.carry_out_here(call, other, trunk, cx),
        };
        self.ask(call, permitted(Permission::Read, stream, trunk, cx)?.id, request, trunk);
        Ok(())
    }

    fn carry_out_here(&mut self, call: Call, ask: Ask<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Status> {
        match ask {
            Ask::SaslAuthenticate { mechanism, response } => self.log_in_again(call, mechanism, response, trunk, cx),
            Ask::Close => {
                self.let_go(trunk);
                call.answer(Status::Ok, trunk);
                trunk.end_as_asked(cx);
            }
            Ask::CommandVersions(versions) => {
                self.subscriptions.tells_last_batch =
                    versions.iter().any(|[it, _, most]| *it == key::DELIVER && *most > 1);
                // Some clients find a command by its position, so none is left out.
                call.succeed(trunk, |out| {
                    put_list(out, 1..=key::DELETE_SUPER_STREAM, |out, it| {
                        let most = if matches!(it, key::PUBLISH | key::DELIVER) { 2 } else { 1 };
                        [it, 1, most].into_iter().for_each(|field| out.put_u16(field));
                    });
                });
            }
            Ask::DeclarePublisher { publisher, name, stream } => {
                if let Some(alarm) = cx.alarm {
                    return Err(Code::PreconditionFailed.because(format!("publishers are blocked: {alarm}")).into());
                }
                let stream = permitted(Permission::Write, stream, trunk, cx)?;
                self.publishers.declare(publisher, name, stream, &mut self.channels, trunk)?;
                call.answer(Status::Ok, trunk);
            }
            Ask::DeletePublisher { publisher } => {
                self.publishers.remove(publisher, trunk).ok_or(Status::NoSuchPublisher)?;
                call.answer(Status::Ok, trunk);
            }
            Ask::Subscribe(subscribe) => {
                self.subscriptions.add(&subscribe, &mut self.channels, trunk, cx)?;
                self.in_hand = Some(InHand::Subscribing(call, subscribe.subscription));
            }
            Ask::Unsubscribe { subscription } => {
                self.subscriptions.remove(subscription, trunk).ok_or(Status::NoSuchSubscription)?;
                call.answer(Status::Ok, trunk);
            }
            other => self.see_to_topology(call, other, trunk, cx)?,
        }
        Ok(())
    }

    pub(super) fn ask(&mut self, call: Call, stream: QueueId, request: Request, trunk: &mut Trunk) {
        let channel = self.channels.open(Line::Request, 0, trunk);
        trunk.tell(stream, channel, request);
        self.in_hand = Some(InHand::Asking(call, channel));
    }

    pub(super) fn answered(&mut self, to: ChannelId, answer: Answer, trunk: &mut Trunk, cx: &Context<'_>) {
        match &mut self.in_hand {
            Some(InHand::Asking(call, channel)) if *channel == to => pass_on(*call, answer, trunk),
            Some(InHand::Surveying(survey)) => {
                survey.note(to, answer);
                if !survey.answer_if_complete(trunk, cx) {
                    return;
                }
            }
            _ => return,
        }
        self.in_hand = None;
    }

    /// Returns its stream, if the subscription has lost that.
    pub(super) fn notify_subscription(
        &mut self,
        id: u8,
        to: ChannelId,
        notice: Notice,
        trunk: &mut Trunk,
    ) -> Option<QueueId> {
        let heard = self.subscriptions.notify(id, to, notice, trunk)?;
        let Some(InHand::Subscribing(call, _)) =
            self.in_hand.take_if(|it| matches!(it, InHand::Subscribing(_, own) if *own == id))
        else {
            return if let Heard::Ended(stream, _) = heard { Some(stream) } else { None };
        };
        match heard {
            Heard::Accepted => {
                self.subscriptions.announce(id, trunk);
                call.answer(Status::Ok, trunk);
            }
            Heard::Ended(_, status) => {
                self.subscriptions.remove(id, trunk);
                call.answer(status, trunk);
            }
        }
        None
    }

    /// The protocol has no answer to this, so a refusal is only logged.
    pub(super) fn store_offset(&mut self, name: &str, stream: &str, offset: u64, trunk: &mut Trunk, cx: &Context<'_>) {
        if let Ok(stream) = check_name(name).and_then(|()| permitted(Permission::Read, stream, trunk, cx)) {
            let channel = self.channels.open(Line::Offset, 0, trunk);
            trunk.tell(stream.id, channel, Request::StoreOffset(name.into(), offset));
            self.unstored_offsets += 1;
        }
    }

    pub(super) fn offset_stored(&mut self, answer: Answer) {
        self.unstored_offsets = self.unstored_offsets.saturating_sub(1);
        if let Answer::Refused(refusal) = answer {
            tracing::warn!("an offset may not have been stored: {:?}", refusal.reason);
        }
    }
}

/// A stream that has no leader may have one soon, and its clients try again.
pub fn status_of_failure(answer: Answer) -> Status {
    match answer {
        Answer::Refused(refusal) if refusal.code == Code::InternalError => Status::StreamNotAvailable,
        Answer::Refused(refusal) => refusal.into(),
        _ => Status::NoSuchStream,
    }
}

fn pass_on(call: Call, answer: Answer, trunk: &mut Trunk) {
    match answer {
        Answer::Marks(found) => match found.sequences.values().chain(found.offsets.values()).next() {
            Some(value) => call.succeed(trunk, |out| out.put_u64(*value)),
            None => call.answer(if call.key == key::QUERY_OFFSET { Status::NoOffset } else { Status::Ok }, trunk),
        },
        Answer::Outline { first, last_batch, .. } => {
            let (last_chunk, last) = (first.map(|_| last_batch.start), first.and(last_batch.end.checked_sub(1)));
            let stats = [
                ("first_chunk_id", first),
                ("last_chunk_id", last_chunk),
                ("committed_chunk_id", last_chunk),
                ("committed_offset", last),
            ];
            call.succeed(trunk, |out| {
                put_list(out, stats, |out, (name, offset)| {
                    put_text(out, name);
                    out.put_i64(offset.map_or(-1, u64::cast_signed));
                });
            });
        }
        Answer::Changed(Outcome::QueueExists) => call.answer(Status::StreamExists, trunk),
        Answer::Refused(_) | Answer::Gone => call.answer(status_of_failure(answer), trunk),
        _ => call.answer(Status::Ok, trunk),
    }
}
