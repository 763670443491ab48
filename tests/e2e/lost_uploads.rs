//! An upload goes on from where its connection was lost, and a slow one is never taken for lost.

use std::sync::atomic::Ordering::SeqCst;

use crate::lab::{Lab, Relay, Rules, SSH_PORT, check_each, noise, wait_until};
use crate::lost_links::{BACK, LOST};
use crate::outcomes::HOLD;

const UPLOAD: &str = r#"
    file {
      source      = "large"
      destination = "/srv/large"
    }
    inline = ["echo run >>/srv/runs"]
"#;

#[test]
fn a_large_upload_goes_on_from_where_it_was_cut() {
    let (lab, host) = Lab::with_host();
    host.start_sshd(2202, "MaxSessions 1");
    check_each([(SSH_PORT, 60_000_000), (2202, 60_000_000), (SSH_PORT, 7_000_000)], |(port, size)| {
        host.sh("rm -f /srv/large /srv/runs");
        lab.write("large", noise(size, 1));
        // No connection lasts for the whole of it.
        let rules =
            Rules { cut_after: Some(size * 2 / 5), bytes_per_second: Some(20_000_000), ..Rules::default() };
        let relay = Relay::new(port, move |_| rules);
        lab.bootstrap(&lab.login_at("root", relay.port), UPLOAD).succeeds().says(LOST).says(BACK);
        assert!(host.bytes("/srv/large") == noise(size, 1) && relay.connections() >= 3);
        assert!(relay.counts.bytes_up.load(SeqCst) < 2 * size);
        assert_eq!(host.read("/srv/runs"), "run\n");
        host.wait_until_clean();
    });
}

#[test]
fn a_small_plan_runs_once_wherever_its_connection_is_cut() {
    let (lab, host) = Lab::with_host();
    lab.write("large", "small");
    check_each((0..12).map(|step| 3_000 + step * 2_300), |bytes| {
        host.write("/srv/runs", "");
        let relay = Relay::new(SSH_PORT, move |number| Rules {
            cut_after: (number == 0).then_some(bytes),
            ..Rules::default()
        });
        lab.bootstrap(&lab.login_at("root", relay.port), UPLOAD).succeeds().never_says("Warning");
        assert_eq!(host.read("/srv/runs"), "run\n");
    });
    host.wait_until_clean();
}

/// The relay takes the whole payload at once, and needs 25 s to pass it on.
#[test]
fn a_slow_upload_through_a_buffering_bastion_is_not_silence() {
    let (lab, host) = Lab::with_host();
    lab.write("large", noise(800_000, 1));
    let relay = Relay::new(SSH_PORT, |_| Rules {
        bytes_per_second: Some(32_000),
        is_buffering: true,
        ..Rules::default()
    });
    let bastion = format!("bastion_host = \"127.0.0.1\"\nbastion_port = {SSH_PORT}");
    lab.bootstrap(&(lab.login_at("root", relay.port) + &bastion), UPLOAD).succeeds().never_says("Waiting");
    assert!(host.bytes("/srv/large") == noise(800_000, 1));
}

#[test]
fn a_cut_just_after_the_folder_beside_the_destination_is_made_leaves_nothing() {
    let (lab, host) = Lab::with_host();
    lab.write("large", "small");
    let pauses = format!("#!/bin/sh\n/bin/mkdir \"$@\" || exit\ncase $* in */.tfboot-*) {HOLD} ;; esac\n");
    host.write_program("/usr/local/bin/mkdir", &pauses);
    let relay = Relay::plain(SSH_PORT);
    let running = lab.start_bootstrap(&(lab.login_at("root", relay.port) + "timeout = 5"), UPLOAD);
    wait_until("the folder is made", || host.leftovers().contains("/srv/.tfboot-"));
    relay.go_away();
    running.finish().fails();
    host.write("/srv/released", "");
    host.wait_until_clean();
}
