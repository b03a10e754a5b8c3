//! The handshake.
//!
//! | Who | Sends |
//! |---|---|
//! | Both | The magic, the handshake version (`u32`) and a nonce. No later version may change this layout |
//! | Dialer | Its proofs |
//! | Acceptor | [`WRONG_SECRET`], or [`PROVEN`] and its proofs |
//! | Both | A sealed [`Hello`] |
//! | Both | A sealed verdict: nothing, or [`REFUSED`] and a reason |
//!
//! Sealed means a length (`u32`), the body and its tag. Numbers are little-endian.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::time::Duration;

use segment_format::layout::to_cbor;

use super::proof::{Challenge, Nonce, Proofs, Step, Tag, random_bytes};
use super::{Hello, MAX_SECRETS, Secret, Side};
use crate::seam::{self, Instant, Socket};

const MAGIC: &[u8; 8] = b"LEVERET\n";
const HANDSHAKE_VERSION: u32 = 1;
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_SEALED_BYTES: usize = 4096;
const WRONG_SECRET: u8 = 0;
const PROVEN: u8 = 1;
const REFUSED: u8 = b'!';

#[derive(Debug, thiserror::Error)]
pub enum GreetingError {
    #[error("the connection failed during the handshake: {0}")]
    Io(#[from] io::Error),
    #[error("the peer hung up during the handshake")]
    HungUp,
    #[error("the peer did not finish the handshake within {} s", PATIENCE.as_secs())]
    TimedOut,
    #[error("a node needs 1 to {MAX_SECRETS} cluster secrets, and this one has {0}")]
    SecretCount(usize),
    #[error("the peer does not speak Leveret's cluster protocol: {0}")]
    Garbage(&'static str),
    #[error("the peer speaks TLS and this node does not; `cluster_tls` must be the same on all nodes")]
    Encrypted,
    #[error("the peer uses handshake version {0}, but this node uses version {HANDSHAKE_VERSION}")]
    HandshakeVersion(u32),
    #[error("wrong cluster secret: the peer and this node have no secret in common")]
    WrongSecret,
    #[error("{}", escaped(.0))]
    Refused(String),
    #[error("the peer refused this node: {}", escaped(.0))]
    RefusedByPeer(String),
}

impl GreetingError {
    /// Whether one side turned the other away, as opposed to trouble that may pass by itself.
    pub fn is_refusal(&self) -> bool {
        match self {
            // From a socket that encrypts.
            Self::Io(error) => error.kind() == io::ErrorKind::InvalidData,
            Self::HungUp | Self::TimedOut => false,
            _ => true,
        }
    }
}

/// Keeps a peer's text from forging log lines or steering a terminal.
fn escaped(text: &str) -> String {
    text.chars().fold(String::new(), |mut line, character| {
        match character {
            '\'' | '"' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
        line
    })
}

/// Returns the peer's [`Hello`] once each side has admitted the other. Reads no byte beyond the handshake.
///
/// `admit` sees only peers that are proven and compatible. The peer may still refuse after `admit` has agreed.
pub async fn greet(
    socket: &mut dyn Socket,
    side: Side,
    secrets: &[Secret],
    own: &Hello,
    admit: impl FnOnce(&Hello) -> Result<(), String>,
) -> Result<Hello, GreetingError> {
    if !(1..=MAX_SECRETS).contains(&secrets.len()) {
        return Err(GreetingError::SecretCount(secrets.len()));
    }
    let mut stranger = Stranger { socket, side, deadline: seam::now() + PATIENCE };
    let challenge = stranger.exchange_nonces().await?;
    let secret = stranger.exchange_proofs(&challenge, secrets).await?;
    let mut peer = Proven { link: stranger, challenge, secret };
    let judged = peer.exchange_hellos(own).await.and_then(|hello| {
        own.require_compatible(&hello).and_then(|()| admit(&hello)).map_err(GreetingError::Refused)?;
        Ok(hello)
    });
    match judged {
        Ok(hello) => peer.exchange_verdicts(None).await.map(|()| hello),
        Err(GreetingError::Refused(reason)) => {
            let _ = peer.exchange_verdicts(Some(&reason)).await;
            Err(GreetingError::Refused(reason))
        }
        Err(GreetingError::Garbage(what)) => {
            let _ = peer.exchange_verdicts(Some(what)).await;
            Err(GreetingError::Garbage(what))
        }
        Err(error) => Err(error),
    }
}

/// A peer that has proven nothing yet, and so is read in fields of fixed size only.
struct Stranger<'a> {
    socket: &'a mut dyn Socket,
    side: Side,
    deadline: Instant,
}

impl Stranger<'_> {
    async fn exchange_nonces(&mut self) -> Result<Challenge, GreetingError> {
        let ours = random_bytes();
        let sent = self.write(&[&MAGIC[..], &HANDSHAKE_VERSION.to_le_bytes(), &ours].concat()).await;
        // Judged as it comes, because a stray client may send less than a magic and then wait or leave.
        let (mut magic, mut filled) = ([0; MAGIC.len()], 0);
        while filled < MAGIC.len() {
            filled += self.read_some(&mut magic[filled..]).await?;
            // The start of an alert or a handshake record.
            if let [0x15 | 0x16, 3, ..] = magic {
                return Err(GreetingError::Encrypted);
            }
            if !MAGIC.starts_with(&magic[..filled]) {
                return Err(GreetingError::Garbage("its first bytes are not a handshake"));
            }
        }
        sent?;
        let version = u32::from_le_bytes(self.read_array().await?);
        let theirs: Nonce = self.read_array().await?;
        match self.side {
            _ if version != HANDSHAKE_VERSION => Err(GreetingError::HandshakeVersion(version)),
            Side::Dialer => Ok(Challenge { dialer: ours, acceptor: theirs }),
            Side::Acceptor => Ok(Challenge { dialer: theirs, acceptor: ours }),
        }
    }

    /// The dialer goes first, so that merely connecting yields nothing to guess secrets against.
    async fn exchange_proofs<'s>(
        &mut self,
        challenge: &Challenge,
        secrets: &'s [Secret],
    ) -> Result<&'s Secret, GreetingError> {
        let ours = challenge.prove(secrets, self.side);
        if self.side == Side::Dialer {
            self.write(ours.as_flattened()).await?;
            match self.read_array().await? {
                [PROVEN] => {}
                [WRONG_SECRET] => return Err(GreetingError::WrongSecret),
                _ => return Err(GreetingError::Garbage("its answer to the proof is unknown")),
            }
        }
        let mut theirs = Proofs::default();
        self.read(theirs.as_flattened_mut()).await?;
        let shared = challenge.shared(secrets, &theirs, self.side.other());
        match (self.side, shared) {
            (Side::Dialer, _) => {}
            (Side::Acceptor, Some(_)) => self.write(&[&[PROVEN], ours.as_flattened()].concat()).await?,
            (Side::Acceptor, None) => drop(self.write(&[WRONG_SECRET]).await),
        }
        shared.ok_or(GreetingError::WrongSecret)
    }

    async fn read_some(&mut self, into: &mut [u8]) -> Result<usize, GreetingError> {
        let read = seam::timeout_at(self.deadline, poll_fn(|cx| self.socket.poll_read(cx, into))).await;
        match read.ok_or(GreetingError::TimedOut)?? {
            0 => Err(GreetingError::HungUp),
            read => Ok(read),
        }
    }

    async fn read(&mut self, into: &mut [u8]) -> Result<(), GreetingError> {
        let mut filled = 0;
        while filled < into.len() {
            filled += self.read_some(&mut into[filled..]).await?;
        }
        Ok(())
    }

    async fn read_array<const BYTES: usize>(&mut self) -> Result<[u8; BYTES], GreetingError> {
        let mut array = [0; BYTES];
        self.read(&mut array).await.map(|()| array)
    }

    async fn write(&mut self, mut bytes: &[u8]) -> Result<(), GreetingError> {
        while !bytes.is_empty() {
            let write = poll_fn(|cx| self.socket.poll_write(cx, &[IoSlice::new(bytes)]));
            match seam::timeout_at(self.deadline, write).await.ok_or(GreetingError::TimedOut)?? {
                0 => return Err(GreetingError::HungUp),
                written => bytes = &bytes[written..],
            }
        }
        let flushed = seam::timeout_at(self.deadline, poll_fn(|cx| self.socket.poll_flush(cx))).await;
        Ok(flushed.ok_or(GreetingError::TimedOut)??)
    }
}

