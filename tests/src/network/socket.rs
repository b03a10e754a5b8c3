//! The network as the seam shows it.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use leveret_engine::seam::{Listener, Socket};

use super::connection::{EndId, Packet, State, wake};
use super::fabric::Backlog;
use super::{MachineId, Network};

const WINDOW_BYTES: usize = 1 << 20;

impl Network {
    pub(crate) async fn connect(self, from: MachineId, host: String, port: u16) -> io::Result<Box<dyn Socket>> {
        let to = self.fabric().hosts.iter().position(|known| *known == host);
        let to = to.ok_or_else(|| io::Error::other("no such host"))?;
        let id = self.fabric().dial(from, to, port);
        let socket = NetworkSocket { network: self.clone(), id };
        poll_fn(|cx| match self.fabric().ends.get_mut(&id) {
            Some(end) if end.state == State::Dialling => {
                end.reader = Some(cx.waker().clone());
                Poll::Pending
            }
            Some(end) if end.state == State::Open => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(io::ErrorKind::ConnectionRefused)),
        })
        .await?;
        Ok(Box::new(socket))
    }

    pub(crate) fn listen(&self, machine: MachineId, port: u16) -> Box<dyn Listener> {
        let serial = self.fabric().new_serial();
        let rival = self.fabric().ports.insert((machine, port), Backlog { serial, ..Backlog::default() });
        assert!(rival.is_none(), "port {port} is in use");
        Box::new(NetworkListener { network: self.clone(), address: (machine, port), serial })
    }
}

struct NetworkSocket {
    network: Network,
    id: EndId,
}

fn reset<T>() -> Poll<io::Result<T>> {
    Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
}

impl Socket for NetworkSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut fabric = self.network.fabric();
        let (is_short, random) = (fabric.random_below(8) == 0, fabric.random_below(usize::MAX));
        let Some(end) = fabric.ends.get_mut(&self.id) else { return reset() };
        match end.unread.front() {
            Some(packet) => {
                let at_most = if is_short { into.len().min(1 + random % packet.len()) } else { into.len() };
                let read = end.read(&mut into[..at_most]);
                wake(&mut fabric.end(self.id.peer()).writer);
                Poll::Ready(Ok(read))
            }
            None if end.has_received_fin => Poll::Ready(Ok(0)),
            None if end.state != State::Open => reset(),
            None => {
                end.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let mut fabric = self.network.fabric();
        if !fabric.ends.get(&self.id).is_some_and(|end| end.state == State::Open && !end.has_sent_fin) {
            return reset();
        }
        let room = WINDOW_BYTES - fabric.end(self.id.peer()).buffered_bytes;
        if room == 0 {
            fabric.end(self.id).writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let length = room.min(pieces.iter().map(|piece| piece.len()).sum());
        let mut bytes = Vec::with_capacity(length);
        pieces.iter().for_each(|piece| bytes.extend_from_slice(&piece[..piece.len().min(length - bytes.len())]));
        if length > 0 {
            fabric.end(self.id.peer()).buffered_bytes += length;
            fabric.send(self.id, Packet::Bytes(bytes));
        }
        Poll::Ready(Ok(length))
    }

    fn finish_writing(&mut self) {
        let mut fabric = self.network.fabric();
        if let Some(end) = fabric.ends.get_mut(&self.id).filter(|end| end.state == State::Open) {
            end.has_sent_fin = true;
            fabric.send(self.id, Packet::Fin);
        }
    }

    fn release(&mut self) {
        if let Some(end) = self.network.fabric().ends.get_mut(&self.id) {
            (end.reader, end.writer) = (None, None);
        }
    }
}

impl Drop for NetworkSocket {
    fn drop(&mut self) {
        let mut fabric = self.network.fabric();
        let is_orderly = fabric.ends.get(&self.id).is_some_and(|end| end.state == State::Open && end.unread.is_empty());
        fabric.close(self.id, Some(if is_orderly { Packet::Fin } else { Packet::Reset }));
    }
}

struct NetworkListener {
    network: Network,
    address: (MachineId, u16),
    serial: u64,
}

impl Listener for NetworkListener {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        let mut fabric = self.network.fabric();
        let Some(backlog) = fabric.ports.get_mut(&self.address).filter(|backlog| backlog.serial == self.serial) else {
            return Poll::Pending;
        };
        let Some(id) = backlog.waiting.pop_front() else {
            backlog.acceptor = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let from = SocketAddr::from(([10, 0, 0, 1 + fabric.end(id.peer()).machine as u8], 50_000));
        Poll::Ready(Ok((Box::new(NetworkSocket { network: self.network.clone(), id }), from)))
    }
}

impl Drop for NetworkListener {
    fn drop(&mut self) {
        let mut fabric = self.network.fabric();
        let own =
            fabric.ports.extract_if(self.address..=self.address, |_, backlog| backlog.serial == self.serial).next();
        own.into_iter().flat_map(|(_, backlog)| backlog.waiting).for_each(|id| fabric.close(id, Some(Packet::Reset)));
    }
}
