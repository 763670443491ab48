//! Files that are already right, `validate`, `on_change`, and going back.

use std::sync::atomic::Ordering::SeqCst;

use crate::files::AWKWARD;
use crate::lab::{Host, Lab, Relay, SSH_PORT, check_each, hcl, noise, wait_until};
use crate::outcomes::reboot;

pub fn file(destination: &str, content: &str, more: &str) -> String {
    format!("file {{\ndestination = {}\ncontent = {}\n{more}\n}}\n", hcl(destination), hcl(content))
}

pub fn source(source: &str, destination: &str, more: &str) -> String {
    format!("file {{\nsource = \"{source}\"\ndestination = \"{destination}\"\n{more}\n}}\n")
}

/// Every name under a folder, with its kind and access. For a file, also its time and content.
pub fn snapshot(host: &Host, folder: &str) -> String {
    host.sh(&format!(
        "cd {folder}; {{ find . -exec stat -c '%N %F %a %u:%g' {{}} +; find . -type f -exec stat -c '%n %Y' {{}} + -exec cksum {{}} +; }} | sort"
    ))
}

/// Hosts whose `sh` is dash or bash, and one with only BusyBox.
pub fn on_each_host(test: impl Fn(&Lab, &Host)) {
    check_each(["dash", "bash", "busybox"], |sh| {
        let lab = Lab::new();
        let host = lab.host();
        if sh == "busybox" {
            host.become_minimal();
        } else {
            host.sh(&format!("ln -sf {sh} /usr/bin/sh"));
            host.start_sshd(SSH_PORT, "");
        }
        test(&lab, &host);
        assert_eq!(host.leftovers(), "");
    });
}

#[test]
fn a_file_that_is_right_is_left_alone_and_the_changed_ones_are_named() {
    on_each_host(|lab, host| {
        for name in ["a", "b c", "-d", ".e", "new\nline", "back\\slash", "sub/a"] {
            lab.write(format!("tree/{name}"), name);
        }
        lab.write("tree/binary", noise(300_000, 1));
        host.sh("echo old >/srv/target; ln -s target /srv/link");
        let blocks = source("tree/", "/srv/tree", "")
            + &file(
                &format!("/srv/{}", AWKWARD.replace('/', "")),
                "x",
                "mode = \"0640\"\nowner = \"plain:\"",
            )
            + &file("/srv/link", "through", "");
        let apply = || lab.bootstrap(&lab.login("root"), &blocks);
        apply().succeeds().says("Files: 10 changed, 0 unchanged");
        let stamps = || host.sh("find /srv -exec stat -c '%n %i %y %z' {} +");
        let before = stamps();
        apply().succeeds().says("Files: 0 changed, 10 unchanged");
        assert_eq!(stamps(), before);

        host.sh("cd /srv/tree; printf x >a; cp .e ./-d");
        apply().succeeds().says("Files: 2 changed (/srv/tree/-d, /srv/tree/a), 8 unchanged");
        assert_eq!(host.sh("cd /srv/tree; cat a ./-d"), "a-d");
    });
}

#[test]
fn a_file_with_the_right_content_and_the_wrong_access_is_changed() {
    on_each_host(|lab, host| {
        let block = file("/srv/a", "x", "mode = \"0640\"\nowner = \"plain:ops\"");
        check_each(
            [
                "true",
                "chmod 644 /srv/a",
                "chown 0 /srv/a",
                "chgrp 0 /srv/a",
                "mv /srv/a /srv/b; ln -s b /srv/a; chown -h ops /srv/a",
            ],
            |drift| {
                host.sh(drift);
                lab.bootstrap(&lab.login("root"), &block).succeeds().says("1 changed");
                assert_eq!(host.sh("stat -c '%a %u:%g' /srv/a"), "640 5003:5002\n");
            },
        );
    });
}

#[test]
fn large_content_that_the_host_has_is_not_sent_again() {
    let (lab, host) = Lab::with_host();
    lab.write("tree/large-0", noise(10_000_000, 0));
    lab.write("tree/large-1", noise(5_000_000, 1));
    for number in 0..300 {
        lab.write(format!("tree/small/{number}"), noise(10_000, number));
    }
    let apply = |more: &str, summary: &str| {
        let relay = Relay::plain(SSH_PORT);
        let arguments =
            source("tree", "/srv", "after_install = true\nmode = \"0600\"") + "sudo = true\n" + more;
        let outcome = lab.bootstrap(&lab.login_at("deploy", relay.port), &arguments);
        outcome.succeeds().says(summary).says_once("Upload 302 files: done");
        assert!(host.bytes("/srv/tree/large-1") == noise(5_000_000, 1));
        relay.counts.bytes_up.load(SeqCst) / 1_000_000
    };
    assert_eq!(apply("", "302 changed"), 18);
    assert_eq!(apply("", "0 changed, 302 unchanged"), 0);
    lab.write("tree/small/7", "new");
    assert_eq!(apply("", "1 changed (/srv/tree/small/7)"), 0);
    let spoils = r#"install { inline = ["printf x | dd of=/srv/tree/large-1 conv=notrunc"] }"#;
    assert_eq!(apply(spoils, "1 changed (/srv/tree/large-1)"), 5);
}

