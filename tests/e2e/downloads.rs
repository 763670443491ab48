//! `download` blocks.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::changes::on_each_host;
use crate::chef_node::{NODE, VALIDATOR};
use crate::lab::{Lab, Relay, Rules, SSH_PORT, check_each, noise, run, wait_until};

pub fn download(source: &str, destination: &str, more: &str) -> String {
    format!("download {{\nsource = \"{source}\"\ndestination = \"{destination}\"\n{more}\n}}\n")
}

pub fn mode(lab: &Lab, path: &str) -> u32 {
    lab.path(path).metadata().unwrap().permissions().mode() & 0o7777
}

fn names(lab: &Lab, folder: &str) -> String {
    run(lab.command("/bin/sh").args(["-c", &format!("cd {folder}; find . | sort | cut -c3- | xargs")]))
        .trim()
        .into()
}

#[test]
fn files_and_folders_arrive_exactly_and_a_folder_is_merged() {
    on_each_host(|lab, host| {
        host.write("/srv/logs/sub/binary", noise(3_000_000, 1));
        host.write("/srv/logs/new\nline -x", "\x1e\r\n");
        host.write("/root/empty", "");
        host.sh("cd /srv/logs; mkdir hollow; ln -s /etc/shadow link; mkfifo pipe; ln -s logs/sub/binary /srv/current");
        lab.write("merged/local", "stays");
        let blocks = [
            download("/srv/logs/", "merged", ""),
            download("/srv/logs", "named", ""),
            download("~/empty", "deep/er/", ""),
            download("/srv/current", "current", ""),
            download("/proc/sys/kernel/hostname", "name", ""),
        ];
        let outcome = lab.bootstrap(&lab.login("root"), &blocks.concat());
        assert!(
            outcome
                .succeeds()
                .says("Saved 2 files as merged, and left out links and special files: 2")
                .host_lines()
                .is_empty()
        );
        assert!(lab.path("merged").read_dir().unwrap().count() == 4 && lab.path("merged/hollow").is_dir());
        assert_eq!(lab.read("merged/local"), "stays");
        for path in ["merged/sub/binary", "named/logs/sub/binary", "current"] {
            assert!(fs::read(lab.path(path)).unwrap() == noise(3_000_000, 1));
        }
        assert_eq!(
            ["merged/new\nline -x", "deep/er/empty", "name"].map(|path| lab.read(path)),
            ["\x1e\r\n", "", "testhost\n"]
        );
    });
}

