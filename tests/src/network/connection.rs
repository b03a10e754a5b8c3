//! What a kernel keeps for its end of a connection.

use std::collections::VecDeque;
use std::task::Waker;

use leveret_engine::seam::Instant;

use super::MachineId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndId {
    pub connection: u64,
    pub is_acceptor: bool,
}

impl EndId {
    pub fn peer(self) -> Self {
        Self { is_acceptor: !self.is_acceptor, ..self }
    }
}

pub enum Packet {
    Syn { port: u16 },
    SynAck,
    Bytes(Vec<u8>),
    Fin,
    Reset,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// The acceptor's end, until the dialer's first packet arrives.
    #[default]
    Unborn,
    Dialling,
    Open,
    Reset,
    /// Its owner has let go of it, or is no more.
    Closed,
}

#[derive(Default)]
pub struct End {
    pub machine: MachineId,
    pub state: State,
    /// What is on its way here, each with the earliest time at which it arrives.
    pub inbound: VecDeque<(Instant, Packet)>,
    /// Whether the fabric will look at `inbound` again by itself.
    pub is_scheduled: bool,
    pub unread: VecDeque<Vec<u8>>,
    /// How much of the first of `unread` has been read.
    pub read_bytes: usize,
    /// The bytes in `inbound` and `unread`, which hold the peer's writes back.
    pub buffered_bytes: usize,
    pub has_sent_fin: bool,
    pub has_received_fin: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

impl End {
    pub fn read(&mut self, into: &mut [u8]) -> usize {
        let mut filled = 0;
        while let Some(packet) = self.unread.front().filter(|_| filled < into.len()) {
            let length = (packet.len() - self.read_bytes).min(into.len() - filled);
            into[filled..][..length].copy_from_slice(&packet[self.read_bytes..][..length]);
            (filled, self.read_bytes) = (filled + length, self.read_bytes + length);
            if self.read_bytes == packet.len() {
                self.unread.pop_front();
                self.read_bytes = 0;
            }
        }
        self.buffered_bytes -= filled;
        filled
    }

    pub fn reset(&mut self) {
        if self.state != State::Closed {
            self.state = State::Reset;
        }
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

pub fn wake(waiter: &mut Option<Waker>) {
    waiter.take().into_iter().for_each(Waker::wake);
}
