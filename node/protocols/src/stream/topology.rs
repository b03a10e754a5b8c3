//! Creating and deleting streams and super streams, and saying where they are.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BufMut;
use leveret_broker::access::Permission;
use leveret_broker::metadata::{Change, Command, Declaration};
use leveret_broker::queue::{Answer, ChannelId, Request};

use super::command::{Ask, Call, RESPONSE};
use super::reply::{Status, put_frame, put_list, put_text};
use super::requests::{InHand, permitted};
use super::{Connection, Line};
use crate::trunk::Trunk;
use crate::{Context, Happening, Outgoing};

const NO_LEADER: u16 = u16::MAX;

struct Whereabouts {
    stream: String,
    exists: bool,
    leader: Option<u64>,
    followers: Vec<u64>,
}

/// A request for metadata, while its streams' leaders are being found.
pub struct Survey {
    call: Call,
    streams: Vec<Whereabouts>,
    /// With the position of the stream that each is about.
    awaited: BTreeMap<ChannelId, usize>,
}

/// Where a client like this one, with TLS or without, reaches that node.
pub fn address_of<'a>(node: u64, trunk: &Trunk, cx: &Context<'a>) -> Option<&'a (String, u16)> {
    cx.metadata.roster().member(node)?.profile.stream_addresses[usize::from(trunk.arrival.tls.is_some())].as_ref()
}

impl Connection {
    pub(super) fn see_to_topology(
        &mut self,
        call: Call,
        ask: Ask<'_>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Status> {
        let vhost = trunk.vhost(cx)?;
        match ask {
            Ask::Create { stream, settings } => {
                let declaration = vhost.stream_declaration(&trunk.principal, stream, &settings)?;
                trunk.happened(Happening::QueueDeclared);
                let Declaration::New(queue) = declaration else { return Err(Status::StreamExists) };
                self.propose(
                    call,
                    Command::Change { vhost: vhost.name.clone(), change: Change::DeclareQueue(queue) },
                    trunk,
                );
            }
            Ask::Delete { stream } => {
                let request = Request::Delete { if_unused: false, if_empty: false, by: trunk.principal.name.clone() };
                self.ask(call, permitted(Permission::Configure, stream, trunk, cx)?.id, request, trunk);
            }
            Ask::CreateSuperStream { name, partitions, keys, settings } if partitions.len() == keys.len() => {
                let partitions: Vec<_> = partitions.into_iter().zip(keys).collect();
                let provisions = vhost.to_create_super_stream(&trunk.principal, name, &partitions, &settings)?;
                self.propose(call, Command::Provide(provisions.ok_or(Status::StreamExists)?), trunk);
            }
            Ask::DeleteSuperStream { name } => {
                self.propose(call, Command::Provide(vhost.to_delete_super_stream(&trunk.principal, name)?), trunk);
            }
            Ask::Route { key, super_stream } => {
                let streams = vhost.route_to_streams(super_stream, key, cx.origin).ok_or(Status::NoSuchStream)?;
                trunk.routed_bytes += key.len() + streams.len();
                call.succeed(trunk, |out| put_list(out, streams, |out, name| put_text(out, name)));
            }
            Ask::Partitions { super_stream } => {
                let partitions = vhost.partitions(super_stream).ok_or(Status::NoSuchStream)?;
                trunk.routed_bytes += partitions.iter().map(|(stream, _)| stream.name.len()).sum::<usize>();
                call.succeed(trunk, |out| put_list(out, partitions, |out, (stream, _)| put_text(out, &stream.name)));
            }
            Ask::Metadata { streams } => {
                let mut survey = Survey { call, streams: Vec::new(), awaited: BTreeMap::new() };
                for name in BTreeSet::from_iter(streams) {
                    let stream = vhost.stream(name);
                    if let Some(stream) = stream {
                        let from = self.channels.open(Line::Request, 0, trunk);
                        trunk.outgoing.push(Outgoing::FindReplicas { queue: stream.id, from });
                        survey.awaited.insert(from, survey.streams.len());
                    }
                    let (exists, followers) = (stream.is_some(), Vec::new());
                    survey.streams.push(Whereabouts { stream: name.to_owned(), exists, leader: None, followers });
                }
                if !survey.answer_if_complete(trunk, cx) {
                    self.in_hand = Some(InHand::Surveying(Box::new(survey)));
                }
            }
            _ => return Err(Status::PreconditionFailed),
        }
        Ok(())
    }

    fn propose(&mut self, call: Call, command: Command, trunk: &mut Trunk) {
        let from = self.channels.open(Line::Request, 0, trunk);
        trunk.submit(from, command);
        self.in_hand = Some(InHand::Asking(call, from));
    }
}

impl Survey {
    pub fn note(&mut self, to: ChannelId, answer: Answer) {
        let Some(found) = self.awaited.remove(&to).and_then(|position| self.streams.get_mut(position)) else { return };
        match answer {
            Answer::Replicas { leader, followers } => (found.leader, found.followers) = (leader, followers),
            _ => found.exists = false,
        }
    }

    pub fn answer_if_complete(&self, trunk: &mut Trunk, cx: &Context<'_>) -> bool {
        if !self.awaited.is_empty() {
            return false;
        }
        // This node stands in for a leader that has no listener of the kind.
        let leader_of = |it: &Whereabouts| {
            it.leader.map(|leader| if address_of(leader, trunk, cx).is_some() { leader } else { cx.origin.node })
        };
        let leaders: Vec<Option<u64>> = self.streams.iter().map(leader_of).collect();
        let nodes: BTreeSet<u64> =
            leaders.iter().flatten().chain(self.streams.iter().flat_map(|it| &it.followers)).copied().collect();
        let brokers: Vec<_> = nodes.into_iter().filter_map(|node| Some((node, address_of(node, trunk, cx)?))).collect();
        let reference = |node: u64| brokers.iter().position(|(known, _)| *known == node).map(|at| at as u16);
        put_frame(trunk.output.open(), self.call.key | RESPONSE, |out| {
            out.put_u32(self.call.correlation);
            put_list(out, (0..).zip(&brokers), |out, (reference, (_, (host, port)))| {
                out.put_u16(reference);
                put_text(out, host);
                out.put_u32((*port).into());
            });
            put_list(out, self.streams.iter().zip(leaders), |out, (it, leader)| {
                put_text(out, &it.stream);
                out.put_u16(if it.exists { Status::Ok } else { Status::NoSuchStream } as u16);
                out.put_u16(leader.and_then(reference).unwrap_or(NO_LEADER));
                let followers = it.followers.iter().copied().filter(|node| Some(*node) != leader);
                put_list(out, followers.filter_map(reference), |out, reference| out.put_u16(reference));
            });
        });
        true
    }
}
