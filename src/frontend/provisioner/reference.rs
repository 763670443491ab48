//! Keeps `docs/reference.md` in step with the arguments' declarations.

use super::connection::{ConnectionBlock, SshArgument};
use crate::flavour::{FLAVOURS, RunOptions};
use crate::schema::Arguments;
use crate::schema::reference::section;

const INTRODUCTION: &str = "# Argument reference

<!-- Generated from the declarations in src/. To update: UPDATE_DOCS=1 cargo test --lib reference -->

An empty string counts as unset, except for `content`. A duration is written like `\"90s\"` or
`\"1h30m\"`, or as a number of seconds. Local paths may start with `~`. Secret values are masked
in output.
";

fn markdown() -> String {
    let shared = [RunOptions::fields(), SshArgument::fields()].concat();
    let mut page = INTRODUCTION.to_owned();
    for flavour in &FLAVOURS {
        let mut own = (flavour.fields)();
        own.retain(|field| shared.iter().all(|common| common.name != field.name));
        page += &section(&format!("## `provisioner \"{}\"`", flavour.name), &own);
    }
    page + &section("## Both provisioners", &shared) + &section("## `connection`", &ConnectionBlock::fields())
}

#[test]
fn the_committed_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, markdown()).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap();
    assert!(committed == markdown(), "run: UPDATE_DOCS=1 cargo test --lib reference");
}
