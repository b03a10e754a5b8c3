//! One connection: cutting its input into frames, and handing each to the part that it concerns.

use bytes::BufMut;
use leveret_broker::access::Permission;
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ChannelId, Notice};
use leveret_broker::{Code, Name, Refusal};

use super::command::{Ask, Command, LENGTH_BYTES, key};
use super::consuming::Subscriptions;
use super::opening::Opening;
use super::publishing::Publishers;
use super::reply::{Status, put_frame, put_text};
use super::requests::InHand;
use super::{Channels, Line, StreamUse};
use crate::dialect::{Dialect, Stop};
use crate::trunk::{Phase, Trunk};
use crate::{ChannelDescription, ConsumerDescription, Context, Headcount, Protocol};

/// For any frame but a publish.
const MAX_COMMAND_BYTES: usize = 1 << 20;
/// What a publish frame holds beside a message, with the longest filter value.
const PUBLISH_FRAMING_BYTES: usize = 65 << 10;
/// Past this many that are not committed, the socket is not read.
const MAX_UNSTORED_OFFSETS: usize = 1024;

#[derive(Default)]
pub struct Connection {
    pub(super) opening: Opening,
    pub(super) channels: Channels,
    pub(super) publishers: Publishers,
    pub(super) subscriptions: Subscriptions,
    pub(super) in_hand: Option<InHand>,
    pub(super) unstored_offsets: usize,
    /// As of this, its streams exist and its publishers may write.
    checked_version: Option<u64>,
    has_room_again: bool,
}

/// RabbitMQ holds no client to the size that was agreed, and some fill a frame without looking.
fn max_frame_bytes(key: u16, trunk: &Trunk) -> usize {
    match key {
        _ if !trunk.has_opened => trunk.settings.initial_frame_max as usize,
        key::PUBLISH => {
            (trunk.settings.max_message_bytes + PUBLISH_FRAMING_BYTES).max(trunk.settings.stream_frame_max as usize)
        }
        _ => MAX_COMMAND_BYTES,
    }
}