#[test]
fn a_download_is_never_more_readable_than_its_source() {
    on_each_host(|lab, host| {
        host.sh("mkdir -p /srv/d/closed; cd /srv/d; touch open group tool closed/in /root/behind
                 chmod 640 group; chmod 4777 tool; chmod 700 closed");
        lab.write("d/closed/local", "");
        lab.write("tight", "");
        fs::set_permissions(lab.path("tight"), fs::Permissions::from_mode(0o600)).unwrap();
        let blocks = [
            download("/srv/d/", "d", ""),
            download("/root/behind", "behind", ""),
            download("/srv/d/open", "tight", ""),
            download("/srv/d/open", "secrets/one", "secret = true"),
        ];
        lab.bootstrap(&lab.login("root"), &blocks.concat()).succeeds();
        assert_eq!(["d/open", "d/tool", "secrets"].map(|path| mode(lab, path)), [0o644, 0o755, 0o700]);
        assert_eq!(
            ["d/group", "d/closed/in", "behind", "tight", "secrets/one"].map(|path| mode(lab, path)),
            [0o600; 5]
        );
    });
}

#[test]
fn content_is_neither_shown_nor_logged_nor_changed_by_a_terminal_or_a_daemon() {
    let (mut lab, host) = Lab::with_host();
    lab.set_variable("TF_LOG", "trace");
    let content = "MARKER\r\n\n\x03\x04".repeat(200_000);
    host.write("/root/key", &content);
    host.write("/etc/sudoers.d/log", "Defaults log_output, requiretty, !compress_io\n");
    check_each(["", "pty = true"], |more| {
        let arguments = format!(
            "sudo = true\nlog_file = \"log\"\ninline = [\"while sleep 0.01; do echo chatter; done &\"]\n{more}\n"
        );
        lab.bootstrap(&lab.login("deploy"), &(arguments + &download("/root/key", "key", "")))
            .succeeds()
            .never_says("MARKER");
        assert!(lab.read("key") == content && !lab.read("log").contains("MARKER"));
        fs::remove_file(lab.path("key")).unwrap();
    });
    assert_eq!(host.sh("grep -rl MARKER /var/log || :"), "");
}

#[test]
fn a_source_that_cannot_be_had_is_named_and_nothing_is_saved() {
    let (lab, host) = Lab::with_host();
    host.sh("mkdir /srv/d; touch /srv/d/a /srv/d/b; chmod 600 /srv/d/b; ln -s /etc/passwd /srv/theirs; chown -h ops /srv/theirs");
    lab.write("out/old", "old");
    check_each(
        [
            ("/srv/absent", "does not exist"),
            ("/srv/d", "Permission denied"),
            ("/dev/zero", "neither a regular file"),
            ("/srv/theirs", "another user's link"),
        ],
        |(source, complaint)| {
            let outcome = lab.bootstrap(&lab.login("plain"), &download(source, "out/old", ""));
            outcome.fails().says(&format!(r#""Download {source}" failed"#)).says(complaint);
            assert_eq!((names(&lab, "out"), lab.read("out/old")), ("old".into(), "old".into()));
        },
    );
}

#[test]
fn a_local_link_does_not_lead_a_folder_out_of_its_destination() {
    let (lab, host) = Lab::with_host();
    host.sh("mkdir -p /srv/d/link; touch /srv/d/a /srv/d/link/b");
    lab.write("outside/o", "");
    lab.write("out/local", "");
    symlink("../outside", lab.path("out/link")).unwrap();
    lab.bootstrap(&lab.login("root"), &download("/srv/d/", "out", ""))
        .fails()
        .says("out/link exists on this machine");
    assert_eq!([names(&lab, "out"), names(&lab, "outside")], ["link local", "o"]);
}

#[test]
fn on_failure_fetches_logs_and_the_steps_failure_stays_the_error() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/exits", "1\n");
    host.write("/srv/hook", "echo trace >/root/trace");
    let blocks = download("/root/absent", "absent", "on_failure = true")
        + &download("/root/trace", "unwanted", "")
        + &download("/root/trace", "trace", "on_failure = true");
    lab.chef(&lab.login("deploy"), &format!("{NODE}{VALIDATOR}{blocks}"))
        .fails()
        .says("failed with exit code 1")
        .says(r#"Warning: "Download /root/absent" failed"#);
    assert!(lab.read("trace") == "trace\n" && !lab.path("unwanted").exists());

    let hangs = "idle_timeout = 2\ninline = [\"echo stuck >/root/trace\", \"sleep 600\"]\n".to_owned();
    lab.bootstrap(&lab.login("root"), &(hangs + &blocks)).fails().says("Stopped after idle_timeout");
    assert_eq!(lab.read("trace"), "stuck\n");
}

#[test]
fn two_hosts_may_not_write_one_destination_in_an_apply() {
    let (lab, host) = Lab::with_host();
    host.start_sshd(2202, "");
    host.install_chef();
    let apply = |second_port: u16, second: &str| {
        let block = |port, kind, more: &str| {
            format!("provisioner \"{kind}\" {{\nconnection {{\n{}}}\n{more}}}\n", lab.login_at("root", port))
        };
        let more = if second == "bootstrap" { String::new() } else { format!("{NODE}{VALIDATOR}") };
        lab.configure(
            &(block(SSH_PORT, "bootstrap", &download("/etc/passwd", "out/a", ""))
                + &block(second_port, second, &(more + &download("/etc/group", "./out/../out/a", "")))),
        );
        lab.apply(&[])
    };
    for second in ["bootstrap", "chef-client"] {
        apply(2202, second).fails().says("Two hosts download to");
        assert_eq!(lab.read("out/a"), host.read("/etc/passwd"));
    }
    apply(SSH_PORT, "chef-client").succeeds();
    lab.bootstrap(&lab.login_at("root", 2202), &download("/etc/passwd", "out/a", "")).succeeds();
}

#[test]
fn a_download_passes_through_cuts() {
    let (lab, host) = Lab::with_host();
    host.write("/srv/large", noise(40_000_000, 1));
    let relay = Relay::new(SSH_PORT, |_| Rules { cut_after: Some(7_000_000), ..Rules::default() });
    lab.bootstrap(&lab.login_at("root", relay.port), &download("/srv/large", "large", "")).succeeds();
    assert!(fs::read(lab.path("large")).unwrap() == noise(40_000_000, 1) && relay.connections() > 5);
    host.wait_until_clean();
}

#[test]
fn a_large_download_takes_constant_memory_and_an_interrupt_saves_nothing() {
    let (lab, host) = Lab::alone().and_host();
    host.sh("truncate -s 20G /srv/large");
    lab.write("out/local", "");
    let running = lab.start_bootstrap(&lab.login("root"), &download("/srv/large", "out/large", ""));
    let received =
        || run(lab.command("du").args(["-sm", "out"])).split('\t').next().unwrap().parse::<u32>().unwrap();
    wait_until("much has arrived", || received() > 300);
    let peak = running.child.plugin_peak_mib();
    running.interrupt();
    running.finish().fails().never_says("did not confirm");
    assert!((1..60).contains(&peak), "{peak} MiB");
    assert_eq!(names(&lab, "out"), "local");
    host.wait_until_clean();
}
