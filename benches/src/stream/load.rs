//! What a publisher and a reader do. A message is an AMQP 1.0 data section: its number, and then bytes that all share.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use super::Options;
use super::client::{
    CONFIRM, CREDIT, Client, DECLARE_PUBLISHER, DELIVER, Fields, NO_PAIRS, PUBLISH, SUBSCRIBE, frame, text,
};

const DATA_SECTION: [u8; 4] = [0x00, 0x53, 0x75, 0xb0];
/// In a message, after the section's descriptor and length.
const NUMBER_AT: usize = 8;
/// A publishing id and a length.
const ENTRY_HEADER_BYTES: usize = 12;
/// The frame's length, key and version, the publisher, and the count.
const FRAME_HEADER_BYTES: usize = 13;
const MAX_FRAME_BYTES: usize = 1 << 20;
const FROM_FIRST: [u8; 2] = [0, 1];
const ONLY_ID: &[u8] = &[0];

pub struct Load<'a> {
    options: &'a Options,
    stop: &'a AtomicBool,
    /// For each stream.
    pub messages: u64,
    /// With zeros for its number.
    template: Vec<u8>,
}

impl<'a> Load<'a> {
    pub fn new(options: &'a Options, stop: &'a AtomicBool) -> Self {
        let mut template = [&DATA_SECTION[..], &(options.body_bytes as u32).to_be_bytes(), &[0; 8]].concat();
        template.resize_with(NUMBER_AT + options.body_bytes as usize, rand::random);
        Self { options, stop, messages: options.messages.div_ceil(options.streams.into()), template }
    }

    fn go_on(&self) -> Result<()> {
        ensure!(!self.stop.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    fn frame_of(&self, count: u64) -> Vec<u8> {
        let entry = [&[0; 8][..], &(self.template.len() as u32).to_be_bytes(), &self.template].concat();
        frame(PUBLISH, &[ONLY_ID, &(count as u32).to_be_bytes(), &entry.repeat(count as usize)])
    }

    /// Returns once every message has been confirmed, each of them once and in order.
    pub fn publish(&self, client: &mut Client, stream: &str) -> Result<()> {
        let name = if self.options.deduplicate { "bench" } else { "" };
        client.call(DECLARE_PUBLISHER, &[ONLY_ID, &text(name), &text(stream)])?;
        let (entry_bytes, window) = (ENTRY_HEADER_BYTES + self.template.len(), u64::from(self.options.confirm_window));
        let frame_max = if client.frame_max == 0 { MAX_FRAME_BYTES } else { client.frame_max as usize };
        let fitting = (frame_max.saturating_sub(FRAME_HEADER_BYTES) / entry_bytes).max(1) as u64;
        let batch = fitting.min(self.options.batch.into()).min(window);
        let (mut frame, mut sent, mut confirmed) = (self.frame_of(batch), 0, 0);
        while confirmed < self.messages {
            self.go_on()?;
            let count = batch.min(self.messages - sent);
            if count == 0 || sent + count - confirmed > window || client.has_frame() {
                let mut fields = client.expect(CONFIRM)?;
                for _ in 0..fields.take(1).and_then(|_| fields.number::<4>())? {
                    let id = fields.number::<8>()?;
                    ensure!(id == confirmed && id < sent, "message {id} was confirmed in place of {confirmed}");
                    confirmed += 1;
                }
                continue;
            }
            if count < batch {
                frame = self.frame_of(count);
            }
            for (number, entry) in (sent..).zip(frame[FRAME_HEADER_BYTES..].chunks_exact_mut(entry_bytes)) {
                entry[..8].copy_from_slice(&number.to_be_bytes());
                entry[ENTRY_HEADER_BYTES + NUMBER_AT..][..8].copy_from_slice(&number.to_be_bytes());
            }
            client.send(&frame)?;
            sent += count;
        }
        Ok(())
    }

    pub fn replay(&self, client: &mut Client, stream: &str) -> Result<()> {
        client.call(SUBSCRIBE, &[ONLY_ID, &text(stream), &FROM_FIRST, &self.options.credit.to_be_bytes(), NO_PAIRS])?;
        let (credit, mut next) = (frame(CREDIT, &[ONLY_ID, &[0, 1]]), 0);
        while next < self.messages {
            self.go_on()?;
            next = self.check_chunk(client.expect(DELIVER)?, next)?;
            client.send(&credit)?;
        }
        ensure!(next == self.messages, "the stream has more messages than were published");
        Ok(())
    }

    /// Returns the number that follows the chunk's last. Offsets are not compared, since RabbitMQ's have gaps.
    fn check_chunk(&self, mut fields: Fields<'_>, first: u64) -> Result<u64> {
        let (_subscription_and_type, count) = (fields.take(3)?, fields.number::<2>()?);
        let (_records_time_epoch_and_offset, checksum) = (fields.take(28)?, fields.number::<4>()?);
        let (length, _trailer_and_filter) = (fields.number::<4>()?, fields.take(8)?);
        let mut data = Fields(fields.take(length as usize)?);
        ensure!(u64::from(crc32fast::hash(data.0)) == checksum, "the chunk with message {first} has a wrong checksum");
        for expected in first..first + count {
            let length = data.number::<4>()?;
            let mut message = Fields(data.take(length as usize)?);
            let (head, number) = (message.take(NUMBER_AT)?, message.number::<8>()?);
            ensure!(number == expected, "message {number} came in place of {expected}");
            let is_intact = *head == self.template[..NUMBER_AT] && *message.0 == self.template[NUMBER_AT + 8..];
            ensure!(is_intact, "message {number} is not what was published");
        }
        Ok(first + count)
    }
}
