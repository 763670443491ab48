//! What is sent and what is removed.

use super::{Findings, anchors, purge};
use crate::base::Platform;
use crate::plan::{Access, Exclusions, File, Folder, Part, Plan, Step, Task, Tree};

fn file(path: &str, size: usize) -> File {
    File { path: path.into(), content: "x".repeat(size).into(), access: Access::default() }
}

/// A name that ends with a slash is a folder.
fn folder(root: &str, names: &str) -> Part {
    let mut tree =
        Tree { folders: vec![Folder { path: root.into(), ..Folder::default() }], files: Vec::new() };
    for path in names.split_whitespace().map(|name| format!("{root}/{name}")) {
        match path.strip_suffix('/') {
            Some(path) => tree.folders.push(Folder { path: path.into(), ..Folder::default() }),
            None => tree.files.push(file(&path, 1)),
        }
    }
    Part { tree, root: Some(root.into()), ..Part::default() }
}

fn files(files: Vec<File>) -> Part {
    Part { tree: Tree { folders: Vec::new(), files }, ..Part::default() }
}

fn plan(parts: Vec<Part>) -> Plan {
    Plan::Steps { elevated: false, steps: vec![Step::new("a", "a", Task::Place(parts))] }
}

/// Purges `/srv/app`, a link to `/data/app`, which holds the names `on_host`.
fn removed(source: &str, exclude: &[&str], others: Vec<Part>, on_host: &str, platform: Platform) -> String {
    let purge = Some(Exclusions(exclude.iter().map(|pattern| (*pattern).to_owned()).collect()));
    let plan = plan([vec![Part { purge, ..folder("/srv/app", source) }], others].concat());
    let mut records = vec!["L/data".to_owned(), "M/".into(), r"M/data/app/my\040disk".into()];
    let resolve = |anchor: String| format!("R/{}", anchor.trim_start_matches('/').replace("srv/", "data/"));
    records.extend(anchors(&plan).into_iter().map(|anchor| resolve(anchor.replace("./", "data/"))));
    records.push("P".into());
    for (section, is_folder) in [("D", true), ("F", false)] {
        let names = on_host.split_whitespace().filter(|name| name.ends_with('/') == is_folder);
        records.push(section.into());
        records.extend(names.map(|name| format!("./{}", name.trim_end_matches('/').replace('+', " "))));
    }
    let removals =
        purge::choose(&plan, plan.steps()[0].parts(), records.join("\0").as_bytes(), platform).unwrap();
    let paths: Vec<String> = removals.iter().flat_map(purge::Removal::paths).collect();
    paths.join(" ").replace("/data/app/", "")
}

#[test]
fn a_purge_removes_what_a_folder_holds_before_the_folder() {
    let on_host = "a old old.d/ old.d/x/ old.d/x/y sub/ sub/b sub/c";
    assert_eq!(
        removed("a sub/ sub/b", &[], vec![], on_host, Platform::Unix),
        "sub/c old.d/x/y old.d/x old old.d"
    );
}

#[test]
fn a_purge_makes_way_for_a_name_of_the_other_kind() {
    assert_eq!(removed("a b/ b/c", &[], vec![], "a/ a/x b", Platform::Unix), "a/x a b");
}

#[test]
fn a_purge_spares_what_is_excluded_and_the_folders_that_hold_it() {
    let exclude = ["*.log\r\n!gone.log\r\n", "/cache/", "!cache/in"];
    let on_host = "a gone.log x/ x/kept.log x/y cache/ cache/in x/cache/ x/cache/z";
    assert_eq!(removed("a", &exclude, vec![], on_host, Platform::Unix), "x/cache/z x/cache x/y gone.log");
}

#[test]
fn a_purge_spares_mounts_our_own_folders_and_other_destinations_however_they_are_spelt() {
    let others = vec![
        files(vec![file("/data/app/conf/one", 1), file("./app/two", 1), file("/srv/app/link/three", 1)]),
        folder("/srv/app/plugins", "p"),
        folder("/srv", "app/ app/four"),
    ];
    let on_host =
        "a conf/ conf/one conf/x two link plugins/ plugins/q four my+disk/ my+disk/m .tfboot-0123456789/ y";
    assert_eq!(removed("a", &[], others, on_host, Platform::Unix), "conf/x y");
}

#[test]
fn on_windows_a_name_in_another_case_is_the_same_name() {
    let purged = |platform| removed("Readme", &["*.log"], vec![], "README A.LOG", platform);
    assert_eq!([purged(Platform::Windows), purged(Platform::Unix)], ["", "A.LOG README"]);
}

#[test]
fn only_large_content_is_withheld_and_only_until_the_host_lacks_it() {
    let plan = plan(vec![files(vec![file("/a", 2 << 20), file("/b", 1 << 20), file("/c", 10)])]);
    let (parts, mut findings) = (plan.steps()[0].parts(), Findings::default());
    let withheld =
        |findings: &Findings| findings.items(parts).iter().map(|item| item.is_withheld).collect::<Vec<_>>();
    assert_eq!(withheld(&findings), [true, true, false]);
    findings.same.insert(0);
    findings.learn(&plan, 0, None, Platform::Unix).unwrap();
    assert_eq!(withheld(&findings), [true, false, false]);
    assert_eq!(findings.summary(parts), "Files: 2 changed (/b, /c), 1 unchanged");
    assert!(findings.learn(&plan, 0, None, Platform::Unix).is_err(), "asking again would never end");
}
