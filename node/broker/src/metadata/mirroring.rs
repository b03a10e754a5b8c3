//! The changes that give one cluster another's definitions: all but its nodes, its placement and its short-lived queues.

use std::cmp::Ordering;

use super::{
    Annotation, Author, Binding, Change, Command, Destination, Limit, LinkNote, Metadata, Provision, QueueDefinition,
    Role, SiteChange, Source, Vhost, VhostProfile,
};
use crate::{Name, Refusal};

/// The vhosts that are copied, or all if it is empty. The others are left as they are.
pub type Scope = [Name];

pub fn covers(scope: &Scope, vhost: &str) -> bool {
    scope.is_empty() || scope.iter().any(|name| **name == *vhost)
}

/// Each key of two sorted lists whose values differ, with the wanted value.
fn differences<K: Ord, V: PartialEq>(
    own: impl Iterator<Item = (K, V)>,
    wanted: impl Iterator<Item = (K, V)>,
) -> impl Iterator<Item = (K, Option<V>)> {
    let (mut own, mut wanted) = (own.peekable(), wanted.peekable());
    std::iter::from_fn(move || {
        loop {
            let order = match (own.peek(), wanted.peek()) {
                (Some((had, _)), Some((key, _))) => had.cmp(key),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            if order == Ordering::Less {
                return own.next().map(|(key, _)| (key, None));
            }
            let (had, (key, value)) = (own.next_if(|_| order == Ordering::Equal), wanted.next()?);
            if had.is_none_or(|(_, had)| had != value) {
                return Some((key, Some(value)));
            }
        }
    })
}

impl QueueDefinition {
    /// As its client declared it.
    pub fn unplaced(&self) -> Self {
        Self { id: Default::default(), placement: Default::default(), policies: Default::default(), ..self.clone() }
    }
}

impl Vhost {
    /// A delayed-message exchange brings its own queue.
    fn declared_queues(&self) -> impl Iterator<Item = (&Name, QueueDefinition)> {
        self.queues().filter(|queue| queue.holds_for.is_none()).map(|queue| (&queue.name, queue.unplaced()))
    }

    fn queues_to(&self, wanted: &Self) -> Vec<(Name, Option<QueueDefinition>)> {
        let lasting = wanted.declared_queues().filter(|(_, queue)| queue.outlives_restart());
        differences(self.declared_queues(), lasting).map(|(name, queue)| (name.clone(), queue)).collect()
    }

    fn bindings_differing<'a>(&'a self, wanted: &'a Self) -> impl Iterator<Item = (&'a Binding, Option<()>)> {
        let lasts = |binding: &&Binding| match &binding.destination {
            Destination::Queue(name) => wanted.queue(name).is_ok_and(|queue| queue.outlives_restart()),
            Destination::Exchange(_) => true,
        };
        differences(self.bindings().map(|it| (it, ())), wanted.bindings().filter(lasts).map(|it| (it, ())))
    }

    fn exchange_definitions(&self) -> impl Iterator<Item = (&Name, &super::ExchangeDefinition)> {
        self.exchanges.iter().map(|(name, exchange)| (name, &*exchange.definition))
    }

    fn removals_for(&self, wanted: &Self) -> Vec<Change> {
        let extra = self.bindings_differing(wanted).filter(|(_, wanted)| wanted.is_none());
        let mut changes: Vec<Change> = extra.map(|(binding, _)| Change::Unbind(binding.clone())).collect();
        for (name, _) in self.queues_to(wanted) {
            changes.extend(self.queue(&name).ok().map(|queue| Change::DeleteQueue { name, id: queue.id }));
        }
        let differing = differences(self.exchange_definitions(), wanted.exchange_definitions());
        let present = differing.filter(|(name, _)| self.exchanges.contains_key(*name));
        changes.extend(present.map(|(name, _)| Change::DeleteExchange { name: name.clone(), if_unused: false }));
        changes
    }

    fn additions_for(&self, wanted: &Self) -> Vec<Provision> {
        let mut changes = Vec::new();
        for author in [Author::User, Author::Operator] {
            let policies = |vhost: &Self| {
                vhost.policies(author).iter().map(|it| (it.name.clone(), it.clone())).collect::<Vec<_>>()
            };
            changes.extend(differences(policies(self).into_iter(), policies(wanted).into_iter()).map(
                |(name, policy)| {
                    policy.map_or(Change::ClearPolicy(author, name), |it| Change::SetPolicy(author, (*it).clone()))
                },
            ));
        }
        let exchanges = differences(self.exchange_definitions(), wanted.exchange_definitions());
        changes.extend(exchanges.filter_map(|(_, exchange)| exchange.cloned()).map(Change::DeclareExchange));
        changes.extend(self.queues_to(wanted).into_iter().filter_map(|(_, queue)| queue).map(Change::DeclareQueue));
        changes.extend(self.bindings_differing(wanted).filter_map(|(it, is)| is.map(|()| Change::Bind(it.clone()))));

        let vhost = || self.name.clone();
        let mut all: Vec<_> = changes.into_iter().map(|change| Provision::Change { vhost: vhost(), change }).collect();
        for (user, it) in differences(self.permissions(), wanted.permissions()) {
            all.push(Provision::Permissions { vhost: vhost(), user: user.clone(), permissions: it.cloned() });
        }
        let [own, theirs] =
            [self, wanted].map(|it| it.topic_permissions().map(|(user, exchange, it)| ((user, exchange), it)));
        for ((user, exchange), it) in differences(own, theirs) {
            let (user, exchange) = (user.clone(), exchange.clone());
            all.push(Provision::TopicPermissions { vhost: vhost(), user, exchange, permissions: it.cloned() });
        }
        for ((component, name), value) in differences(self.parameters(), wanted.parameters()) {
            let (component, name) = (component.clone(), name.clone());
            all.push(Provision::Parameter { vhost: vhost(), component, name, value: value.cloned() });
        }
        all
    }

    /// It costs next to nothing, and may say no for one that was changed and changed back.
    fn is_unchanged_since(&self, earlier: &Self) -> bool {
        self.exchanges.ptr_eq(&earlier.exchanges)
            && self.queues.ptr_eq(&earlier.queues)
            && self.grants.ptr_eq(&earlier.grants)
            && self.topic_grants.ptr_eq(&earlier.topic_grants)
            && self.has_parameters_of(earlier)
            && [Author::User, Author::Operator]
                .iter()
                .all(|it| self.policies(*it).iter().eq(earlier.policies(*it).iter()))
    }
}

