//! What the publisher and the consumer do. A body is its message's number, and then bytes that all share.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use super::Options;
use super::client::*;

const HEADER: u8 = 0x70;
const DATA: u8 = 0x75;
const ACCEPTED: u8 = 0x24;
const NUMBER_BYTES: usize = 8;
/// In a transfer: after the frame's header, the start of the list, and the handle.
const ID_AT: usize = 8 + 12 + 5 + 1;
const TAG_AT: usize = ID_AT + 4 + 2;
const WRITE_BYTES: usize = 256 << 10;

pub struct Load<'a> {
    options: &'a Options,
    stop: &'a AtomicBool,
    /// With zeros for its number.
    body: Vec<u8>,
}

impl<'a> Load<'a> {
    pub fn new(options: &'a Options, stop: &'a AtomicBool) -> Self {
        let mut body = vec![0; NUMBER_BYTES];
        body.resize_with(options.body_bytes as usize, rand::random);
        Self { options, stop, body }
    }

    fn go_on(&self) -> Result<()> {
        ensure!(!self.stop.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// Returns once every message has been accepted.
    pub fn publish(&self, client: &mut Client) -> Result<()> {
        let message = [&list(HEADER, &[TRUE])[..], &[0x00, 0x53, DATA], &long(0xb0, &self.body)].concat();
        let template = frame(TRANSFER, &[&uint(0), &uint(0), &[0xa0, 4, 0, 0, 0, 0], &uint(0), FALSE], &message);
        let (Options { messages, confirm_window, .. }, mut batch) = (self.options, Vec::new());
        let (mut sent, mut accepted, mut credit_end, mut window_end) = (0, 0, 0, client.remote_window);
        while accepted < *messages {
            self.go_on()?;
            let end = (accepted + confirm_window).min(*messages).min(credit_end).min(window_end);
            if sent < end && !client.has_input() {
                batch.clear();
                while sent < end && batch.len() < WRITE_BYTES {
                    let (start, id) = (batch.len(), u32::to_be_bytes(sent));
                    batch.extend_from_slice(&template);
                    let number_at = template.len() - self.body.len() + NUMBER_BYTES - id.len();
                    [ID_AT, TAG_AT, number_at].into_iter().for_each(|at| batch[start + at..][..4].copy_from_slice(&id));
                    sent += 1;
                }
                client.send(&batch)?;
                continue;
            }
            let frame = client.next_frame()?;
            if frame.descriptor == DISPOSITION {
                let [_, first, last, _, (outcome, _)] = frame.fields();
                let first = number(first).unwrap_or(0);
                ensure!(outcome == ACCEPTED, "message {first} was not accepted");
                accepted += number(last).unwrap_or(first).wrapping_sub(first) + 1;
                ensure!(accepted <= sent, "the broker accepted more than was sent");
            } else if frame.descriptor == FLOW {
                let [next_id, window, _, _, _, count, credit] = frame.fields().map(number);
                window_end = next_id.unwrap_or(0).saturating_add(window.unwrap_or(0));
                credit_end = credit.map_or(credit_end, |credit| count.unwrap_or(0).saturating_add(credit));
            }
        }
        Ok(())
    }

    pub fn consume(&self, client: &mut Client) -> Result<()> {
        let (Options { messages, credit, .. }, first_id) = (self.options, client.first_incoming_id);
        let flow = |received: u32| {
            let session = [uint(first_id.wrapping_add(received)), uint(WINDOW), uint(0), uint(WINDOW)];
            let fields = [session.as_slice(), &[uint(0), uint(received), uint(*credit)]].concat();
            frame(FLOW, &fields.iter().map(|field| &field[..]).collect::<Vec<_>>(), &[])
        };
        client.send(&flow(0))?;
        let (mut received, mut unsettled_from) = (0, None);
        while received < *messages {
            self.go_on()?;
            let transfer = client.next_frame()?;
            if transfer.descriptor != TRANSFER {
                continue;
            }
            let [_, id] = transfer.fields().map(|field| number(field).unwrap_or(0));
            self.check(transfer.payload, received)?;
            let first = *unsettled_from.get_or_insert(id);
            received += 1;
            if received % credit.div_ceil(10) == 0 || received == *messages {
                let disposition = frame(DISPOSITION, &[TRUE, &uint(first), &uint(id), TRUE, &list(ACCEPTED, &[])], &[]);
                client.send(&[disposition, flow(received)].concat())?;
                unsettled_from = None;
            }
        }
        Ok(())
    }

    fn check(&self, mut sections: &[u8], expected: u32) -> Result<()> {
        let body = loop {
            if let (DATA, body) = value(&mut sections)? {
                break body;
            }
        };
        let (number, rest) = body.split_at(NUMBER_BYTES.min(body.len()));
        ensure!(number == u64::from(expected).to_be_bytes(), "another message came in place of {expected}");
        ensure!(*rest == self.body[NUMBER_BYTES..], "message {expected} is not what was published");
        Ok(())
    }
}