/// A peer that knows `secret`.
struct Proven<'a> {
    link: Stranger<'a>,
    challenge: Challenge,
    secret: &'a Secret,
}

impl Proven<'_> {
    async fn exchange_hellos(&mut self, own: &Hello) -> Result<Hello, GreetingError> {
        let theirs = self.exchange(Step::Hello, &to_cbor(own)).await?;
        ciborium::from_reader(&theirs[..]).map_err(|_| GreetingError::Garbage("the hello cannot be decoded"))
    }

    /// Even a side that refuses reads the other's verdict: closing with bytes unread would reset the connection, and
    /// the reason could be lost.
    async fn exchange_verdicts(&mut self, refusal: Option<&str>) -> Result<(), GreetingError> {
        let mut ours = refusal.map_or_else(Vec::new, |reason| [&[REFUSED], reason.as_bytes()].concat());
        ours.truncate(MAX_SEALED_BYTES);
        match &self.exchange(Step::Verdict, &ours).await?[..] {
            [] => Ok(()),
            [_, reason @ ..] => Err(GreetingError::RefusedByPeer(String::from_utf8_lossy(reason).into_owned())),
        }
    }

    async fn exchange(&mut self, step: Step, ours: &[u8]) -> Result<Vec<u8>, GreetingError> {
        let tag = self.challenge.tag(self.secret, self.link.side, step, ours);
        self.link.write(&[&(ours.len() as u32).to_le_bytes(), ours, &tag].concat()).await?;
        let length = u32::from_le_bytes(self.link.read_array().await?) as usize;
        if length > MAX_SEALED_BYTES {
            return Err(GreetingError::Garbage("a handshake message is too long"));
        }
        let mut theirs = vec![0; length];
        self.link.read(&mut theirs).await?;
        let tag: Tag = self.link.read_array().await?;
        if !self.challenge.is_genuine(&tag, self.secret, self.link.side.other(), step, &theirs) {
            return Err(GreetingError::Garbage("a handshake message was altered on its way"));
        }
        Ok(theirs)
    }
}
