//! Steps, changes, purging and downloads on a Windows host.

use std::fs;

use crate::changes::{file, snapshot, source};
use crate::downloads::{download, mode};
use crate::lab::windows::{WINRM_PORT, winrm_login};
use crate::lab::{Lab, check_each, noise};
use crate::winrm::setting;

#[test]
fn steps_run_in_order_in_their_folders() {
    let (lab, _host) = setting(Lab::new(), "");
    let arguments = format!(
        r#"
            environment = {{ A = "outer" }}
            inline      = ["'first'"]
            step {{
              working_directory = "work [1]"
              environment       = {{ B = "own" }}
              {}
              inline = ["\"$env:A $env:B $([IO.File]::ReadAllText('a'))\""]
            }}
            step {{
              reconnect = true
              unless    = "$true"
              inline    = ["'never'"]
            }}
            step {{
              working_directory = "absent"
              inline            = ["'never'"]
            }}
        "#,
        file(r"work [1]\a", "placed", "")
    );
    let outcome = lab.bootstrap(&winrm_login(WINRM_PORT), &arguments);
    assert_eq!(
        outcome.fails().says("The working_directory does not exist").host_lines(),
        ["first", "outer own placed"]
    );
    lab.bootstrap(&winrm_login(WINRM_PORT), "run_as = \"a\"")
        .fails()
        .says("run_as: is not available on Windows");
}

#[test]
fn only_a_change_is_sent_and_reloaded() {
    let (lab, host) = setting(Lab::new(), "");
    lab.write("large", noise(3_000_000, 1));
    let blocks = source("large", "app/large", "")
        + &file("app/key", "key", "secret = true\non_change = [\"'reload'\"]");
    let apply = |summary| {
        lab.bootstrap(&winrm_login(WINRM_PORT), &blocks).succeeds().says(summary).host_lines().concat()
    };
    assert_eq!(apply("2 changed"), "reload");
    host.winrm_requests(WINRM_PORT);
    assert_eq!(apply("0 changed, 2 unchanged"), "");
    assert!(host.winrm_requests(WINRM_PORT).len() < 15);
    host.sh("chmod 644 /root/app/key");
    assert_eq!(apply("1 changed (app/key)"), "reload");
    assert!(host.bytes("/root/app/large") == noise(3_000_000, 1) && host.leftovers().is_empty());
}

#[test]
fn a_failed_check_or_reload_brings_back_replaced_and_purged_files() {
    let (lab, host) = setting(Lab::new(), "");
    host.sh("cd /srv; mkdir -p app/gone outside; echo old >app/a; touch app/gone/x app/kept.log outside/o; ln -s ../outside app/link
             find . -type f -exec touch -t 200101010000 {} +");
    lab.write("app/a", "new");
    lab.write("app/sub/b", "new");
    let before = snapshot(&host, "/srv/app");
    let apply = |hook: &str| {
        let block = source("app/", "/srv/app", &format!("purge = true\nexclude = [\"*.log\"]\n{hook}"));
        lab.bootstrap(&winrm_login(WINRM_PORT), &block)
    };
    check_each(
        [
            (
                r#"validate = "if ((Split-Path -Leaf %s) -eq 'b') { exit 9 }""#,
                "validate refused the new b, with exit code 9",
            ),
            (r#"validate = "exit 9""#, r#""Validate /srv/app" failed"#),
            (r#"on_change = ["throw 'no'"]"#, r#""Run on_change of /srv/app" failed"#),
        ],
        |(hook, complaint)| {
            apply(hook).fails().says(complaint).says("The old files are back");
            assert_eq!(snapshot(&host, "/srv/app"), before);
        },
    );
    apply(r#"validate = "Get-Content '%s'""#).succeeds().says("3 removed");
    assert_eq!(
        host.sh("cd /srv; find app outside | sort | xargs"),
        "app app/a app/kept.log app/sub app/sub/b outside outside/o\n"
    );
    host.sh("touch /srv/app/stray; ln -s app /srv/alias");
    apply("").succeeds().says("1 removed");
    lab.bootstrap(&winrm_login(WINRM_PORT), &source("app/", "/srv/alias", "purge = true"))
        .fails()
        .says("purge refuses");
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_download_arrives_exactly_and_private_through_broken_requests() {
    let (lab, host) =
        setting(Lab::new(), r#""mishaps": {"Receive": [null, null, "lose reply", null, "lose reply"]}"#);
    host.write("/root/logs/sub [1]/日本", noise(2_000_000, 1));
    host.write("/root/logs/clixml", "#< CLIXML\r\n<Objs>MARKER</Objs>");
    host.sh("ln -s /etc /root/logs/link");
    let blocks = download(r"logs\\", "out", "") + &download("absent", "absent", "");
    let outcome = lab.bootstrap(&winrm_login(WINRM_PORT), &blocks);
    outcome.fails().says("Saved 2 files").says(r#""Download absent" failed"#).never_says("MARKER");
    assert!(fs::read(lab.path("out/sub [1]/日本")).unwrap() == noise(2_000_000, 1));
    assert_eq!((lab.read("out/clixml"), mode(&lab, "out/clixml")), (host.read("/root/logs/clixml"), 0o600));
}
