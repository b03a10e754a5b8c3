//! Files of definitions.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use super::prelude::*;
use crate::control::MAX_REQUEST_BYTES;

/// Escaping can make a request twice as long.
const MAX_FILE_BYTES: usize = MAX_REQUEST_BYTES / 2 - 1024;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Cluster, ["export_definitions <file> --format:json|JSON=json",
        "Write users, vhosts, topology and policies to a file, or to standard output for -",
        "Exporting definitions in JSON to a file at \"{file}\" ..."], export),
    verb(CTL, Trust, ["import_definitions [file] --format:json|JSON=json --skip-if-unchanged",
        "Read them from a file or from standard input; importing again changes nothing",
        "Importing definitions in JSON ..."], import),
];

fn export(call: &Call) -> Result<Answer> {
    let definitions = format!("{}\n", call.get("definitions")?);
    if call.word("file") == "-" {
        io::stdout().write_all(definitions.as_bytes())?;
        return Ok(Answer::Written);
    }
    // It holds the hashes of passwords.
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(call.word("file"));
    let written = file.and_then(|mut file| file.write_all(definitions.as_bytes()));
    written
        .map(|()| Answer::Done)
        .map_err(|error| failure(BAD_DATA, format!("cannot write {}: {error}", call.word("file"))))
}

fn import(call: &Call) -> Result<Answer> {
    let (path, mut content) = (call.optional("file").filter(|path| *path != "-"), String::new());
    let mut read = |source: &mut dyn Read| source.take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut content);
    let length = match path {
        Some(path) => File::open(path).and_then(|mut file| read(&mut file)),
        None => read(&mut io::stdin()),
    };
    let refuse = |cause: String| failure(BAD_DATA, format!("cannot import {}: {cause}", path.unwrap_or("the input")));
    if length.map_err(|error| refuse(error.to_string()))? > MAX_FILE_BYTES {
        return Err(refuse(format!("it may have at most {MAX_FILE_BYTES} bytes")));
    }
    let reply = call.request("POST definitions?report=true", content.trim_start_matches('\u{feff}').to_owned())?;
    let is_invalid = reply.status < 500;
    call.accept("", reply)
        .map(|_| Answer::Done)
        .map_err(|error| if is_invalid { refuse(error.to_string()) } else { error })
}
