//! Messages as transfers, within the windows of a session. A node's end and a link's client both use this.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;
use leveret_broker::message::amqp10::{Compound, Datum, Items};

use super::Fault;
use super::fault::{INVALID_FIELD, SIZE_EXCEEDED};
use super::frame::{self, FLOW, TRANSFER};
use crate::Output;
use crate::output::SHARE_FROM_BYTES;

/// In frames. It only has to cover a round trip, since credit and the socket are what hold a sender back.
pub const INCOMING_WINDOW: u32 = 16_384;
/// A frame's header and the longest transfer that is written here.
const TRANSFER_BYTES: usize = 48;

/// The part of a flow that is about one link.
#[derive(Clone, Copy, Default)]
pub struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub available: Option<u32>,
    pub is_drain: bool,
}

/// What is left of `limit` from `start` on, when the count has come to `current`. All three wrap around.
pub fn left_of(start: u32, limit: u32, current: u32) -> u32 {
    limit.saturating_sub(current.wrapping_sub(start))
}

#[derive(Default)]
pub struct Transfers {
    pub channel: u16,
    frame_max: usize,
    next_incoming_id: u32,
    incoming_window: u32,
    next_outgoing_id: u32,
    remote_window: u32,
    /// Counts deliveries from 1. A delivery's id is one less, and wraps around.
    pub last_tag: u64,
    /// The frames of one message that the window has no room for, and its link.
    backlog: (u32, VecDeque<Vec<u8>>),
}

impl Transfers {
    pub fn new(channel: u16, frame_max: u32) -> Self {
        Self { channel, frame_max: frame_max as usize, incoming_window: INCOMING_WINDOW, ..Self::default() }
    }

    /// The other side's `begin`.
    pub fn begun(&mut self, begin: Items<'_>) -> Result<(), Fault> {
        let [_, next_id, window] = begin.fields().map(Datum::to);
        (self.next_incoming_id, self.remote_window) = next_id.zip(window).ok_or_else(|| Fault::missing("a window"))?;
        Ok(())
    }

    /// From the second field of this side's `begin` to its fourth.
    pub fn put_begin(&self, fields: &mut Compound<'_>) {
        fields.put(self.next_outgoing_id).put(self.incoming_window).put(u32::MAX);
    }

    pub fn flowed(&mut self, flow: Items<'_>, out: &mut Output) -> Result<(), Fault> {
        let [next_id, window] = flow.fields().map(Datum::to);
        let window = window.ok_or_else(|| Fault::missing("incoming-window"))?;
        self.remote_window = left_of(next_id.unwrap_or(0), window, self.next_outgoing_id);
        while let Some(frame) = self.backlog.1.pop_front_if(|_| self.remote_window > 0) {
            out.open().extend_from_slice(&frame);
            self.count_sent();
        }
        Ok(())
    }

    pub fn put_flow(&self, link: Option<LinkFlow>, out: &mut Output) {
        frame::put(out.open(), self.channel, FLOW, |fields| {
            fields.put(self.next_incoming_id).put(self.incoming_window).put(self.next_outgoing_id).put(u32::MAX);
            if let Some(LinkFlow { handle, delivery_count, credit, available, is_drain }) = link {
                fields.put(handle).put(delivery_count).put(credit).put(available).put(is_drain);
            }
        });
    }

    #[inline]
    pub fn count_received(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_window = self.incoming_window.saturating_sub(1);
    }

