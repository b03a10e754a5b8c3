//! The frames that a client sends, read in place. Each is behind its length, and begins with a key and a version.

use leveret_broker::message::Cursor;
use leveret_broker::queue::StreamStart;

use super::entries::Entries;

pub const LENGTH_BYTES: usize = 4;
/// In the key of an answer.
pub const RESPONSE: u16 = 0x8000;

pub mod key {
    pub const DECLARE_PUBLISHER: u16 = 1;
    pub const PUBLISH: u16 = 2;
    pub const PUBLISH_CONFIRM: u16 = 3;
    pub const PUBLISH_ERROR: u16 = 4;
    pub const QUERY_SEQUENCE: u16 = 5;
    pub const DELETE_PUBLISHER: u16 = 6;
    pub const SUBSCRIBE: u16 = 7;
    pub const DELIVER: u16 = 8;
    pub const CREDIT: u16 = 9;
    pub const STORE_OFFSET: u16 = 10;
    pub const QUERY_OFFSET: u16 = 11;
    pub const UNSUBSCRIBE: u16 = 12;
    pub const CREATE: u16 = 13;
    pub const DELETE: u16 = 14;
    pub const METADATA: u16 = 15;
    pub const METADATA_UPDATE: u16 = 16;
    pub const PEER_PROPERTIES: u16 = 17;
    pub const SASL_HANDSHAKE: u16 = 18;
    pub const SASL_AUTHENTICATE: u16 = 19;
    pub const TUNE: u16 = 20;
    pub const OPEN: u16 = 21;
    pub const CLOSE: u16 = 22;
    pub const HEARTBEAT: u16 = 23;
    pub const ROUTE: u16 = 24;
    pub const PARTITIONS: u16 = 25;
    pub const CONSUMER_UPDATE: u16 = 26;
    pub const COMMAND_VERSIONS: u16 = 27;
    pub const STREAM_STATS: u16 = 28;
    pub const CREATE_SUPER_STREAM: u16 = 29;
    pub const DELETE_SUPER_STREAM: u16 = 30;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable;

impl From<leveret_broker::message::Malformed> for Unreadable {
    fn from(_: leveret_broker::message::Malformed) -> Self {
        Self
    }
}

pub type Pairs<'a> = Vec<(&'a str, &'a str)>;

/// What the answer to a request must repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub key: u16,
    pub correlation: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Request(Call, Ask<'a>),
    Publish {
        publisher: u8,
        entries: Entries<'a>,
    },
    Credit {
        subscription: u8,
        chunks: u16,
    },
    StoreOffset {
        name: &'a str,
        stream: &'a str,
        offset: u64,
    },
    Tune {
        frame_max: u32,
        heartbeat_seconds: u32,
    },
    Heartbeat,
    /// The answer to a consumer update. Without a start, that of the subscription holds.
    Updated {
        correlation: u32,
        start: Option<StreamStart>,
    },
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ask<'a> {
    PeerProperties(Pairs<'a>),
    SaslHandshake,
    SaslAuthenticate {
        mechanism: &'a str,
        response: &'a [u8],
    },
    Open {
        vhost: &'a str,
    },
    Close,
    /// Each a key, and its lowest and highest version.
    CommandVersions(Vec<[u16; 3]>),
    DeclarePublisher {
        publisher: u8,
        name: &'a str,
        stream: &'a str,
    },
    DeletePublisher {
        publisher: u8,
    },
    QuerySequence {
        name: &'a str,
        stream: &'a str,
    },
    Subscribe(Subscribe<'a>),
    Unsubscribe {
        subscription: u8,
    },
    QueryOffset {
        name: &'a str,
        stream: &'a str,
    },
    Create {
        stream: &'a str,
        settings: Pairs<'a>,
    },
    Delete {
        stream: &'a str,
    },
    Metadata {
        streams: Vec<&'a str>,
    },
    Stats {
        stream: &'a str,
    },
    Route {
        key: &'a str,
        super_stream: &'a str,
    },
    Partitions {
        super_stream: &'a str,
    },
    CreateSuperStream {
        name: &'a str,
        partitions: Vec<&'a str>,
        keys: Vec<&'a str>,
        settings: Pairs<'a>,
    },
    DeleteSuperStream {
        name: &'a str,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub subscription: u8,
    pub stream: &'a str,
    pub start: StreamStart,
    pub credit: u16,
    pub properties: Pairs<'a>,
}

/// `None` for a null.
pub(super) fn nullable<'a>(from: &mut Cursor<'a>) -> Result<Option<&'a [u8]>, Unreadable> {
    match from.u16()? {
        u16::MAX => Ok(None),
        length => Ok(Some(from.take(length.into())?)),
    }
}

fn text<'a>(from: &mut Cursor<'a>) -> Result<&'a str, Unreadable> {
    str::from_utf8(nullable(from)?.unwrap_or_default()).map_err(|_| Unreadable)
}

fn texts<'a>(from: &mut Cursor<'a>) -> Result<Vec<&'a str>, Unreadable> {
    (0..from.u32()?).map(|_| text(from)).collect()
}

