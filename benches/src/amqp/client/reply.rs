//! The methods that a broker sends, with only the fields that are used.

use std::fmt;

#[derive(Debug, PartialEq)]
pub enum Reply {
    /// `product` includes the version.
    Start {
        product: Option<String>,
    },
    Tune {
        frame_bytes: u32,
    },
    ConnectionOpenOk,
    ConnectionCloseOk,
    Blocked {
        reason: String,
    },
    Unblocked,
    ChannelOpenOk,
    ChannelCloseOk,
    Closed(Closed),
    ExchangeDeclareOk,
    ExchangeDeleteOk,
    DeclareOk {
        messages: u32,
    },
    BindOk,
    DeleteOk,
    QosOk,
    ConsumeOk,
    Cancel,
    Return {
        code: u16,
        text: String,
    },
    Deliver {
        delivery_tag: u64,
        redelivered: bool,
    },
    Ack {
        delivery_tag: u64,
        multiple: bool,
    },
    Nack {
        delivery_tag: u64,
    },
    SelectOk,
    Other {
        class: u16,
        method: u16,
    },
}

/// The broker's reason for closing the channel or the connection.
#[derive(Debug, PartialEq)]
pub struct Closed {
    what: &'static str,
    code: u16,
    text: String,
}

impl Closed {
    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the broker closed the {}: {} {}", self.what, self.code, self.text)
    }
}

impl std::error::Error for Closed {}

impl Reply {
    /// `None` if the payload is cut short.
    #[inline]
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut fields = Fields(payload);
        Some(match (fields.short()?, fields.short()?) {
            (10, 10) => {
                let _version = fields.short()?;
                Self::Start { product: product(Fields(fields.long_bytes()?)) }
            }
            (10, 30) => {
                let _channels = fields.short()?;
                Self::Tune { frame_bytes: fields.long()? }
            }
            (10, 41) => Self::ConnectionOpenOk,
            (10, 50) => Self::Closed(Closed { what: "connection", code: fields.short()?, text: fields.short_text()? }),
            (10, 51) => Self::ConnectionCloseOk,
            (10, 60) => Self::Blocked { reason: fields.short_text()? },
            (10, 61) => Self::Unblocked,
            (20, 11) => Self::ChannelOpenOk,
            (20, 40) => Self::Closed(Closed { what: "channel", code: fields.short()?, text: fields.short_text()? }),
            (20, 41) => Self::ChannelCloseOk,
            (40, 11) => Self::ExchangeDeclareOk,
            (40, 21) => Self::ExchangeDeleteOk,
            (50, 11) => {
                let _queue = fields.short_bytes()?;
                Self::DeclareOk { messages: fields.long()? }
            }
            (50, 21) => Self::BindOk,
            (50, 41) => Self::DeleteOk,
            (60, 11) => Self::QosOk,
            (60, 21) => Self::ConsumeOk,
            (60, 30) => Self::Cancel,
            (60, 50) => Self::Return { code: fields.short()?, text: fields.short_text()? },
            (60, 60) => {
                let _consumer_tag = fields.short_bytes()?;
                Self::Deliver { delivery_tag: fields.long_long()?, redelivered: fields.byte()? & 1 != 0 }
            }
            (60, 80) => Self::Ack { delivery_tag: fields.long_long()?, multiple: fields.byte()? & 1 != 0 },
            (60, 120) => Self::Nack { delivery_tag: fields.long_long()? },
            (85, 11) => Self::SelectOk,
            (class, method) => Self::Other { class, method },
        })
    }
}

/// Finds the name and version among the server's properties. Only a label, so an odd value just ends the search.
fn product(mut table: Fields) -> Option<String> {
    let (mut product, mut version) = (None, None);
    while let Some((name, value)) = table.entry() {
        match name {
            b"product" => product = Some(text(value)),
            b"version" => version = Some(text(value)),
            // Its product and version name the RabbitMQ that it is compatible with.
            b"leveret_version" => return Some(format!("Leveret {}", text(value))),
            _ => {}
        }
    }
    Some([product?].into_iter().chain(version).collect::<Vec<_>>().join(" "))
}

/// These texts end up on a terminal.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, " ")
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn short(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn long(&mut self) -> Option<u32> {
        self.take(4)?.try_into().ok().map(u32::from_be_bytes)
    }

    fn long_long(&mut self) -> Option<u64> {
        self.take(8)?.try_into().ok().map(u64::from_be_bytes)
    }

    fn short_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.byte()?;
        self.take(length.into())
    }

    fn long_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.long()?;
        self.take(length as usize)
    }

    fn short_text(&mut self) -> Option<String> {
        self.short_bytes().map(text)
    }

    /// A table entry's name and undecoded value.
    fn entry(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        let name = self.short_bytes()?;
        let value = match self.byte()? {
            b'S' | b'F' | b'A' | b'x' => self.long_bytes(),
            b't' | b'b' | b'B' => self.take(1),
            b'I' | b'i' | b'f' => self.take(4),
            b'l' | b'd' | b'T' => self.take(8),
            _ => None,
        };
        Some((name, value?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_close_keeps_the_brokers_words() {
        let Some(Reply::Closed(closed)) = Reply::parse(b"\0\x14\0\x28\x01\x94\x09NOT_FOUND\0\0\0\0") else { panic!() };
        assert!(closed.is_not_found());
        assert_eq!(closed.to_string(), "the broker closed the channel: 404 NOT_FOUND");
    }

    #[test]
    fn a_delivery_cut_short_is_malformed() {
        let payload = b"\0\x3c\0\x3c\x01c\0\0\0\0\0\0\0\x07\x01";
        assert_eq!(Reply::parse(payload), Some(Reply::Deliver { delivery_tag: 7, redelivered: true }));
        assert!((0..payload.len()).all(|cut| Reply::parse(&payload[..cut]).is_none()));
    }

    #[test]
    fn the_product_is_found_among_other_properties() {
        let table = b"\x01aF\0\0\0\0\x07versionS\0\0\0\x011\x01bt\x01\x07productS\0\0\0\x01X";
        assert_eq!(product(Fields(table)).as_deref(), Some("X 1"));
    }
}