    /// Widens the incoming window once half is used, or shuts it.
    pub fn keep_window(&mut self, is_open: bool, out: &mut Output) {
        if if is_open { self.incoming_window <= INCOMING_WINDOW / 2 } else { self.incoming_window > 0 } {
            self.incoming_window = if is_open { INCOMING_WINDOW } else { 0 };
            self.put_flow(None, out);
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.1.is_empty()
    }

    #[inline]
    pub fn can_send(&self) -> bool {
        self.remote_window > 0
    }

    pub fn abandon(&mut self, handle: u32) {
        self.backlog.1.retain(|_| self.backlog.0 != handle);
    }

    fn count_sent(&mut self) {
        (self.next_outgoing_id, self.remote_window) = (self.next_outgoing_id.wrapping_add(1), self.remote_window - 1);
    }

    /// The tags of the deliveries that a disposition names.
    pub fn tags(&self, first: u32, last: u32) -> std::ops::Range<u64> {
        let ahead = first.wrapping_sub(self.last_tag as u32).cast_signed();
        let start = (self.last_tag + 1).cast_signed() + i64::from(ahead);
        start.max(0).cast_unsigned()..(start + i64::from(last.wrapping_sub(first)) + 1).max(0).cast_unsigned()
    }

    /// The message is `head` and then `tail`, which may lie in `block`. It must be able to send.
    #[inline]
    pub fn send(
        &mut self,
        (handle, is_settled): (u32, bool),
        [mut head, mut tail]: [&[u8]; 2],
        block: &Bytes,
        out: &mut Output,
    ) {
        let (id, mut has_more) = (self.last_tag as u32, true);
        self.last_tag += 1;
        while has_more {
            let room = self.frame_max - TRANSFER_BYTES;
            let first = head.split_off(..room.min(head.len())).unwrap_or_default();
            let second = tail.split_off(..(room - first.len()).min(tail.len())).unwrap_or_default();
            has_more = head.len() + tail.len() > 0;
            let (is_sent, mut held) = (self.can_send(), Vec::new());
            let frame = if is_sent { out.open() } else { &mut held };
            frame::put_with_payload(frame, self.channel, TRANSFER, first.len() + second.len(), |fields| {
                fields.put(handle).put(id).put(Datum::Binary(&id.to_be_bytes())).put(0).put(is_settled).put(has_more);
            });
            frame.extend_from_slice(first);
            if is_sent && second.len() >= SHARE_FROM_BYTES && block.as_ptr_range().contains(&second.as_ptr()) {
                out.share(block.slice_ref(second));
            } else {
                frame.extend_from_slice(second);
            }
            if is_sent {
                self.count_sent();
            } else {
                self.backlog.0 = handle;
                self.backlog.1.push_back(held);
            }
        }
    }
}

pub struct Delivery<'a> {
    pub id: u32,
    pub is_settled: bool,
    /// `None` if its sender has aborted it.
    pub message: Option<Cow<'a, [u8]>>,
}

/// One link's message, while its transfers come in.
#[derive(Default)]
pub struct Assembly(Option<(u32, bool, Vec<u8>)>);

impl Assembly {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(.., bytes)| bytes.len())
    }

    #[inline]
    pub fn take<'a>(
        &mut self,
        transfer: Items<'_>,
        payload: &'a [u8],
        max_bytes: usize,
    ) -> Result<Option<Delivery<'a>>, Fault> {
        let [_, id, _, format, settled, more, _, _, _, aborted] = transfer.fields();
        let size = self.bytes() + payload.len();
        let (id, is_settled, message) = match self.0.take() {
            _ if size > max_bytes => {
                return Err(Fault::new(
                    SIZE_EXCEEDED,
                    format!("message size ({size} bytes) > maximum message size ({max_bytes} bytes)"),
                ));
            }
            _ if format.integer().is_some_and(|format| format != 0) => {
                return Err(Fault::new(INVALID_FIELD, "only message-format 0 is known"));
            }
            None => (id.to().ok_or_else(|| Fault::missing("delivery-id"))?, settled.is_true(), Cow::Borrowed(payload)),
            Some((first_id, ..)) if id.to().is_some_and(|id: u32| id != first_id) => {
                return Err(Fault::new(INVALID_FIELD, format!("another delivery began before {first_id} was whole")));
            }
            Some((id, is_settled, mut bytes)) => {
                bytes.extend_from_slice(payload);
                (id, is_settled || settled.is_true(), Cow::Owned(bytes))
            }
        };
        if more.is_true() && !aborted.is_true() {
            self.0 = Some((id, is_settled, message.into_owned()));
            return Ok(None);
        }
        Ok(Some(Delivery { id, is_settled, message: (!aborted.is_true()).then_some(message) }))
    }
}
