//! What the cluster records of shovels and federation links beside their definitions: which nodes run any, which are
//! paused, and how far they have come.

use serde::{Deserialize, Serialize};

use super::{Member, Metadata, Provision, Roster};
use crate::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkNote {
    /// Tells a shovel from an earlier one of its name.
    pub life: u64,
    pub is_paused: bool,
    pub bookmark: Option<Bookmark>,
}

impl LinkNote {
    /// Those that make it, whatever was there before.
    pub(super) fn annotations(&self) -> Vec<Annotation> {
        let always = [Annotation::Begun(self.life), Annotation::Paused(self.is_paused)];
        always.into_iter().chain(self.bookmark.map(Annotation::Bookmark)).collect()
    }
}

/// Where a shovel goes on when it starts again, on whichever node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// A digest of the source that it holds for.
    pub source: u64,
    pub next_offset: Option<u64>,
    /// Until it has an offset: when it first asked a stream for what comes next, in seconds.
    pub since: Option<u64>,
    /// How many messages it moves before it deletes itself.
    pub remaining: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Annotation {
    Begun(u64),
    Paused(bool),
    Bookmark(Bookmark),
    Forgotten,
}

impl Metadata {
    pub fn link_note(&self, link: &str) -> LinkNote {
        self.link_notes.get(link).copied().unwrap_or_default()
    }

    pub(super) fn annotate(&mut self, link: Name, annotation: Annotation) {
        let note = match annotation {
            Annotation::Begun(life) => LinkNote { life, ..LinkNote::default() },
            Annotation::Paused(is_paused) => LinkNote { is_paused, ..self.link_note(&link) },
            Annotation::Bookmark(bookmark) => LinkNote { bookmark: Some(bookmark), ..self.link_note(&link) },
            Annotation::Forgotten => LinkNote::default(),
        };
        if note == LinkNote::default() {
            self.link_notes.remove_mut(&link);
        } else {
            self.link_notes.insert_mut(link, note);
        }
    }

    pub(super) fn link_provisions(&self) -> impl Iterator<Item = Provision> {
        self.link_notes.iter().flat_map(|(link, note)| {
            note.annotations().into_iter().map(|annotation| Provision::Link { link: link.clone(), annotation })
        })
    }
}

impl Roster {
    /// Every node shares the links out among these in the same way.
    pub fn link_hosts(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_off_links)
    }

    /// What `node` reports. It cannot reach those that are `down`, and has waited long enough for those that are `gone`.
    ///
    /// Only a host relieves another, and a node becomes one only if it reaches them all or all are gone. So two nodes
    /// that cannot reach each other do not take the links from each other in turn.
    pub fn share_links(&mut self, node: u64, is_willing: bool, down: &[u64], gone: &[u64]) {
        let hosts: Vec<u64> = self.link_hosts().map(|member| member.profile.id).collect();
        let is_left_alone = is_willing && hosts.iter().all(|host| gone.contains(host));
        let is_host =
            is_left_alone || is_willing && (hosts.contains(&node) || hosts.iter().all(|it| !down.contains(it)));
        for member in &mut self.members {
            if member.profile.id == node {
                member.is_off_links = !is_host;
            } else if is_host && gone.contains(&member.profile.id) {
                member.is_off_links = true;
            }
        }
    }
}
