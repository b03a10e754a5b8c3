//! TLS and the PROXY protocol.
