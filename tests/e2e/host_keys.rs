//! Knowing that a server is the host that was meant.

use crate::lab::{Host, Lab, SSH_PORT, check_each, hcl};

fn fingerprint(host: &Host, path: &str) -> String {
    host.sh(&format!("ssh-keygen -lf {path}")).split(' ').nth(1).unwrap().to_owned()
}

fn pinned(lab: &Lab, key: &str) -> String {
    lab.login("root") + &format!("timeout = 8\nhost_key = {}", hcl(key))
}

fn host_with_several_keys(lab: &Lab) -> Host {
    let host = lab.host();
    host.sh("cd /etc/ssh; for kind in rsa ecdsa; do ssh-keygen -q -N '' -t $kind -f $kind; done; ssh-keygen -q -N '' -t ed25519 -f wrong
             ssh-keygen -q -s wrong -h -I lab key.pub");
    host
}

#[test]
fn a_wrong_pin_sends_no_credentials() {
    let lab = Lab::new();
    let host = host_with_several_keys(&lab);
    host.start_sshd(SSH_PORT, "HostKey /etc/ssh/key\nHostKey /etc/ssh/rsa\nHostKey /etc/ssh/ecdsa");

    lab.bootstrap(&pinned(&lab, &host.read("/etc/ssh/wrong.pub")), "")
        .fails()
        .says(&format!("expected ssh-ed25519 {}", fingerprint(&host, "/etc/ssh/wrong.pub")))
        .says(&format!("got ssh-ed25519 {}", fingerprint(&host, "/etc/ssh/key.pub")));
    assert!(!host.log(SSH_PORT).contains("root"), "{}", host.log(SSH_PORT));
}

#[test]
fn each_of_a_hosts_keys_can_be_pinned() {
    let lab = Lab::new();
    let host = host_with_several_keys(&lab);
    // A certificate from an authority that we do not know must not hide the plain keys.
    host.start_sshd(SSH_PORT, "HostKey /etc/ssh/key\nHostKey /etc/ssh/rsa\nHostKey /etc/ssh/ecdsa\nHostCertificate /etc/ssh/key-cert.pub");
    let scanned = lab.openssh("ssh-keyscan", &["-p", &SSH_PORT.to_string(), "127.0.0.1"]);
    let keys = ["key", "rsa", "ecdsa"].map(|name| host.read(&format!("/etc/ssh/{name}.pub")));
    check_each(keys.into_iter().chain([scanned]), |key| {
        lab.bootstrap(&pinned(&lab, &key), "").succeeds().never_says("not verified");
    });
}

#[test]
fn a_pinned_authority_vouches_only_for_a_sound_certificate() {
    let lab = Lab::new();
    let host = lab.host();
    host.sh("ssh-keygen -q -N '' -t rsa -b 2048 -f /etc/ssh/ca");
    check_each(
        [
            ("-h -n 127.0.0.1", None),
            ("-h -n other.lab.invalid", Some("is for other.lab.invalid, not 127.0.0.1")),
            ("-h -n 127.0.0.1 -V 20200101:20200102", Some("has expired")),
            ("-h -n 127.0.0.1 -O critical:x@lab.invalid", Some("not a plain host certificate")),
        ],
        |(options, complaint)| {
            host.sh(&format!("cd /etc/ssh; ssh-keygen -q -s ca -I lab {options} key.pub"));
            host.start_sshd(SSH_PORT, "HostCertificate /etc/ssh/key-cert.pub");
            let outcome = lab.bootstrap(&pinned(&lab, &host.read("/etc/ssh/ca.pub")), "");
            host.stop(SSH_PORT);
            match complaint {
                None => outcome.succeeds(),
                Some(complaint) => outcome.fails().says(complaint),
            };
        },
    );
}

#[test]
fn an_unpinned_host_is_held_to_its_first_key() {
    let (lab, host) = Lab::with_host();
    let first = fingerprint(&host, "/etc/ssh/key.pub");
    let arguments = r#"
        inline        = ["true"]
        expect_reboot = true
    "#;
    let mut running = lab.start_bootstrap(&(lab.login("root") + "timeout = 20"), arguments);
    running.wait_for("the host is to reboot");
    host.stop(SSH_PORT);
    host.sh("pkill -KILL '^sshd' || :; rm /etc/ssh/key*; ssh-keygen -q -N '' -t ed25519 -f /etc/ssh/key; echo new >/run/boot_id");
    host.start_sshd(SSH_PORT, "");
    running
        .finish()
        .fails()
        .says(&format!("not verified: ssh-ed25519 {first}"))
        .says(&format!("expected ssh-ed25519 {first}"));
}

#[test]
fn known_hosts_files_are_read_as_openssh_writes_them() {
    let (lab, host) = Lab::with_host();
    let apply = |text: &str| {
        lab.write("known", text);
        lab.bootstrap(&(lab.login("root") + "timeout = 8"), r#"ssh { known_hosts_file = "known" }"#)
    };
    let (key, other) = (&host.public_key, lab.read("id.pub"));
    apply(&lab.openssh("ssh-keyscan", &["-H", "-p", &SSH_PORT.to_string(), "127.0.0.1"]))
        .succeeds()
        .never_says("not verified");
    apply(&format!(
        "\u{feff}# hosts\r\nother {other}\r\nodd future-type AAAA\r\nweb,[127.0.0.*]:{SSH_PORT}\t{key}"
    ))
    .succeeds();
    apply(&format!("127.0.0.1 {key}"))
        .fails()
        .says(&format!("ssh.known_hosts_file: has no key for [127.0.0.1]:{SSH_PORT}"));
    apply(&format!("* {other}")).fails().says("does not match");
    apply(&format!("* {key}\n@revoked * {key}")).fails().says("is revoked");
}
