//! Changes of members and of leaders, as text.

use std::io::{self, Write};

use leveret_server::operations::{Leaders, MemberChanges, RefusedChange};

use super::status::{write_nodes, write_queues};
use crate::output::write_line;
use crate::terminal::{counted, write_table};

pub fn write_members(out: &mut dyn Write, changes: &MemberChanges, is_addition: bool) -> io::Result<()> {
    let MemberChanges { node, changed, refused } = changes;
    let change = if is_addition { "added to" } else { "removed from" };
    let summary = format!("Node {node} is {change} {}", counted(changed.len(), "queue"));
    match changed.is_empty() {
        true => write_line(out, format!("{summary}."))?,
        false => write_queues(out, format!("{summary}; replicas follow in the background:"), changed)?,
    }
    if !refused.is_empty() {
        let row = |RefusedChange { queue, reason }: &_| [&queue.vhost, &queue.name, reason].map(String::clone);
        write_line(out, "Refused:")?;
        write_table(out, ["VHOST", "QUEUE", "REASON"], 3, refused.iter().map(row))?;
    }
    Ok(())
}

pub fn write_leaders(out: &mut dyn Write, Leaders { moved, unmoved, nodes }: &Leaders) -> io::Result<()> {
    writeln!(out, "Moved the lead of {}.\n", counted(moved, "queue"))?;
    write_nodes(out, nodes)?;
    if !unmoved.is_empty() {
        writeln!(out)?;
    }
    write_queues(out, "The lead of these should have moved, and has not:", unmoved)
}