/// A copy of definitions that belongs to no cluster.
#[derive(Clone)]
pub struct Mirror(Metadata);

impl Default for Mirror {
    fn default() -> Self {
        Self::of(&Metadata::default())
    }
}

impl Mirror {
    pub fn of(metadata: &Metadata) -> Self {
        let mut metadata = metadata.clone();
        (metadata.site.role, metadata.site.copier) = (Role::Standby, 0);
        Self(metadata)
    }

    pub fn metadata(&self) -> &Metadata {
        &self.0
    }

    pub fn apply(&mut self, provisions: Vec<Provision>) -> Result<(), Refusal> {
        let command = Command::Site(SiteChange::Copy { copier: 0, provisions });
        self.0.apply(&Source::default(), command, &mut Vec::new()).map(drop)
    }

    /// Becomes like `wanted`, and returns the changes that took. `earlier` is what it was last made like.
    ///
    /// Each step is worked out after the one before has been made, since a removal can take other things along.
    pub fn follow(
        &mut self,
        wanted: &Metadata,
        earlier: Option<&Metadata>,
        scope: &Scope,
    ) -> Result<Vec<Provision>, Refusal> {
        let has_changed = |vhost: &&Vhost| {
            earlier.and_then(|it| it.vhost(&vhost.name)).is_none_or(|it| !vhost.is_unchanged_since(it))
        };
        let changed: Vec<&Vhost> = wanted.vhosts().filter(|it| covers(scope, &it.name)).filter(has_changed).collect();
        let in_each = |own: &Metadata, changes: &dyn Fn(&Vhost, &Vhost) -> Vec<Provision>| -> Vec<Provision> {
            changed.iter().filter_map(|wanted| Some(changes(own.vhost(&wanted.name)?, wanted))).flatten().collect()
        };
        let removals = |own: &Vhost, wanted: &Vhost| {
            let changes = own.removals_for(wanted).into_iter();
            changes.map(|change| Provision::Change { vhost: own.name.clone(), change }).collect()
        };
        type Step<'a> = &'a dyn Fn(&Metadata) -> Vec<Provision>;
        let steps: [Step<'_>; 4] = [
            &|own| own.users_and_vhosts_for(wanted, scope),
            &|own| in_each(own, &removals),
            &|own| in_each(own, &Vhost::additions_for),
            &|own| own.settings_for(wanted, scope),
        ];
        let mut all = Vec::new();
        for step in steps {
            let provisions = step(&self.0);
            all.extend_from_slice(&provisions);
            self.apply(provisions)?;
        }
        Ok(all)
    }
}

impl Metadata {
    fn users_and_vhosts_for(&self, wanted: &Self, scope: &Scope) -> Vec<Provision> {
        let mut all = Vec::new();
        for (name, user) in differences(self.users.iter(), wanted.users.iter()) {
            all.push(user.cloned().map_or_else(|| Provision::DeleteUser(name.clone()), Provision::PutUser));
        }
        let [own, theirs] =
            [self, wanted].map(|it| it.vhosts().map(|it| (&it.name, (&it.profile, it.default_queue_kind))));
        for (name, wanted) in differences(own, theirs).filter(|(name, _)| covers(scope, name)) {
            // One that is to go loses its protection first.
            let (profile, default_queue_kind) =
                wanted.map_or((VhostProfile::default(), None), |(it, kind)| ((**it).clone(), kind));
            all.push(Provision::PutVhost { name: name.clone(), profile, default_queue_kind });
            all.extend(wanted.is_none().then(|| Provision::DeleteVhost(name.clone())));
        }
        all
    }

    fn settings_for(&self, wanted: &Self, scope: &Scope) -> Vec<Provision> {
        let mut all = Vec::new();
        for ((limit, name), value) in differences(self.limits(), wanted.limits()) {
            if Limit::OF_USERS.contains(limit) || covers(scope, name) {
                all.push(Provision::Limit { limit: *limit, name: name.clone(), value: value.copied() });
            }
        }
        for (name, value) in differences(self.global_parameters(), wanted.global_parameters()) {
            all.push(Provision::GlobalParameter { name: name.clone(), value: value.cloned() });
        }
        let is_covered = |link: &str| {
            let words: Vec<String> = serde_json::from_str(link).unwrap_or_default();
            words.get(1).is_none_or(|vhost| vhost.is_empty() || covers(scope, vhost))
        };
        for (link, note) in differences(self.link_notes.iter(), wanted.link_notes.iter()).filter(|it| is_covered(it.0))
        {
            let annotations = note.map_or(vec![Annotation::Forgotten], LinkNote::annotations);
            all.extend(annotations.into_iter().map(|annotation| Provision::Link { link: link.clone(), annotation }));
        }
        all.extend(
            (self.cluster_name != wanted.cluster_name).then(|| Provision::ClusterName(wanted.cluster_name.clone())),
        );
        all
    }
}