#[test]
fn validate_checks_the_new_copy_before_it_is_placed() {
    on_each_host(|lab, host| {
        host.sh("mkdir '/srv/my app'; cd '/srv/my app'; echo good old >checked; echo old >beside; touch -t 200101010000 *");
        let before = snapshot(host, "/srv");
        let check =
            r#"validate = "grep -q old '/srv/my app/checked' && sh -c 'grep good \"%s\"' && test -s '%s'""#;
        let apply = |content| {
            let blocks = file("/srv/my app/beside", "new", "")
                + &file("/srv/new/a", "", "")
                + &file("/srv/my app/checked", content, check);
            lab.bootstrap(&lab.login("root"), &blocks)
        };
        apply("bad").fails().says("validate refused the new checked, with exit code 1");
        assert_eq!(snapshot(host, "/srv"), before);
        assert_eq!(apply("good new").succeeds().host_lines(), ["good new"]);
        assert!(apply("good new").succeeds().host_lines().is_empty());
    });
}

#[test]
fn going_back_restores_replaced_and_purged_files_and_removes_new_ones() {
    on_each_host(|lab, host| {
        host.sh(
            "cd /srv; mkdir -p app/gone/deep app/was-folder; echo a >app/a; echo x >app/gone/deep/.x; echo f >app/was-file; ln -s /etc app/link
             echo t >target; ln -s target link; echo m >mounted; : >point; mount --bind mounted point
             chown -R plain app/gone app/a; chmod 750 app/gone; chmod 4640 app/a; find . -type f -exec touch -t 200101010000 {} +",
        );
        for name in ["a", "new/deep/b", "was-file/c", "was-folder"] {
            lab.write(format!("app/{name}"), "new");
        }
        let before = snapshot(host, "/srv");
        let others = source("app/", "/srv/app", "purge = true")
            + &file("/srv/link", "new", "")
            + &file("/srv/point", "new", "");
        let is_new = "test ! -e /srv/app/gone -a -e /srv/app/was-file/c && grep -q new /srv/target && exit 9";
        check_each([format!("validate = \"{is_new}\""), format!("on_change = [\"{is_new}\"]")], |hook| {
            let blocks =
                others.clone() + &file("/srv/made/late", "new", &format!("after_install = true\n{hook}"));
            let outcome = lab.bootstrap(
                &lab.login("root"),
                &format!("{blocks}accept_exit_codes = [9]\ninline = [\"touch /srv/ran\"]"),
            );
            outcome.fails().says("failed with exit code 9").says("The old files are back");
            assert_eq!(snapshot(host, "/srv"), before);
        });
        lab.bootstrap(&lab.login("root"), &(others + &file("/srv/made/late", "new", "validate = \"true\"")))
            .succeeds();
    });
}

#[test]
fn on_change_runs_once_after_installing_and_checking_and_only_for_a_change() {
    let (lab, host) = Lab::with_host();
    let apply = |contents: [&str; 3]| {
        let blocks = file("a", contents[0], "on_change = [\"echo reload $A\"]\nvalidate = \"echo check\"")
            + &file("b", contents[1], "on_change = [\"echo reload $A\"]\nvalidate = \"echo check\"")
            + &file("c", contents[2], "on_change = [\"echo restart\"]");
        let more =
            "environment = { A = \"it\" }\ninstall { inline = [\"echo install\"] }\ninline = [\"echo run\"]";
        lab.bootstrap(&lab.login("plain"), &(blocks + more)).succeeds().host_lines().join(", ")
    };
    assert_eq!(apply(["1", "1", "1"]), "install, check, reload it, restart, run");
    assert_eq!(apply(["1", "1", "1"]), "install, run");
    assert_eq!(apply(["1", "2", "1"]), "install, check, reload it, run");
    assert_eq!(apply(["1", "2", "2"]), "install, check, restart, run");
    assert_eq!(host.leftovers(), "");
}