impl Connection {
    #[inline]
    fn consume_one(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Option<Stop> {
        let Some(&[a, b, c, d, high, low]) = rest.first_chunk() else { return Some(Stop::Needs(LENGTH_BYTES + 2)) };
        let (length, key) = (u32::from_be_bytes([a, b, c, d]) as usize, u16::from_be_bytes([high, low]));
        let limit = max_frame_bytes(key, trunk);
        if length > limit {
            // Where the next frame starts cannot be told, so the client's answer is not waited for.
            self.fail(&Code::FrameError.because(format!("a frame of {length} bytes exceeds {limit}")), trunk, cx);
            self.end(trunk, cx);
            return None;
        }
        let is_running = trunk.phase == Phase::Running;
        if is_running && key == key::PUBLISH && cx.alarm.is_some() {
            return Some(Stop::Blocked);
        }
        let Some(frame) = rest.get(LENGTH_BYTES..LENGTH_BYTES + length) else {
            return Some(Stop::Needs(LENGTH_BYTES + length));
        };
        if trunk.phase != Phase::Closing && trunk.must_pause() {
            return Some(Stop::Paused);
        }
        let command = Command::decode(frame);
        trunk.awaits_answer = is_running && command.as_ref().is_ok_and(|command| self.must_wait(command));
        if trunk.awaits_answer {
            return Some(Stop::Paused);
        }
        *rest = &rest[LENGTH_BYTES + length..];
        trunk.input_ahead_bytes = rest.len();
        let is_understood = match (trunk.phase, command) {
            (Phase::Closing, Ok(Command::Closed | Command::Request(_, Ask::Close))) => {
                self.end(trunk, cx);
                true
            }
            (Phase::Closing, _) | (_, Ok(Command::Heartbeat)) => true,
            (_, Err(_)) => false,
            (Phase::Running, Ok(command)) => self.handle(command, trunk, cx),
            (_, Ok(command)) => self.go_on_opening(command, trunk, cx),
        };
        if !is_understood {
            let reason = format!("a frame with key {key:#06x} is unknown, malformed or out of turn");
            self.fail(&Code::UnexpectedFrame.because(reason), trunk, cx);
        }
        None
    }

    fn must_wait(&self, command: &Command<'_>) -> bool {
        match command {
            // Whoever has closed may count on its offsets being found from any node.
            Command::Request(_, Ask::Close) => self.in_hand.is_some() || self.unstored_offsets > 0,
            Command::Request(..) => self.in_hand.is_some(),
            Command::StoreOffset { .. } => self.unstored_offsets >= MAX_UNSTORED_OFFSETS,
            _ => false,
        }
    }

    /// Returns whether an open connection takes such a command.
    #[inline]
    fn handle(&mut self, command: Command<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> bool {
        match command {
            Command::Publish { publisher, entries } => self.publishers.publish(publisher, entries, trunk),
            Command::Credit { subscription, chunks } => self.subscriptions.credit(subscription, chunks, trunk),
            Command::StoreOffset { name, stream, offset } => self.store_offset(name, stream, offset, trunk, cx),
            Command::Updated { correlation, start } => {
                self.subscriptions.updated(correlation, start, &mut self.channels, trunk);
            }
            Command::Request(_, Ask::PeerProperties(_) | Ask::SaslHandshake | Ask::Open { .. })
            | Command::Tune { .. }
            | Command::Closed => return false,
            Command::Request(call, ask) => {
                self.publishers.send(trunk);
                self.carry_out(call, ask, trunk, cx).unwrap_or_else(|status| call.answer(status, trunk));
            }
            Command::Heartbeat => {}
        }
        true
    }

    /// Ends the publishers and subscriptions of a stream, and tells the client if there were any.
    pub(super) fn forsake(&mut self, stream: QueueId, trunk: &mut Trunk) {
        let (published, consumed) = (self.publishers.forsake(stream, trunk), self.subscriptions.forsake(stream, trunk));
        if let Some(InHand::Subscribing(call, id)) = self.in_hand
            && !self.subscriptions.has(id)
        {
            call.answer(Status::NoSuchStream, trunk);
            self.in_hand = None;
        }
        if let Some(name) = published.or(consumed) {
            put_frame(trunk.output.open(), key::METADATA_UPDATE, |out| {
                out.put_u16(Status::StreamNotAvailable as u16);
                put_text(out, &name);
            });
        }
    }

    fn follow_metadata(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        if self.checked_version.replace(cx.metadata_version) == Some(cx.metadata_version) {
            return;
        }
        let vhost = cx.metadata.vhost(&trunk.vhost);
        let is_barred = |(stream, name): &(QueueId, &Name)| {
            vhost.is_none_or(|vhost| {
                vhost.queue_with_id(*stream).is_none()
                    || trunk.principal.check_queue(vhost, Permission::Write, name).is_err()
            })
        };
        let barred: Vec<QueueId> = self.publishers.streams().filter(is_barred).map(|(stream, _)| stream).collect();
        barred.into_iter().for_each(|stream| self.forsake(stream, trunk));
    }
}

impl Dialect for Connection {
    fn protocol(&self) -> Protocol {
        Protocol::Stream
    }

    fn consume(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Stop {
        self.follow_metadata(trunk, cx);
        while trunk.phase != Phase::Ended {
            if let Some(stop) = self.consume_one(rest, trunk, cx) {
                return stop;
            }
        }
        Stop::Needs(1)
    }

    fn notify(&mut self, to: ChannelId, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>) {
        // First, since a deleted stream confirms what it has not stored.
        self.follow_metadata(trunk, cx);
        let lost = match Line::of(to) {
            Some((Line::Publisher, id)) => self.publishers.notify(id, to, notice, trunk, cx),
            Some((Line::Reader | Line::Team, id)) => self.notify_subscription(id, to, notice, trunk),
            Some((line, _)) => {
                match notice {
                    Notice::Answer(answer) if line == Line::Offset => self.offset_stored(answer),
                    Notice::Answer(answer) => self.answered(to, answer, trunk, cx),
                    _ => {}
                }
                None
            }
            None => None,
        };
        lost.into_iter().for_each(|stream| self.forsake(stream, trunk));
        trunk.awaits_answer = false;
    }

    fn flush(&mut self, trunk: &mut Trunk, _: &Context<'_>) {
        self.has_room_again = false;
        self.publishers.send(trunk);
        self.subscriptions.flush(trunk);
    }

    fn needs_flush(&self) -> bool {
        self.has_room_again && self.subscriptions.owes_window()
    }

    fn room_freed(&mut self) {
        self.has_room_again = true;
    }

    fn enforce_timeouts(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        match self.subscriptions.first_deadline() {
            Some(deadline) if deadline <= cx.now => {
                self.fail(&Code::ConnectionForced.because("a consumer update has not been answered"), trunk, cx);
            }
            later => later.into_iter().for_each(|deadline| trunk.time_out_at(deadline)),
        }
    }

    fn put_heartbeat(&self, out: &mut Vec<u8>) {
        put_frame(out, key::HEARTBEAT, |_| {});
    }

    fn logged_in(&mut self, is_admitted: bool, trunk: &mut Trunk, cx: &Context<'_>) {
        self.finish_login(is_admitted, trunk, cx);
    }

    fn renewed(&mut self, outcome: Result<(), Refusal>, trunk: &mut Trunk, cx: &Context<'_>) {
        let Some(InHand::Renewing(call)) = self.in_hand.take() else { return };
        (trunk.awaits_answer, self.checked_version) = (false, None);
        match outcome {
            Ok(()) => {
                call.answer(Status::Ok, trunk);
                self.follow_metadata(trunk, cx);
            }
            Err(refusal) => {
                tracing::warn!("closing the connection: {:?}", refusal.to_string());
                self.turn_away(call, Status::LoginRefused, trunk, cx);
            }
        }
    }

    fn let_go(&mut self, trunk: &mut Trunk) {
        self.publishers.remove_all(trunk);
        self.subscriptions.remove_all(trunk);
        (self.in_hand, trunk.awaits_answer) = (None, false);
    }

    fn put_close(&mut self, refusal: &Refusal, trunk: &mut Trunk) {
        let status = if refusal.code == Code::FrameError { Status::FrameTooLarge } else { Status::UnknownFrame };
        put_frame(trunk.output.open(), key::CLOSE, |out| {
            out.put_u32(1);
            out.put_u16(status as u16);
            put_text(out, &refusal.reason);
        });
    }

    /// A client that is sent a close takes it for final. So one that is to come back just loses its socket.
    fn fail(&mut self, refusal: &Refusal, trunk: &mut Trunk, cx: &Context<'_>) {
        if trunk.phase >= Phase::Closing {
            return;
        }
        self.end(trunk, cx);
        if refusal.code == Code::ConnectionForced {
            return tracing::info!("closing the connection: {:?}", refusal.reason);
        }
        tracing::warn!("closing the connection: {}", refusal.reason);
        self.put_close(refusal, trunk);
        trunk.phase = Phase::Closing;
    }

    fn consumers(&self) -> Vec<ConsumerDescription> {
        self.subscriptions.describe().map(|subscription| subscription.consumer).collect()
    }

    fn channels(&self, _: u64) -> Vec<ChannelDescription> {
        Vec::new()
    }

    fn stream_use(&self) -> StreamUse {
        StreamUse { publishers: self.publishers.describe(), subscriptions: self.subscriptions.describe().collect() }
    }

    fn headcount(&self) -> Headcount {
        let (publishers, consumers) = (self.publishers.streams().count() as u64, self.subscriptions.len() as u64);
        Headcount { publishers, consumers, ..Headcount::default() }
    }
}