/// A list that ends its frame. As in RabbitMQ, its count is passed over, and may be left out if it is empty.
fn rest<'a, T>(
    from: &mut Cursor<'a>,
    element: fn(&mut Cursor<'a>) -> Result<T, Unreadable>,
) -> Result<Vec<T>, Unreadable> {
    if !from.0.is_empty() {
        from.u32()?;
    }
    std::iter::from_fn(|| (!from.0.is_empty()).then(|| element(from))).collect()
}

fn pairs<'a>(from: &mut Cursor<'a>) -> Result<Pairs<'a>, Unreadable> {
    rest(from, |from| Ok((text(from)?, text(from)?)))
}

fn start(from: &mut Cursor<'_>) -> Result<Option<StreamStart>, Unreadable> {
    Ok(Some(match from.u16()? {
        0 => return Ok(None),
        1 => StreamStart::First,
        2 => StreamStart::Last,
        3 => StreamStart::Next,
        4 => StreamStart::Offset(from.u64()?),
        5 => StreamStart::Time { ms: from.u64()?.cast_signed().max(0).cast_unsigned() },
        _ => return Err(Unreadable),
    }))
}

impl<'a> Command<'a> {
    /// `frame` is without its length. Bytes after the last field are passed over, since some clients send them.
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Self, Unreadable> {
        const TUNED: u16 = key::TUNE | RESPONSE;
        const UPDATED: u16 = key::CONSUMER_UPDATE | RESPONSE;
        const CLOSED: u16 = key::CLOSE | RESPONSE;
        let from = &mut Cursor(frame);
        Ok(match (from.u16()?, from.u16()?) {
            (key::PUBLISH, version @ (1 | 2)) => {
                Self::Publish { publisher: from.u8()?, entries: Entries::parse(from.0, version == 2)? }
            }
            (key::CREDIT, 1) => Self::Credit { subscription: from.u8()?, chunks: from.u16()? },
            (key::STORE_OFFSET, 1) => Self::StoreOffset { name: text(from)?, stream: text(from)?, offset: from.u64()? },
            (key::TUNE | TUNED, _) => Self::Tune { frame_max: from.u32()?, heartbeat_seconds: from.u32()? },
            (key::HEARTBEAT, 1) => Self::Heartbeat,
            (UPDATED, 1) => {
                let (correlation, _code) = (from.u32()?, from.u16()?);
                Self::Updated { correlation, start: start(from)? }
            }
            (CLOSED, 1) => Self::Closed,
            (key, 1) => Self::Request(Call { key, correlation: from.u32()? }, Ask::decode(key, from)?),
            _ => return Err(Unreadable),
        })
    }
}

impl<'a> Ask<'a> {
    fn decode(key: u16, from: &mut Cursor<'a>) -> Result<Self, Unreadable> {
        Ok(match key {
            key::PEER_PROPERTIES => Self::PeerProperties(pairs(from)?),
            key::SASL_HANDSHAKE => Self::SaslHandshake,
            key::SASL_AUTHENTICATE => {
                let (mechanism, length) = (text(from)?, from.u32()?);
                let response = if length == u32::MAX { &[] } else { from.take(length as usize)? };
                Self::SaslAuthenticate { mechanism, response }
            }
            key::OPEN => Self::Open { vhost: text(from)? },
            key::CLOSE => Self::Close,
            key::COMMAND_VERSIONS => Self::CommandVersions(rest(from, |it| Ok([it.u16()?, it.u16()?, it.u16()?]))?),
            key::DECLARE_PUBLISHER => {
                Self::DeclarePublisher { publisher: from.u8()?, name: text(from)?, stream: text(from)? }
            }
            key::DELETE_PUBLISHER => Self::DeletePublisher { publisher: from.u8()? },
            key::QUERY_SEQUENCE => Self::QuerySequence { name: text(from)?, stream: text(from)? },
            key::SUBSCRIBE => Self::Subscribe(Subscribe {
                subscription: from.u8()?,
                stream: text(from)?,
                start: start(from)?.ok_or(Unreadable)?,
                credit: from.u16()?,
                properties: pairs(from)?,
            }),
            key::UNSUBSCRIBE => Self::Unsubscribe { subscription: from.u8()? },
            key::QUERY_OFFSET => Self::QueryOffset { name: text(from)?, stream: text(from)? },
            key::CREATE => Self::Create { stream: text(from)?, settings: pairs(from)? },
            key::DELETE => Self::Delete { stream: text(from)? },
            key::METADATA => Self::Metadata { streams: rest(from, text)? },
            key::STREAM_STATS => Self::Stats { stream: text(from)? },
            key::ROUTE => Self::Route { key: text(from)?, super_stream: text(from)? },
            key::PARTITIONS => Self::Partitions { super_stream: text(from)? },
            key::CREATE_SUPER_STREAM => Self::CreateSuperStream {
                name: text(from)?,
                partitions: texts(from)?,
                keys: texts(from)?,
                settings: pairs(from)?,
            },
            key::DELETE_SUPER_STREAM => Self::DeleteSuperStream { name: text(from)? },
            _ => return Err(Unreadable),
        })
    }
}
