//! The keys of TLS and the PROXY protocol.

use crate::Config;
use crate::settings::Settings;

pub(super) fn read(_: &mut Settings, _: &mut Config) {}
