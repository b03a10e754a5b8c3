//! From the client's properties to its vhost, and logging in again on an open connection.

use bytes::{BufMut, Bytes};
use leveret_broker::Code;
use leveret_broker::access::Principal;
use leveret_broker::message::TableBuilder;

use super::Connection;
use super::command::{Ask, Call, Command, key};
use super::reply::{Status, put_frame, put_list, put_pairs, put_text};
use super::requests::InHand;
use super::topology::address_of;
use crate::dialect::Dialect;
use crate::heartbeat::Heartbeat;
use crate::login::credentials;
use crate::trunk::Trunk;
use crate::{Context, Mechanism};

/// A client that asks for smaller frames gets these.
const MIN_FRAME_MAX: u32 = 4096;

/// What the client is to send next.
#[derive(Clone, Copy, Default)]
pub enum Opening {
    #[default]
    Credentials,
    Nothing(Call),
    Tune,
    Open,
}

pub fn as_table(pairs: &[(&str, &str)]) -> Bytes {
    let table = pairs.iter().fold(TableBuilder::default(), |table, (name, value)| table.text(name, value));
    Bytes::copy_from_slice(table.table().as_bytes())
}

impl Connection {
    /// Returns whether the command was in turn.
    pub(super) fn go_on_opening(&mut self, command: Command<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> bool {
        match (self.opening, command) {
            (Opening::Credentials, Command::Request(call, Ask::PeerProperties(properties))) => {
                trunk.client_properties = as_table(&properties);
                let settings = trunk.settings.clone();
                call.succeed(trunk, |out| put_pairs(out, settings.announced(cx.metadata)));
            }
            (Opening::Credentials, Command::Request(call, Ask::SaslHandshake)) => {
                let mechanisms: Vec<_> = trunk.mechanisms().map(Mechanism::name).collect();
                call.succeed(trunk, |out| put_list(out, mechanisms, put_text));
            }
            (Opening::Credentials, Command::Request(call, Ask::SaslAuthenticate { mechanism, response })) => {
                self.opening = Opening::Nothing(call);
                match trunk.log_in(mechanism.as_bytes(), response, cx) {
                    Ok(verdict) => {
                        verdict.into_iter().for_each(|is_admitted| self.finish_login(is_admitted, trunk, cx))
                    }
                    Err(_) => self.turn_away(call, Status::UnknownMechanism, trunk, cx),
                }
            }
            (Opening::Tune, Command::Tune { frame_max, heartbeat_seconds }) => {
                trunk.frame_max = if frame_max == 0 { 0 } else { frame_max.max(MIN_FRAME_MAX) };
                trunk.heartbeat_seconds = heartbeat_seconds.try_into().unwrap_or(u16::MAX);
                (trunk.heartbeat, self.opening) = (Heartbeat::new(trunk.heartbeat_seconds, cx.now), Opening::Open);
            }
            (Opening::Open, Command::Request(call, Ask::Open { vhost })) => self.open(call, vhost, trunk, cx),
            (_, Command::Request(call, Ask::Close)) => self.turn_away(call, Status::Ok, trunk, cx),
            _ => return false,
        }
        true
    }

    pub(super) fn finish_login(&mut self, is_admitted: bool, trunk: &mut Trunk, cx: &Context<'_>) {
        let Opening::Nothing(call) = self.opening else { return };
        if !is_admitted {
            return self.turn_away(call, Status::LoginRefused, trunk, cx);
        }
        call.answer(Status::Ok, trunk);
        put_frame(trunk.output.open(), key::TUNE, |out| {
            out.put_u32(trunk.settings.stream_frame_max);
            out.put_u32(trunk.settings.stream_heartbeat_seconds.into());
        });
        self.opening = Opening::Tune;
    }

    fn open(&mut self, call: Call, vhost: &str, trunk: &mut Trunk, cx: &Context<'_>) {
        if let Err(refusal) = trunk.enter_vhost(vhost.as_bytes(), cx) {
            tracing::warn!("closing the connection: {:?}", crate::amqp091::method::reply_text(&refusal));
            // A standby does not refuse access, which many clients take for final.
            let status =
                if refusal.code == Code::ConnectionForced { Status::InternalError } else { Status::VhostRefused };
            return self.turn_away(call, status, trunk, cx);
        }
        let local = trunk.arrival.local;
        let own = address_of(cx.origin.node, trunk, cx).cloned();
        let (host, port) = own.unwrap_or_else(|| (local.ip().to_string(), local.port()));
        call.succeed(trunk, |out| {
            put_pairs(out, [("advertised_host", &*host), ("advertised_port", &port.to_string())])
        });
    }

    pub(super) fn turn_away(&mut self, call: Call, status: Status, trunk: &mut Trunk, cx: &Context<'_>) {
        call.answer(status, trunk);
        self.end(trunk, cx);
    }

    /// With a new token or password, for the same user.
    pub(super) fn log_in_again(
        &mut self,
        call: Call,
        name: &str,
        response: &[u8],
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) {
        let (settings, mechanism) = (trunk.settings.clone(), trunk.credentials.mechanism);
        let status = match credentials(mechanism, response, &settings) {
            _ if name != mechanism.name() => Status::MechanismChanged,
            None if mechanism == Mechanism::External => Status::Ok,
            None => Status::LoginRefused,
            Some((_, token)) if trunk.principal.token().is_some() => match trunk.renew_token(token) {
                Ok(_) => return self.in_hand = Some(InHand::Renewing(call)),
                Err(_) => Status::LoginRefused,
            },
            Some((user, _)) if user != trunk.principal.name.as_bytes() => Status::UserChanged,
            Some((_, password)) => Principal::with_password(cx.metadata, &trunk.principal.name, password)
                .map_or(Status::LoginRefused, |_| Status::Ok),
        };
        if status == Status::Ok {
            return call.answer(status, trunk);
        }
        tracing::warn!("closing the connection: the new credentials are refused: {status:?}");
        self.turn_away(call, status, trunk, cx);
    }
}
