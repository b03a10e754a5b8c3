//! TLS for clients, HTTP and peers, and the PROXY protocol.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {}
