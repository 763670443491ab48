//! What a host's records can and cannot do on this machine.

use std::fs;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::Receiver;
use crate::plan::Download;

/// Each entry is a path, a record and content.
fn records(entries: &[(&str, &str, &str)]) -> String {
    let entry =
        |(path, record, content): &(_, _, _)| format!("\x1etag name\n{path}\x1etag {record}\n{content}");
    format!("\x1etag parent 755\n{}\x1etag end\n", entries.iter().map(entry).collect::<String>())
}

/// Receives into `inner/out`, in reads of three bytes.
fn receive(folder: &Path, arrived: &str, sent: &str) -> Result<String> {
    let destination = folder.join("inner/out");
    let download = Download {
        source: "/a".into(),
        file_destination: destination.clone(),
        folder_destination: destination,
        is_private: false,
    };
    let mut receiver = Receiver::new(download, "tag");
    arrived.as_bytes().chunks(3).try_for_each(|bytes| receiver.push(bytes))?;
    receiver.finish(&hex::encode(Sha256::digest(sent)))
}

#[test]
fn a_folder_is_merged_with_what_is_there() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("inner/out");
    fs::create_dir_all(&out).unwrap();
    fs::write(out.join("local"), "stays").unwrap();
    let sent = records(&[
        ("", "folder 755", ""),
        ("/a b", "folder 755", ""),
        ("/a b/c", "file 644", "\x1eta\0\r\n\x1e"),
        ("/link", "other 777", ""),
    ]);
    assert!(receive(folder.path(), &sent, &sent).unwrap().ends_with("special files: 1"));
    assert_eq!(fs::read(out.join("a b/c")).unwrap(), b"\x1eta\0\r\n\x1e");
    assert!(out.join("local").exists() && out.read_dir().unwrap().count() == 2);
}

#[test]
fn nothing_is_saved_unless_all_has_arrived() {
    let folder = tempfile::tempdir().unwrap();
    let sent = records(&[("", "folder 755", ""), ("/a", "file 644", "one"), ("/b", "file 644", "two")]);
    for lost in 0..sent.len() {
        for arrived in [sent[..lost].to_owned(), format!("{}{}", &sent[..lost], &sent[lost + 1..])] {
            assert!(receive(folder.path(), &arrived, &sent).is_err());
        }
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn no_name_leads_out_of_the_destination() {
    let folder = tempfile::tempdir().unwrap();
    let root = ("", "folder 755", "");
    for entries in [
        vec![("/../x", "file 644", "x")],
        vec![root, ("/..", "folder 755", ""), ("/../x", "file 644", "x")],
        vec![root, ("/.", "file 644", "x")],
        vec![root, ("/a\0", "file 644", "x")],
        vec![root, ("/undeclared/x", "file 644", "x")],
        vec![root, ("/a", "file 644", ""), ("/a/x", "file 644", "x")],
        vec![root, ("/a", "folder 755", ""), ("/a", "file 644", "x")],
        vec![("", "file 644", ""), root],
        vec![],
    ] {
        let sent = records(&entries);
        assert!(receive(folder.path(), &sent, &sent).is_err(), "{entries:?}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
