//! The researcher's part of `sguard data export`. On a login host, it goes through a session.

use std::ffi::OsString;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use rustix::process::geteuid;
use serde_json::{Value, json};
use sguard_data::export::{self, Requested};
use sguard_data::files_and_size;
use sguard_policy::Policy;
use sguard_policy_file::Loaded;
use sguard_session::{Chooser, Session, Wish, own_program};
use sguard_sys::terminal;
use sguard_types::text::{printable, quoted};

use super::{print_list, warn};
use crate::data::display::Rows;
use crate::output::{Output, merged};

const JOB_NAME: &str = "sguard-export";

pub fn ask(
    files: &[PathBuf],
    to: Option<PathBuf>,
    reason: String,
    wish: Wish,
    is_summary: bool,
    out: &mut Output,
) -> Result<bool> {
    let policy = Loaded::live(None)?.policy;
    if let Some(session) = session_for(&policy, files, wish)? {
        return ask_in(&session, files, to, reason, out);
    }
    let mut rows = Rows::new(out);
    let report = |path: &_, scanned: &_| rows.add_scanned(path, scanned);
    let requested = export::ask(&policy, files, to, reason, (!is_summary).then_some(report))?;
    let Requested { id, store, to, files, bytes } = &requested;
    let what = format!("{} from store {}, to {to}", files_and_size(*files, *bytes), quoted(store));
    let mut text = format!("export {id} is waiting for a steward: {what}. ");
    text += "Do not change the files until they are released.";
    text += &policy.contact.map_or(String::new(), |it| format!(" Send the export's id to {it}."));
    rows.finish(&requested, text)?;
    Ok(true)
}

/// All files of an export are in one store, so the first decides.
fn session_for<'p>(
    policy: &'p Policy,
    files: &[PathBuf],
    wish: Wish,
) -> Result<Option<Session<'p>>> {
    let Some(first) = files.first().filter(|_| !geteuid().is_root()) else { return Ok(None) };
    let chooser = Chooser::new(policy)?;
    match chooser.is_in_lasting_home(first)? {
        true => chooser.session(wish).map(Some),
        false => chooser.session_for(first, wish),
    }
}

fn ask_in(
    session: &Session,
    files: &[PathBuf],
    to: Option<PathBuf>,
    reason: String,
    out: &mut Output,
) -> Result<bool> {
    let mut words: Vec<OsString> = vec![own_program().into(), "data".into(), "export".into()];
    words.push(format!("--reason={reason}").into());
    words.extend(out.json.then(|| "--json".into()));
    // A file's name can identify a patient, and so is shown only on a terminal.
    words.extend((terminal::outputs_are_terminals() != [true; 2]).then(|| "--summary".into()));
    if let Some(to) = to {
        words.extend(["--to".into(), path::absolute(to)?.into()]);
    }
    for file in files {
        words.push(path::absolute(file)?.into());
    }
    Ok(session.run(JOB_NAME, &words, &mut out.to)?.success())
}

pub fn list(out: &mut Output) -> Result<bool> {
    let policy = Loaded::live(None)?.policy;
    let own = export::own_requests(&policy, warn)?.into_iter();
    let mut rows =
        Vec::from_iter(own.map(|(store, id, it)| merged(json!({ "id": id, "store": store }), it)));
    let (chooser, mut is_complete) = (Chooser::new(&policy)?, true);
    for session in chooser.sessions_for_all_stores() {
        if !add_rows_of(&session, &mut rows)? {
            warn(&format!("some exports of class \"{}\" may be left out", session.class));
            is_complete = false;
        }
    }
    if !is_complete && let Some(open) = chooser.like_open_session()? {
        warn("with a session open, you may see only the exports in its stores; end it to see all");
        add_rows_of(&open, &mut rows)?;
    }
    let if_empty = if is_complete {
        "you have no export in the stores that you can see from here"
    } else {
        "no other export was found"
    };
    print_list(rows.into_iter().map(|row| (row.clone(), line(&row))), if_empty, out)?;
    Ok(is_complete)
}

/// Gives false if the session has failed, and has said why.
fn add_rows_of(session: &Session, rows: &mut Vec<Value>) -> Result<bool> {
    let words = ["data", "export", "list", "--json"].map(OsString::from);
    let (command, mut output) = ([&[own_program().into()], &words[..]].concat(), Vec::new());
    if !session.run(JOB_NAME, &command, &mut output)?.success() {
        return Ok(false);
    }
    // A site's task prolog can print lines before the command's own.
    let start = output.iter().position(|&byte| byte == b'{').unwrap_or_default();
    let mut document: Value =
        serde_json::from_slice(&output[start..]).context("cannot read the session's answer")?;
    let mut found: Vec<Value> = serde_json::from_value(document["exports"].take())?;
    found.retain(|row| !rows.contains(row));
    rows.extend(found);
    Ok(true)
}

fn line(row: &Value) -> String {
    let [id, store, state] =
        ["id", "store", "state"].map(|key| row[key].as_str().unwrap_or_default());
    let by = row["by"].as_str().map(|name| format!(" by {name}")).unwrap_or_default();
    let note = row["note"].as_str().map(|text| format!(": {text}")).unwrap_or_default();
    printable(&format!("{id} from store {} is {state}{by}{note}", quoted(store)), 1000)
}
