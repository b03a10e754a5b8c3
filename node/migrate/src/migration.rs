//! The steps of a migration, in order. It may be killed between any two requests, and run again.

use anyhow::{Context, ensure};
use serde_json::Value as Json;

use crate::definitions::{queue_kind, text};
use crate::messages::{self, Count};
use crate::plan::Plan;
use crate::survey::Survey;
use crate::{Mode, Request, Watcher, import, links, live, loans};

pub struct Migration {
    survey: Survey,
    plan: Plan,
}

#[derive(Default)]
pub struct Outcome {
    pub counts: Vec<Count>,
    /// What to do next.
    pub advice: Vec<String>,
    /// It is finished if there are none.
    pub failures: Vec<String>,
}

pub fn check_uninterrupted(watcher: &dyn Watcher) -> anyhow::Result<()> {
    ensure!(!watcher.should_stop(), "interrupted");
    Ok(())
}

impl Migration {
    /// Changes nothing on either side.
    pub fn prepare(request: Request) -> anyhow::Result<Self> {
        let survey = Survey::take(&request)?;
        Ok(Self { plan: Plan::of(&survey)?, survey })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn carry_out(self, watcher: &dyn Watcher) -> Outcome {
        let (mut survey, mut outcome) = (self.survey, Outcome::default());
        if let Err(error) = run(&mut survey, watcher, &mut outcome) {
            outcome.failures.push(format!("{error:#}"));
        }
        // The target's queues log in to the source as the migration's user, for as long as they are federated.
        let is_due = |loan: &loans::Loan| !(loan.is_on_source && survey.live_on_target.contains(&loan.vhost));
        let vhosts = survey.definitions.vhosts();
        let returned = loans::give_back(&mut survey.record, &survey.source, &survey.target, |it| {
            vhosts.contains(&it.vhost) && is_due(it)
        });
        outcome
            .failures
            .extend(returned.err().map(|error| format!("cannot take back the migration's permissions: {error:#}")));
        outcome
    }
}

fn run(survey: &mut Survey, watcher: &dyn Watcher, outcome: &mut Outcome) -> anyhow::Result<()> {
    end_federation(survey, watcher)?;
    loans::note(&mut survey.record, &survey.loans);
    survey.record.save(&survey.target)?;
    watcher.step("Copying definitions");
    let refusals = import::import(&mut survey.definitions, &survey.target).context("cannot copy the definitions")?;
    outcome.failures.extend(refusals.iter().map(|refusal| format!("the target refuses {refusal}")));
    let vhosts = survey.definitions.vhosts();
    for loan in survey.loans.iter().filter(|loan| vhosts.contains(&loan.vhost)) {
        loan.grant(if loan.is_on_source { &survey.source } else { &survey.target })?;
    }
    check_uninterrupted(watcher)?;
    match survey.mode {
        Mode::Live => federate(survey, watcher, outcome),
        Mode::CutOver => cut_over(survey, watcher, outcome),
        Mode::Move => {
            messages::move_all(survey, watcher, outcome)?;
            let advice = "The source's shovels and upstreams still run there, and --cut-over hands them over.";
            outcome.advice.extend((!survey.running_links().is_empty()).then(|| advice.to_owned()));
            Ok(())
        }
    }
}

/// Going back also ends what a live migration the other way has left on the source.
fn end_federation(survey: &mut Survey, watcher: &dyn Watcher) -> anyhow::Result<()> {
    let on_target = if survey.mode == Mode::CutOver { survey.live_on_target.clone() } else { Default::default() };
    for (broker, vhosts) in [(&survey.source, &survey.live_on_source), (&survey.target, &on_target)] {
        for vhost in vhosts {
            watcher.step(&format!("Ending the federation of vhost '{vhost}' on {}", broker.side.name()));
            live::remove(vhost, broker)?;
        }
    }
    survey.live_on_target.retain(|vhost| !on_target.contains(vhost));
    let vhosts = survey.definitions.vhosts();
    loans::give_back(&mut survey.reverse_record, &survey.target, &survey.source, |loan| vhosts.contains(&loan.vhost))
}

fn federate(survey: &mut Survey, watcher: &dyn Watcher, outcome: &mut Outcome) -> anyhow::Result<()> {
    for vhost in survey.definitions.vhosts() {
        let queues =
            survey.on_source.of("queues").iter().filter(|it| it["vhost"] == *vhost && it["auto_delete"] == true);
        let auto_delete: Vec<_> = queues.map(|it| text(it, "name")).filter(|name| !name.starts_with("amq.")).collect();
        survey.live_on_target.insert(vhost.clone());
        live::federate(&vhost, &auto_delete, &survey.source, &survey.target)
            .with_context(|| format!("cannot federate vhost '{vhost}'"))?;
        let is_federated =
            |it: &&Json| it["vhost"] == *vhost && it["auto_delete"] != true && queue_kind(it) != "stream";
        let queues: Vec<_> =
            survey.definitions.of("queues").iter().filter(is_federated).map(|it| text(it, "name")).collect();
        let state = match live::await_links(&vhost, &queues, &survey.target)? {
            true => format!("links running: {}", queues.len()),
            false => "check the links with `rabbitmqctl federation_status`".to_owned(),
        };
        watcher.step(&format!("Federated the queues of vhost '{vhost}'; {state}"));
    }
    outcome
        .advice
        .push("Move the consumers to the target, then the publishers, and then run this with --cut-over.".to_owned());
    Ok(())
}

fn cut_over(survey: &mut Survey, watcher: &dyn Watcher, outcome: &mut Outcome) -> anyhow::Result<()> {
    ensure!(
        outcome.failures.is_empty(),
        "the source's links were left running, since some definitions are missing on the target"
    );
    let running: Vec<_> = survey.running_links().into_iter().cloned().collect();
    if !running.is_empty() {
        watcher.step(&format!("Stopping the source's shovels and upstreams: {}", running.len()));
        links::stop(&running, &mut survey.record, &survey.source, &survey.target)?;
        links::forget(&running, &mut survey.reverse_record, &survey.source)?;
    }
    messages::move_all(survey, watcher, outcome)?;
    if !survey.record.stopped_links.is_empty() {
        ensure!(
            outcome.failures.is_empty(),
            "the shovels and upstreams stay stopped on both sides until all messages have moved"
        );
        watcher.step("Starting the target's shovels and upstreams");
        outcome.failures.extend(links::start(&mut survey.record, &survey.definitions, &survey.target)?);
    }
    Ok(())
}
