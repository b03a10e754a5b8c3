//! A blocking client of AMQP 1.0 with one link, and as much of the protocol as the benchmark needs.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::amqp::Uri;
use crate::dial::dial;

const OPEN: u8 = 0x10;
const BEGIN: u8 = 0x11;
const ATTACH: u8 = 0x12;
pub const FLOW: u8 = 0x13;
pub const TRANSFER: u8 = 0x14;
pub const DISPOSITION: u8 = 0x15;
const DETACH: u8 = 0x16;
const CLOSE: u8 = 0x18;
const SOURCE: u8 = 0x28;
const TARGET: u8 = 0x29;
const SASL_INIT: u8 = 0x41;
const SASL_OUTCOME: u8 = 0x44;
pub const NULL: &[u8] = &[0x40];
pub const TRUE: &[u8] = &[0x41];
pub const FALSE: &[u8] = &[0x42];
pub const WINDOW: u32 = 1 << 30;
const FRAME_MAX: usize = 128 << 10;
const READ_BYTES: usize = 256 << 10;

pub fn uint(number: u32) -> [u8; 5] {
    let [a, b, c, d] = number.to_be_bytes();
    [0x70, a, b, c, d]
}

/// `code` is that of a binary, a string or a symbol with a long length.
pub fn long(code: u8, bytes: &[u8]) -> Vec<u8> {
    [&[code][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn list(descriptor: u8, fields: &[&[u8]]) -> Vec<u8> {
    let counted = [&(fields.len() as u32).to_be_bytes()[..], &fields.concat()].concat();
    [&[0x00, 0x53, descriptor][..], &long(0xd0, &counted)].concat()
}

pub fn frame(descriptor: u8, fields: &[&[u8]], payload: &[u8]) -> Vec<u8> {
    let performative = list(descriptor, fields);
    let length = (8 + performative.len() + payload.len()) as u32;
    [&length.to_be_bytes()[..], &[2, u8::from(descriptor >= SASL_INIT), 0, 0], &performative, payload].concat()
}

/// Takes the next value's format code and bytes. A described one has its descriptor for a code.
pub fn value<'a>(rest: &mut &'a [u8]) -> Result<(u8, &'a [u8])> {
    let mut take = |length: usize| rest.split_off(..length).context("the broker sent a value that ends too soon");
    let code = take(1)?[0];
    let length = match code >> 4 {
        0x0 => return Ok((number(value(rest)?).unwrap_or(0) as u8, value(rest)?.1)),
        0x4 => 0,
        fixed @ 0x5..=0x9 => 1 << (fixed - 0x5),
        0xa | 0xc | 0xe => take(1)?[0].into(),
        _ => u32::from_be_bytes(take(4)?.try_into()?) as usize,
    };
    let count_bytes = match code >> 4 {
        0xc => 1,
        0xd => 4,
        _ => 0,
    };
    Ok((code, take(length)?.get(count_bytes..).unwrap_or_default()))
}

/// `None` for a null.
pub fn number((code, bytes): (u8, &[u8])) -> Option<u32> {
    (code != NULL[0]).then(|| bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
}

pub struct Frame<'a> {
    pub descriptor: u8,
    fields: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn fields<const N: usize>(&self) -> [(u8, &'a [u8]); N] {
        let mut rest = self.fields;
        std::array::from_fn(|_| if rest.is_empty() { (NULL[0], rest) } else { value(&mut rest).unwrap_or_default() })
    }
}

pub struct Client {
    socket: BufReader<TcpStream>,
    frame: Vec<u8>,
    /// From the broker's `begin`.
    pub first_incoming_id: u32,
    pub remote_window: u32,
}

impl Client {
    pub fn attach(uri: &Uri, address: &str, is_receiver: bool, timeout: Duration) -> Result<Self> {
        let socket = dial(&uri.address, timeout).with_context(|| format!("cannot connect to {}", uri.address))?;
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        let mut client = Self { socket, frame: Vec::new(), first_incoming_id: 0, remote_window: 0 };
        let (text, response) = (|text: &str| long(0xb1, text.as_bytes()), format!("\0{}\0{}", uri.user, uri.password));
        client.greet(3, &frame(SASL_INIT, &[&long(0xb3, b"PLAIN"), &long(0xb0, response.as_bytes())], &[]))?;
        ensure!(client.await_frame(SASL_OUTCOME)?.fields().map(number) == [Some(0)], "the broker refused the login");
        let host = text(&format!("vhost:{}", uri.vhost));
        client.greet(0, &frame(OPEN, &[&text("leveret-bench"), &host, &uint(FRAME_MAX as u32)], &[]))?;
        client.send(&frame(BEGIN, &[NULL, &uint(0), &uint(WINDOW), &uint(WINDOW)], &[]))?;
        let [_, first_id, window] = client.await_frame(BEGIN)?.fields().map(|field| number(field).unwrap_or(0));
        (client.first_incoming_id, client.remote_window) = (first_id, window);
        let [source, target] = [(SOURCE, is_receiver), (TARGET, !is_receiver)].map(|(descriptor, is_theirs)| {
            if is_theirs { list(descriptor, &[&text(address)]) } else { list(descriptor, &[]) }
        });
        let (role, unsettled) = (if is_receiver { TRUE } else { FALSE }, [0x50, 0]);
        client.send(&frame(
            ATTACH,
            &[&text("bench"), &uint(0), role, &unsettled, NULL, &source, &target, NULL, NULL, &uint(0)],
            &[],
        ))?;
        client.await_frame(ATTACH)?;
        Ok(client)
    }

    fn greet(&mut self, protocol: u8, first_frame: &[u8]) -> Result<()> {
        let (own, mut theirs) = ([b'A', b'M', b'Q', b'P', protocol, 1, 0, 0], [0; 8]);
        self.send(&own)?;
        self.socket.read_exact(&mut theirs)?;
        ensure!(theirs == own, "the broker does not speak AMQP 1.0");
        self.send(first_frame)
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.get_mut().write_all(bytes).context("the broker takes nothing more")
    }

    pub fn has_input(&self) -> bool {
        !self.socket.buffer().is_empty()
    }

    fn read(&mut self) -> Result<u8> {
        loop {
            let mut header = [0; 8];
            self.socket.read_exact(&mut header).context("the broker has gone silent")?;
            let length = u32::from_be_bytes(header[..4].try_into()?) as usize;
            ensure!((8..=FRAME_MAX).contains(&length) && header[4] == 2, "the broker sent a malformed frame");
            self.frame.resize(length - 8, 0);
            self.socket.read_exact(&mut self.frame).context("the broker has gone silent")?;
            if !self.frame.is_empty() {
                return Ok(value(&mut &self.frame[..])?.0);
            }
        }
    }

    fn current(&self) -> Result<Frame<'_>> {
        let mut payload = &self.frame[..];
        let (descriptor, fields) = value(&mut payload)?;
        if (DETACH..=CLOSE).contains(&descriptor) {
            let words: String =
                fields.iter().map(|byte| if byte.is_ascii_graphic() { char::from(*byte) } else { ' ' }).collect();
            bail!("the broker has ended the link: {}", words.trim());
        }
        Ok(Frame { descriptor, fields, payload })
    }

    pub fn next_frame(&mut self) -> Result<Frame<'_>> {
        self.read().and_then(|_| self.current())
    }

    fn await_frame(&mut self, descriptor: u8) -> Result<Frame<'_>> {
        while self.next_frame()?.descriptor != descriptor {}
        self.current()
    }

    pub fn close(mut self) -> Result<()> {
        self.send(&frame(CLOSE, &[], &[]))?;
        while self.read()? != CLOSE {}
        Ok(())
    }
}
