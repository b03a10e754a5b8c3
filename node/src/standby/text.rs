//! A site's status and its changes of role, as text.

use std::io::{self, Write};

use leveret_server::standby::{CopyStatus, Follower, SET_ASIDE_FOLDER, SetAside, SiteReport, SiteStatus};

use crate::output::write_line;
use crate::terminal::{counted, moment, write_table};

/// A queue that is further behind is listed unasked.
const NOTABLE_LAG_SECONDS: f64 = 5.0;

fn seconds(lag: Option<f64>) -> String {
    lag.map(|lag| format!("{lag:.1} s")).unwrap_or_default()
}

fn write_copies<'a>(out: &mut dyn Write, copies: impl Iterator<Item = &'a CopyStatus>) -> io::Result<()> {
    let row = |it: &CopyStatus| {
        let note = it.error.clone().or(it.as_of.is_none().then(|| "not yet copied whole".to_owned()));
        let [vhost, name, kind] = [&it.queue.vhost, &it.queue.name, &it.kind].map(String::clone);
        let (as_of, behind) = (it.as_of.map(moment), it.lag_messages.map(|count| count.to_string()));
        let [note, as_of, behind] = [note, as_of, behind].map(Option::unwrap_or_default);
        [vhost, name, kind, note, as_of, seconds(it.lag_seconds), it.messages.to_string(), behind]
    };
    let rows: Vec<_> = copies.map(row).collect();
    if !rows.is_empty() {
        writeln!(out)?;
        write_table(out, ["VHOST", "QUEUE", "TYPE", "NOTE", "AS OF", "LAG", "MESSAGES", "BEHIND"], 5, rows)?;
    }
    Ok(())
}

fn write_lag(out: &mut dyn Write, status: &SiteStatus) -> io::Result<()> {
    let at_least = if status.queues.iter().any(|queue| queue.lag_messages.is_none()) { "at least " } else { "" };
    match (status.lag_seconds, status.lag_messages) {
        (None, _) => writeln!(out, "Lag: nothing has been copied yet")?,
        (lag, Some(messages)) => writeln!(out, "Lag: {at_least}{}, {}", counted(messages, "message"), seconds(lag))?,
        (lag, None) => writeln!(out, "Lag: {}; how many messages that is, only the primary knows", seconds(lag))?,
    }
    if status.incomplete_queues > 0 {
        writeln!(out, "Not yet copied whole: {}", counted(status.incomplete_queues, "queue"))?;
    }
    write_vhosts(out, status)
}

fn write_vhosts(out: &mut dyn Write, status: &SiteStatus) -> io::Result<()> {
    for (heading, vhosts) in [
        ("Vhosts in `standby.vhosts` that the primary lacks", &status.missing_vhosts),
        ("Vhosts of the primary that are not copied, and that a takeover leaves unserved", &status.uncopied_vhosts),
    ] {
        if !vhosts.is_empty() {
            write_line(out, format!("{heading}: '{}'", vhosts.join("', '")))?;
        }
    }
    Ok(())
}

pub fn write_status(out: &mut dyn Write, status: &SiteStatus, lists_all: bool) -> io::Result<()> {
    writeln!(out, "Role: {}", status.role.replace('_', " "))?;
    if let Some(connection) = status
        .primary
        .as_ref()
        .map(|it| format!("Following: {it}"))
        .or(status.error.as_ref().map(|it| format!("Not connected: {it}")))
    {
        write_line(out, connection)?;
        write_lag(out, status)?;
        let is_late =
            |it: &CopyStatus| status.primary.is_some() && it.lag_seconds.is_none_or(|lag| lag > NOTABLE_LAG_SECONDS);
        write_copies(out, status.queues.iter().filter(|it| lists_all || it.error.is_some() || is_late(it)))?;
    } else if status.standbys.is_empty() {
        writeln!(out, "No standby is connected.")?;
    } else {
        let row = |it: &Follower| [it.standby.clone(), seconds(Some(it.lag_seconds)), it.lag_messages.to_string()];
        write_table(out, ["STANDBY", "LAG", "BEHIND"], 1, status.standbys.iter().map(row))?;
    }
    if !status.set_aside.is_empty() {
        writeln!(out, "\nWhat only this site held is set aside in these backups:")?;
        let row = |SetAside { node, file }: &SetAside| [node.clone(), file.clone()];
        write_table(out, ["NODE", "FILE"], 2, status.set_aside.iter().map(row))?;
    }
    Ok(())
}

fn write_contents(out: &mut dyn Write, SiteReport { is_done, links, status }: &SiteReport) -> io::Result<()> {
    if *links > 0 {
        let tense = if *is_done { "start" } else { "will start" };
        writeln!(out, "Shovels and federation links that {tense} here, unless paused: {links}")?;
    }
    if status.role == "standby" {
        write_lag(out, status)?;
    }
    write_copies(out, status.queues.iter())
}

pub fn write_rehearsal(out: &mut dyn Write, report: &SiteReport) -> io::Result<()> {
    writeln!(out, "This is what a promotion would serve now. This site goes on following.")?;
    write_contents(out, report)
}

pub fn write_promotion(out: &mut dyn Write, report: &SiteReport) -> io::Result<()> {
    let summary = match report.is_done {
        true => "This site is the primary. It lacks whatever the old primary did after the times below.",
        false if report.status.primary.is_some() => {
            "This site will become the primary, without whatever the other does after the times below. That one is \
             still in reach: `leveret standby switchover` would lose nothing."
        }
        false => "This site will become the primary, without whatever the other has done that has not come here.",
    };
    writeln!(out, "{summary}")?;
    write_contents(out, report)
}

pub fn write_switchover(out: &mut dyn Write, report: &SiteReport) -> io::Result<()> {
    if report.is_done {
        let scope = if report.status.uncopied_vhosts.is_empty() { "" } else { " in the vhosts that were copied" };
        writeln!(
            out,
            "This site is the primary, with all that the old one had{scope}. To have that one follow, run \
             `leveret standby demote` there."
        )?;
        return write_vhosts(out, &report.status);
    }
    let primary = report.status.primary.as_deref().unwrap_or_default();
    write_line(
        out,
        format!(
            "The site of {primary} will close all its connections and stop its links, and this one will take over."
        ),
    )?;
    write_lag(out, &report.status)
}

pub fn write_demotion(out: &mut dyn Write, report: &SiteReport) -> io::Result<()> {
    let summary = match (report.is_done, report.status.role.as_str()) {
        (true, _) => "This site is a standby.",
        (false, "primary") => {
            "This site is serving as a primary. It will close all its connections and become a standby."
        }
        (false, _) => "This site will become a standby.",
    };
    writeln!(
        out,
        "{summary} Its definitions and queues become the primary's. Whatever only this site holds is first set \
                   aside, in the `{SET_ASIDE_FOLDER}` folder of a data directory; `leveret standby status` lists the files."
    )
}
