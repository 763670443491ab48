//! A Windows run goes on for as long as its shell lives.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::lab::windows::{WINRM_PORT, winrm_login};
use crate::lab::{Lab, Relay, Rules, check_each, noise, wait_until};
use crate::lost_links::{BACK, LOST};
use crate::winrm::setting;

const HOLD: &str = "'HELD'; while (-not (Test-Path /srv/released)) { Start-Sleep -Milliseconds 100 }";
const UPLOAD: &str = r#"
    file {
      source      = "large"
      destination = "large"
    }
    inline = ["Add-Content /srv/runs run"]
"#;

fn numbers(count: usize) -> Vec<String> {
    (1..=count).map(|number| number.to_string()).collect()
}

#[test]
fn output_that_a_broken_request_has_taken_is_sent_again() {
    let losses = r#""lose reply", null, "lose reply", "lose reply", null, null, "hang up", "lose reply""#;
    let (lab, host) = setting(Lab::new(), &format!(r#""mishaps": {{"Receive": [{losses}]}}"#));
    let arguments = r#"inline = ["Add-Content /srv/runs run", "1..3000 | % { $_; if ($_ % 300 -eq 0) { Start-Sleep -Milliseconds 300 } }", "exit 7"]"#;
    let outcome = lab.bootstrap(&winrm_login(WINRM_PORT), arguments);
    assert!(
        outcome.fails().says("exit code 7").says(BACK).never_says("Warning").host_lines() == numbers(3000)
    );
    assert_eq!((host.read("/srv/runs"), host.leftovers()), ("run\n".into(), String::new()));
}

#[test]
fn a_run_that_ends_while_its_link_is_away_is_reported_whole() {
    let (lab, host) = setting(Lab::new(), "");
    let relay = Relay::plain(WINRM_PORT);
    let arguments = format!("idle_timeout = 8\ninline = [\"{HOLD}\", \"1..100\"]");
    let mut running = lab.start_bootstrap(&winrm_login(relay.port), &arguments);
    running.wait_for("HELD");
    relay.go_away();
    host.write("/srv/released", "");
    sleep(Duration::from_secs(25));
    relay.come_back();
    assert!(running.finish().succeeds().says_once(LOST).says_once(BACK).host_lines()[1..] == numbers(100));
    assert_eq!(host.leftovers(), "");
}

#[test]
fn an_upload_that_is_cut_arrives_whole_runs_once_and_leaves_no_folder() {
    let (lab, host) = setting(Lab::new(), "");
    lab.write("large", noise(600_000, 1));
    let relay = Relay::new(WINRM_PORT, |number| Rules {
        cut_after: (number == 0).then_some(400_000),
        ..Rules::default()
    });
    host.start_winrm(2286, r#""mishaps": {"Send": [null, "lose reply"]}"#);
    host.start_winrm(2287, r#""envelope": 40000, "mishaps": {"Send": ["lose reply"]}"#);
    check_each([relay.port, 2286, 2287], |port| {
        host.sh("rm -f /srv/runs /root/large");
        lab.bootstrap(&winrm_login(port), UPLOAD).succeeds().says(LOST).never_says("Warning");
        assert!(host.bytes("/root/large") == noise(600_000, 1));
        assert_eq!((host.read("/srv/runs"), host.leftovers()), ("run\n".into(), String::new()));
    });
}

#[test]
fn a_wait_goes_on_in_a_new_shell_after_a_reboot() {
    let (lab, host) = setting(Lab::new(), "");
    let arguments = r#"
        ready_command = "Add-Content /srv/tries x; Test-Path /srv/ready"
        inline        = ["Add-Content /srv/runs run"]
    "#;
    let running = lab.start_bootstrap(&winrm_login(WINRM_PORT), arguments);
    wait_until("it has tried twice", || host.exists("/srv/tries") && host.read("/srv/tries").len() > 2);
    host.power_off("second-boot\n");
    host.write("/srv/ready", "");
    host.start_winrm(WINRM_PORT, "");
    running.finish().succeeds().never_says("Warning");
    assert_eq!((host.read("/srv/runs"), host.leftovers()), ("run\n".into(), String::new()));
}

#[test]
fn a_later_run_cleans_up_after_a_lost_one_and_after_nothing_else() {
    let (lab, host) = setting(Lab::new(), "");
    let mut running = lab.start_bootstrap(&winrm_login(WINRM_PORT), &format!("inline = [\"{HOLD}\"]"));
    running.wait_for("HELD");
    lab.configure_one("bootstrap", &winrm_login(WINRM_PORT), "");
    lab.apply(&["-state=other.tfstate"]).succeeds();
    let stage = host.leftovers();
    assert!(!stage.is_empty(), "a living run keeps its folder");

    host.power_off("second-boot\n");
    host.start_winrm(WINRM_PORT, "");
    running.finish().fails().says("is unknown").says("until a later run removes it");
    host.sh(&format!(
        "touch /srv/key /srv/precious; echo /srv/key >>{}/record
         mkdir /tmp/tfboot-planted; echo /srv/precious >/tmp/tfboot-planted/record; chown -R plain /tmp/tfboot-planted",
        stage.trim()
    ));
    lab.bootstrap(&winrm_login(WINRM_PORT), "").succeeds();
    assert!(!host.exists("/srv/key") && host.exists("/srv/precious"));
    assert_eq!(host.leftovers(), "/tmp/tfboot-planted\n");
}

#[test]
fn a_link_that_is_dead_for_good_fails_after_the_timeout() {
    let (lab, _host) = setting(Lab::new(), "");
    let relay = Relay::plain(WINRM_PORT);
    let mut running =
        lab.start_bootstrap(&(winrm_login(relay.port) + "timeout = 10"), &format!("inline = [\"{HOLD}\"]"));
    running.wait_for("HELD");
    relay.counts.frozen.store(true, SeqCst);
    let frozen = Instant::now();
    running.finish().fails().says("is unknown");
    assert!(frozen.elapsed().as_secs() < 70);
}
