//! All that is found out before anything changes: what the source holds, and what of it the target is to get.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use serde_json::Value as Json;

use crate::broker::{Broker, Side};
use crate::definitions::{Definitions, Place, QUEUE_TYPE, place, queue_kind, text};
use crate::links::{self, LinkName, is_link};
use crate::loans::Loan;
use crate::mirrors::{self, Conversion};
use crate::record::Record;
use crate::trust::Trust;
use crate::{Mode, PREFIX, Request, import, live};

const QUEUE_COLUMNS: &str = "name,vhost,type,exclusive,consumers,messages,messages_ready,messages_unacknowledged,\
                             messages_delayed,effective_policy_definition";

pub struct Survey {
    pub mode: Mode,
    pub source: Broker,
    pub target: Broker,
    /// Both as their operators made them, without what migrations have lent or added.
    pub on_source: Definitions,
    pub on_target: Definitions,
    /// What the target is to get.
    pub definitions: Definitions,
    /// The source's queues and their figures, which may lag.
    pub listed: BTreeMap<Place, Json>,
    pub conversion: Conversion,
    pub refusals: Vec<String>,
    pub remarks: Vec<String>,
    pub paused_links: BTreeSet<LinkName>,
    pub record: Record,
    /// That of a migration the other way, which the source holds.
    pub reverse_record: Record,
    /// The vhosts that a live migration federates.
    pub live_on_source: BTreeSet<String>,
    pub live_on_target: BTreeSet<String>,
    pub loans: Vec<Loan>,
}

impl Survey {
    pub fn take(request: &Request) -> anyhow::Result<Self> {
        let trust = Trust::load(request.authorities_file.as_deref())?;
        let source = Broker::reach(Side::Source, &request.from, &trust, request.patience)?;
        let target = Broker::reach(Side::Target, &request.to, &trust, request.patience)?;
        ensure!(!source.is_among(&target.ids), "--from and --to lead to the same cluster");
        let (mut on_source, mut on_target) = (Definitions::export(&source)?, Definitions::export(&target)?);
        on_source.add_vhost_descriptions(&source)?;
        let (record, reverse_record) = (Record::find(&on_target, &source)?, Record::find(&on_source, &target)?);
        for (record, is_reverse) in [(&record, false), (&reverse_record, true)] {
            for loan in &record.loans {
                loan.hide_in(if loan.is_on_source != is_reverse { &mut on_source } else { &mut on_target });
            }
        }
        if let Some(unknown) = request.vhosts.iter().find(|vhost| !on_source.vhosts().contains(vhost)) {
            bail!("the source has no vhost '{unknown}'");
        }
        let mut definitions = on_source.clone();
        definitions.keep_what_is_copied();
        if !request.vhosts.is_empty() {
            definitions.keep_vhosts(&request.vhosts);
        }
        let vhosts = definitions.vhosts();
        let [live_on_source, live_on_target] =
            [&on_source, &on_target].map(|it| live::vhosts(it).into_iter().filter(|it| vhosts.contains(it)).collect());
        let queues =
            source.api.list(&format!("queues?columns={QUEUE_COLUMNS}"))?.into_iter().map(|it| (place(&it), it));
        let listed = queues.filter(|((vhost, name), _)| vhosts.contains(vhost) && !name.starts_with(PREFIX)).collect();
        let (conversion, refusals, remarks, loans) = Default::default();
        let paused_links = links::paused(&source, &definitions, [&record, &reverse_record])?;
        let mut survey = Self {
            mode: request.mode,
            source,
            target,
            on_source,
            on_target,
            definitions,
            listed,
            conversion,
            refusals,
            remarks,
            paused_links,
            record,
            reverse_record,
            live_on_source,
            live_on_target,
            loans,
        };
        survey.adapt_to_target()?;
        survey.loans = survey.needed_loans();
        Ok(survey)
    }

    fn adapt_to_target(&mut self) -> anyhow::Result<()> {
        let (definitions, target) = (&mut self.definitions, &self.target);
        // Another password or other tags would lock the migration out.
        if self.on_target.has_user(&target.credentials.user) {
            definitions.of_mut("users").retain(|user| user["name"] != *target.credentials.user);
        }
        for policy in definitions.of_mut("policies") {
            live::reveal_upstream_to(policy);
            if self.mode != Mode::CutOver && self.live_on_target.contains(text(policy, "vhost")) {
                live::hide_upstream_from(policy);
            }
        }
        if target.mirrors_queues() {
            mirrors::keep_mirroring(definitions, &self.on_target);
        } else {
            self.conversion = mirrors::convert(definitions, &self.listed);
            // The target's default type may be another.
            for queue in definitions.of_mut("queues").iter_mut().filter(|queue| queue["arguments"].is_object()) {
                queue["arguments"][QUEUE_TYPE] = queue_kind(queue).into();
            }
        }
        (self.refusals, self.remarks) = import::screen(definitions, target)?;
        Ok(())
    }

    /// A user that the broker does not store, as with LDAP, can be given nothing.
    fn needed_loans(&self) -> Vec<Loan> {
        let (from, to) = (&self.source.credentials.user, &self.target.credentials.user);
        let mut loans = Vec::new();
        for vhost in &self.definitions.vhosts() {
            let on_source = Loan::unless_permitted(true, vhost, from, self.on_source.permissions(vhost, from));
            let after_import = self.definitions.permissions(vhost, to).or(self.on_target.permissions(vhost, to));
            let on_target = Loan::unless_permitted(false, vhost, to, after_import);
            loans.extend(on_source.filter(|_| self.on_source.has_user(from)));
            loans.extend(on_target.filter(|_| self.on_target.has_user(to)));
        }
        loans
    }

    /// Those that a cut-over hands over.
    pub fn running_links(&self) -> Vec<&Json> {
        self.definitions
            .of("parameters")
            .iter()
            .filter(|it| is_link(it) && !self.paused_links.contains(&LinkName::of(it)))
            .collect()
    }

    /// A figure of a queue of the source.
    pub fn figure(&self, queue: &Json, name: &str) -> Option<u64> {
        self.listed.get(&place(queue))?[name].as_u64()
    }
}
