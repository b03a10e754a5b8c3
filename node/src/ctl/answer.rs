//! What a verb has to say, and how each formatter prints it.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::call::Call;
use crate::output::{Output, write_line};
use crate::terminal::printable;

pub enum Answer {
    Done,
    /// The verb has written all that is to be written.
    Written,
    /// Lines for people, and a document for programs.
    Report(Vec<String>, Value),
    Table(Table),
}

pub struct Table {
    headings: Vec<String>,
    rows: Vec<Vec<Value>>,
    is_aligned: bool,
}

impl Answer {
    pub fn line(line: String, document: Value) -> Self {
        Self::Report(vec![line], document)
    }

    pub fn value(call: &Call, line: String) -> Self {
        Self::line(line.clone(), json!({ "result": "ok", "node": call.node(), "value": line }))
    }

    /// A column is the name of a field, or `HEADING=PATH` with a path such as `queue/name`.
    pub fn table<'a>(rows: &[Value], columns: impl IntoIterator<Item = &'a str>) -> Self {
        let columns: Vec<_> =
            columns.into_iter().map(|column| column.split_once('=').unwrap_or((column, column))).collect();
        let cell = |row: &Value, path| row.pointer(&format!("/{path}")).filter(|cell| !cell.is_null()).cloned();
        let row = |row| columns.iter().map(|(_, path)| cell(row, path).unwrap_or("".into())).collect();
        let headings = columns.iter().map(|(heading, _)| (*heading).to_owned()).collect();
        Self::Table(Table { headings, rows: rows.iter().map(row).collect(), is_aligned: false })
    }

    /// For the tables that RabbitMQ prints as `pretty_table` unless it is told otherwise.
    pub fn aligned(self) -> Self {
        if let Self::Table(table) = self { Self::Table(Table { is_aligned: true, ..table }) } else { self }
    }

    pub fn print(self, call: &Call) -> io::Result<()> {
        let output = Output { is_json: call.formatter() == "json" };
        match self {
            Self::Written => Ok(()),
            Self::Done => output.print(&json!({ "result": "ok", "node": call.node() }), |_| Ok(())),
            Self::Report(lines, document) => {
                output.print(&document, |out| lines.iter().try_for_each(|line| write_line(out, line)))
            }
            Self::Table(table) => {
                let field = |(heading, cell): (&String, &Value)| (heading.clone(), json_cell(heading, cell));
                let object = |row: &Vec<Value>| table.headings.iter().zip(row).map(field).collect();
                let objects: Vec<Map<_, _>> = table.rows.iter().filter(|_| output.is_json).map(object).collect();
                output.print(&objects, |out| table.write(out, call))
            }
        }
    }
}

impl Table {
    fn write(&self, out: &mut dyn Write, call: &Call) -> io::Result<()> {
        let has_headings = !(self.rows.is_empty() || call.has("silent") || call.has("no-table-headers"));
        let cells = self.rows.iter().map(|row| row.iter().map(|cell| printable(text(cell))).collect());
        let rows: Vec<Vec<_>> = has_headings.then(|| self.headings.clone()).into_iter().chain(cells).collect();
        let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.headings.len()).map(width).collect();
        for row in &rows {
            let join = |between, write: &dyn Fn(&String, usize) -> String| {
                row.iter().zip(&widths).map(|(cell, width)| write(cell, *width)).collect::<Vec<_>>().join(between)
            };
            let padded = |cell: &String, width: usize| format!("{cell}{}", " ".repeat(width - cell.chars().count()));
            match (call.formatter(), self.is_aligned) {
                ("csv", _) => writeln!(out, "{}", join(",", &|cell, _| format!("\"{}\"", cell.replace('"', "\"\"")))),
                ("pretty_table", _) | ("", true) => writeln!(out, "│ {} │", join(" │ ", &padded)),
                _ => writeln!(out, "{}", row.join("\t")),
            }?;
        }
        Ok(())
    }
}

/// Lists and tables are written as Erlang writes them, which is what scripts parse.
pub fn text(value: &Value) -> String {
    fn term(value: &Value) -> String {
        match value {
            Value::Array(items) => format!("[{}]", items.iter().map(term).collect::<Vec<_>>().join(",")),
            Value::Object(fields) => {
                let pairs = fields.iter().map(|(key, value)| format!("{{{},{}}}", json!(key), term(value)));
                format!("[{}]", pairs.collect::<Vec<_>>().join(","))
            }
            scalar => scalar.to_string(),
        }
    }
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(", ")),
        other => term(other),
    }
}

fn json_cell(heading: &str, cell: &Value) -> Value {
    match (heading, cell) {
        ("arguments" | "client_properties", Value::Object(_)) => typed(cell).1,
        ("effective_policy_definition", Value::Object(fields)) => fields.iter().map(|pair| json!(pair)).collect(),
        _ => cell.clone(),
    }
}

/// An AMQP table is a list of name, type and value.
fn typed(value: &Value) -> (&'static str, Value) {
    let field = |(name, value)| {
        let (kind, value) = typed(value);
        json!([name, kind, value])
    };
    match value {
        Value::Object(fields) => ("table", fields.iter().map(field).collect()),
        Value::Array(items) => ("array", items.iter().map(|item| json!(typed(item))).collect()),
        Value::Number(number) => (if number.is_f64() { "double" } else { "long" }, value.clone()),
        Value::String(_) => ("longstr", value.clone()),
        Value::Bool(_) => ("bool", value.clone()),
        Value::Null => ("void", value.clone()),
    }
}
