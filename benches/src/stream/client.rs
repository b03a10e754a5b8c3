//! A blocking client of the stream protocol, with as much of it as the benchmark needs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::amqp::Uri;
use crate::dial::dial;

pub const DECLARE_PUBLISHER: u16 = 1;
pub const PUBLISH: u16 = 2;
pub const CONFIRM: u16 = 3;
pub const SUBSCRIBE: u16 = 7;
pub const DELIVER: u16 = 8;
pub const CREDIT: u16 = 9;
const CREATE: u16 = 13;
const DELETE: u16 = 14;
const PEER_PROPERTIES: u16 = 17;
const SASL_HANDSHAKE: u16 = 18;
const SASL_AUTHENTICATE: u16 = 19;
const TUNE: u16 = 20;
const OPEN: u16 = 21;
const CLOSE: u16 = 22;
const RESPONSE: u16 = 0x8000;
const OK: u16 = 1;
pub const NO_PAIRS: &[u8] = &[0; 4];

const READ_BYTES: usize = 1 << 20;
/// RabbitMQ's chunks can be far larger than the frame size that it agrees to.
const MAX_FRAME_BYTES: usize = 1 << 30;

pub struct Client {
    socket: TcpStream,
    input: Vec<u8>,
    unread: Range<usize>,
    pub product: String,
    /// Zero is no limit.
    pub frame_max: u32,
}

/// A frame's fields, from the front.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).context("the broker sent a frame that ends too soon")
    }

    #[inline]
    pub fn number<const BYTES: usize>(&mut self) -> Result<u64> {
        let mut padded = [0; 8];
        padded[8 - BYTES..].copy_from_slice(self.take(BYTES)?);
        Ok(u64::from_be_bytes(padded))
    }

    fn text(&mut self) -> Result<String> {
        let length = self.number::<2>()?;
        Ok(String::from_utf8_lossy(self.take(length as usize)?).into_owned())
    }
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn frame(key: u16, fields: &[&[u8]]) -> Vec<u8> {
    let fields = fields.concat();
    [&(fields.len() as u32 + 4).to_be_bytes()[..], &key.to_be_bytes(), &[0, 1], &fields].concat()
}

impl Client {
    pub fn open(uri: &Uri, patience: Duration) -> Result<Self> {
        let socket = dial(&uri.address, patience).with_context(|| format!("cannot connect to {}", uri.address))?;
        let mut client =
            Self { socket, input: vec![0; READ_BYTES], unread: 0..0, product: String::new(), frame_max: 0 };
        let mut fields = client.call(PEER_PROPERTIES, &[NO_PAIRS]).context("is this the port for streams?")?;
        let pairs = (0..fields.number::<4>()?).map(|_| Ok((fields.text()?, fields.text()?)));
        let properties: std::collections::BTreeMap<_, _> = pairs.collect::<Result<_>>()?;
        let property = |name: &str| properties.get(name).map_or("", String::as_str);
        client.product = match property("leveret_version") {
            "" => format!("{} {}", property("product"), property("version")),
            version => format!("Leveret {version}"),
        };
        client.call(SASL_HANDSHAKE, &[])?;
        let response = format!("\0{}\0{}", uri.user, uri.password);
        let login = [&text("PLAIN")[..], &(response.len() as u32).to_be_bytes(), response.as_bytes()];
        client.call(SASL_AUTHENTICATE, &login).context("cannot log in")?;
        client.frame_max = client.expect(TUNE)?.number::<4>()? as u32;
        client.send(&frame(TUNE, &[&client.frame_max.to_be_bytes(), &[0; 4]]))?;
        client.call(OPEN, &[&text(&uri.vhost)]).context("cannot open the vhost")?;
        Ok(client)
    }

    pub fn create(&mut self, stream: &str) -> Result<()> {
        self.call(CREATE, &[&text(stream), NO_PAIRS]).map(drop).with_context(|| format!("cannot create `{stream}`"))
    }

    pub fn delete(&mut self, stream: &str) -> Result<()> {
        self.call(DELETE, &[&text(stream)]).map(drop)
    }

    pub fn close(mut self) -> Result<()> {
        self.call(CLOSE, &[&OK.to_be_bytes(), &text("done")]).map(drop)
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes).context("the broker does not take what is sent")
    }

    /// One request is in flight at a time, so all have the same correlation id.
    pub fn call(&mut self, key: u16, fields: &[&[u8]]) -> Result<Fields<'_>> {
        self.send(&frame(key, &[&[0; 4], &fields.concat()]))?;
        let mut answer = self.expect(key | RESPONSE)?;
        let (_correlation, code) = (answer.take(4)?, answer.number::<2>()?);
        ensure!(code == u64::from(OK), "the broker answered with code {code}");
        Ok(answer)
    }

    /// Whether [`Client::expect`] would return without reading.
    pub fn has_frame(&self) -> bool {
        self.next_frame_bytes() <= self.unread.len()
    }

    fn next_frame_bytes(&self) -> usize {
        4 + self.input[self.unread.clone()].first_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize)
    }

    pub fn expect(&mut self, expected: u16) -> Result<Fields<'_>> {
        while !self.has_frame() {
            let needed = self.next_frame_bytes();
            ensure!(needed <= MAX_FRAME_BYTES, "the broker announced a frame of {needed} bytes");
            if self.unread.is_empty() || self.unread.start + needed > self.input.len() {
                self.input.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
                self.input.resize(self.input.len().max(needed), 0);
            }
            match self.socket.read(&mut self.input[self.unread.end..]).context("the broker has gone silent")? {
                0 => bail!("the broker has closed the connection"),
                read => self.unread.end += read,
            }
        }
        let (start, end) = (self.unread.start, self.unread.start + self.next_frame_bytes());
        self.unread.start = end;
        let mut fields = Fields(&self.input[start + 4..end]);
        let (key, _version) = (fields.number::<2>()?, fields.take(2)?);
        ensure!(key == u64::from(expected), "the broker sent a frame with key {key:#06x}, and not {expected:#06x}");
        Ok(fields)
    }
}