#[test]
fn on_change_follows_the_rules_of_inline_and_a_failure_leaves_the_file_counted_as_changed() {
    let (lab, host) = Lab::with_host();
    host.write("/srv/a", "old");
    let apply = |content, commands: &str| {
        let step = format!(
            "step {{\nsudo = true\n{}}}",
            file("/srv/a", content, &format!("on_change = [{commands}]"))
        );
        lab.bootstrap(&lab.login("deploy"), &step)
    };
    apply("new", r#""echo reload", "false | cat", "echo never""#)
        .fails()
        .says("inline entry 2")
        .never_says("never");
    assert_eq!(host.read("/srv/a"), "old");
    // The service has read the new file, and must now read the old one again.
    assert_eq!(apply("old", r#""echo reload""#).succeeds().host_lines(), ["reload"]);
    assert!(
        apply("old", r#""echo reload""#).succeeds().host_lines().is_empty() && host.leftovers().is_empty()
    );
}

#[test]
fn a_run_that_is_interrupted_loses_neither_a_reload_nor_the_old_file() {
    let (lab, host) = Lab::with_host();
    let blocks =
        |verdict| file("/srv/a", "new", &format!("validate = \"{verdict}\"\non_change = [\"echo reload\"]"));
    check_each([("true", "new"), ("false", "old")], |(verdict, content)| {
        host.write("/srv/a", "old");
        let running = lab.start_bootstrap(
            &lab.login("root"),
            &(blocks(verdict) + r#"install { inline = ["sleep 600"] }"#),
        );
        wait_until("the install step runs", || host.is_running("sleep 600"));
        running.interrupt();
        running.finish().fails();
        let outcome = lab.bootstrap(&lab.login("root"), &blocks(verdict));
        outcome.says("still count as changed");
        assert_eq!((outcome.host_lines() == ["reload"], &*host.read("/srv/a")), (verdict == "true", content));
        assert_eq!(host.leftovers(), "");
    });
}

#[test]
fn the_old_file_comes_back_after_a_reboot_in_between() {
    let (lab, host) = Lab::with_host();
    host.write("/srv/a", "old");
    let install = "install {\ninline = [\"true\"]\nexpect_reboot = true\n}";
    let mut running =
        lab.start_bootstrap(&lab.login("root"), &(file("/srv/a", "new", "validate = \"false\"") + install));
    running.wait_for("the host is to reboot");
    reboot(&host, "second-boot\n");
    running.finish().fails().says(r#""Validate /srv/a" failed"#);
    assert_eq!(host.read("/srv/a"), "old");
}

#[test]
fn a_template_with_a_secret_is_private_unless_it_has_a_mode_and_costs_no_output() {
    let (mut lab, host) = Lab::with_host();
    lab.set_variable("KEY", "MARKER-key");
    lab.write("t.hbs", "name = web\nkey = {{secret_env \"KEY\"}}\n");
    host.write("/srv/a", "was public");
    let template =
        |path, more| format!("file {{\ntemplate = \"t.hbs\"\ndestination = \"{path}\"\n{more}\n}}\n");
    let blocks =
        template("/srv/a", "") + &template("/srv/b", "mode = \"0640\"") + "inline = [\"cat /srv/a\"]\n";
    lab.bootstrap(&lab.login("root"), &blocks).fails().says(r#"line 2: "KEY" is not in secret_environment"#);
    let outcome = lab.bootstrap(&lab.login("root"), &(blocks + "secret_environment = [\"KEY\"]"));
    assert_eq!(outcome.succeeds().host_lines(), ["name = web", "key = [masked]"]);
    assert_eq!([host.access("/srv/a"), host.access("/srv/b")], ["600 0:0", "640 0:0"]);
    assert!(host.read("/srv/a").contains("MARKER-key"));
}

#[test]
fn two_steps_that_fill_one_folder_keep_their_changes_apart() {
    let (lab, host) = Lab::with_host();
    lab.write("a/a", "");
    lab.write("b/b", "");
    let steps = |commands: &str| {
        let second = source("b/", "/srv/app", &format!("on_change = [\"{commands}\"]"));
        format!("step {{\n{}}}\nstep {{\n{second}}}", source("a/", "/srv/app", "validate = \"true\""))
    };
    let running = lab.start_bootstrap(&lab.login("root"), &steps("sleep 600"));
    wait_until("the reload runs", || host.is_running("sleep 600"));
    running.interrupt();
    running.finish().fails();
    assert_eq!(lab.bootstrap(&lab.login("root"), &steps("echo reload")).succeeds().host_lines(), ["reload"]);
}

#[test]
fn a_file_that_cannot_be_replaced_does_not_keep_the_others_from_going_back() {
    let (lab, host) = Lab::with_host();
    host.sh("cd /srv; echo old | tee a b c; mount --bind -o ro b b");
    for name in ["a", "b", "c"] {
        lab.write(format!("app/{name}"), "new");
    }
    lab.bootstrap(&lab.login("root"), &source("app/", "/srv", "on_change = [\"true\"]"))
        .fails()
        .says("The old files are back");
    assert_eq!((host.sh("cat /srv/?"), host.leftovers()), ("old\n".repeat(3), String::new()));
}

#[test]
fn a_run_without_checks_settles_what_an_earlier_run_has_left() {
    let (lab, host) = Lab::with_host();
    let apply =
        |content, check, more| lab.bootstrap(&lab.login("plain"), &(file("a", content, check) + more));
    apply("first", "validate = \"true\"", r#"install { inline = ["false"] }"#).fails();
    apply("second", "", "").succeeds();
    apply("third", "validate = \"false\"", "").fails();
    assert_eq!((host.read("/home/plain/a"), host.leftovers()), ("second".into(), String::new()));
}
