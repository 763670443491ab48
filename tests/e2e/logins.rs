//! Keys, certificates, passwords, the agent, and servers old and new.

use std::process::Stdio;

use crate::lab::{Daemon, Host, Lab, SSH_PORT, check_each, hcl, tool, wait_until};

fn target(user: &str, more: &str) -> String {
    format!(
        r#"
            host    = "127.0.0.1"
            port    = {SSH_PORT}
            user    = "{user}"
            timeout = 20
            {more}
        "#
    )
}

/// Starts an agent of the lab's own, which holds these keys.
pub fn start_agent(lab: &mut Lab, keys: &[&str]) -> Daemon {
    let socket = lab.home().join("agent");
    let agent = lab
        .command(tool("openssh/bin/ssh-agent"))
        .arg("-D")
        .arg("-a")
        .arg(&socket)
        .stdout(Stdio::null())
        .spawn()
        .map(Daemon)
        .unwrap();
    wait_until("the agent listens", || socket.exists());
    lab.set_variable("SSH_AUTH_SOCK", socket.display());
    lab.openssh("ssh-add", keys);
    agent
}

/// Applies one instance for each key's text.
fn log_in_with_each(lab: &Lab, keys: &[String], more: &str) {
    lab.write("keys.json", serde_json::to_string(keys).unwrap());
    let connection = target("root", r#"private_key = jsondecode(file("keys.json"))[count.index]"#);
    let body = format!(
        r#"
            count = {}
            connection {{
              {connection}
            }}
            provisioner "bootstrap" {{
              {more}
            }}
        "#,
        keys.len()
    );
    lab.configure(&body);
    lab.apply(&[]).succeeds();
}

fn convert(host: &Host, key: &str, command: &str) -> String {
    host.sh(&format!("cd /srv; rm -f out; cp {key} in; echo 'pass phrase' >phrase; ({command}) >/dev/null 2>&1; cat out 2>/dev/null || cat in"))
}

#[test]
fn keys_work_in_every_common_format_and_as_people_paste_them() {
    let (lab, host) = Lab::with_host();
    host.sh("cd /srv; for kind in ed25519 ecdsa rsa; do ssh-keygen -q -N '' -t $kind -f $kind; done
             ssh-keygen -q -N '' -t ecdsa -b 384 -f p384; ssh-keygen -q -N '' -t ecdsa -b 521 -f p521; cat *.pub >/etc/ssh/authorized");
    let mut plain = vec![host.read("/srv/p384"), host.read("/srv/p521")];
    let mut encrypted = Vec::new();
    for kind in ["ed25519", "ecdsa", "rsa"] {
        for format in ["RFC4716", "PEM", "PKCS8"] {
            plain.push(convert(&host, kind, &format!("ssh-keygen -p -N '' -m {format} -f in")));
            encrypted.push(convert(
                &host,
                kind,
                &format!("ssh-keygen -p -a 2 -N 'pass phrase' -m {format} -f in"),
            ));
        }
        plain.push(convert(&host, kind, "puttygen in -o out"));
        encrypted.push(convert(&host, kind, "puttygen in -o out --new-passphrase phrase -P"));
    }
    encrypted.push(convert(&host, "rsa", "ssh-keygen -p -N '' -m PEM -f in; openssl rsa -traditional -aes256 -passout file:phrase -in in -out out"));
    for key in [host.read("/srv/ed25519"), convert(&host, "rsa", "ssh-keygen -p -N '' -m PEM -f in")] {
        plain.extend([
            key.replace('\n', "\r\n"),
            format!("\u{feff}{}", key.trim_end()),
            format!("\n    {}", key.replace('\n', "  \n    ")),
            key.replace('\n', "\\n"),
            key.replace('\n', " "),
        ]);
    }
    log_in_with_each(&lab, &plain, "");
    log_in_with_each(&lab, &[encrypted, plain].concat(), r#"ssh { private_key_passphrase = "pass phrase" }"#);
}

#[test]
fn a_key_that_can_never_work_fails_at_once_without_being_quoted() {
    let mut lab = Lab::new();
    lab.set_variable("TF_LOG_PROVIDER", "trace");
    lab.openssh("ssh-keygen", &["-q", "-t", "ed25519", "-N", "right", "-f", "locked"]);
    let damaged = "-----BEGIN OPENSSH PRIVATE KEY-----\nMARKERMARKER\n-----END OPENSSH PRIVATE KEY-----\n";
    check_each(
        [
            (hcl(damaged), "", "is damaged"),
            ("file(\"id.pub\")".into(), "", "is a public key"),
            ("\"~/.ssh/id_ed25519\"".into(), "", "looks like a path"),
            ("file(\"locked\")".into(), "", "is encrypted; set private_key_passphrase"),
            ("file(\"locked\")".into(), "ssh { private_key_passphrase = \"MARKER\" }", "cannot be decrypted"),
        ],
        |(key, more, complaint)| {
            let outcome = lab.bootstrap(&target("root", &format!("private_key = {key}")), more);
            outcome
                .fails()
                .says(&format!("connection.private_key: {complaint}"))
                .never_says("MARKER")
                .never_says("Connecting");
        },
    );
}

#[test]
fn passwords_work_by_either_method_and_as_a_second_factor() {
    let lab = Lab::new();
    let host = lab.host();
    host.set_password("plain", "pa ss'word");
    check_each(
        [
            (2201, "", ""),
            (2202, "PasswordAuthentication no\nKbdInteractiveAuthentication yes", ""),
            (2203, "AuthenticationMethods publickey,password", "private_key = file(\"id\")"),
            (2204, "AuthenticationMethods password,publickey", "private_key = file(\"id\")"),
        ],
        |(port, settings, key)| {
            host.start_sshd(port, settings);
            let connection = target("plain", &format!("password = \"pa ss'word\"\n{key}"))
                .replace("2201", &port.to_string());
            lab.bootstrap(&connection, r#"inline = ["id -un"]"#)
                .succeeds()
                .says("plain")
                .never_says("Waiting");
        },
    );
}

#[test]
fn a_login_without_credentials_fails_at_once() {
    let (lab, host) = Lab::with_host();
    host.set_password("plain", "pa ss'word");
    lab.bootstrap(&target("plain", ""), "").fails().says("set private_key or password").never_says("Waiting");
}

/// A host that takes only the key `rsa`, and only with SHA-2.
fn with_rsa_only() -> (Lab, Host) {
    let lab = Lab::new();
    let host = lab.host();
    host.write("/etc/ssh/authorized", lab.key("rsa", &["-t", "rsa", "-b", "2048"]));
    host.start_sshd(SSH_PORT, "PubkeyAcceptedAlgorithms rsa-sha2-512,rsa-sha2-256");
    (lab, host)
}

#[test]
fn rsa_signs_with_sha2_directly_and_through_the_agent() {
    let (mut lab, _host) = with_rsa_only();
    lab.bootstrap(&target("root", "private_key = file(\"rsa\")"), "").succeeds();
    let _agent = start_agent(&mut lab, &["rsa"]);
    lab.bootstrap(&target("root", ""), "").succeeds().says("(SSH: SSH agent)");
}

#[test]
fn a_refused_key_does_not_keep_the_agent_from_being_asked() {
    let (mut lab, _host) = with_rsa_only();
    let _agent = start_agent(&mut lab, &["rsa"]);
    lab.bootstrap(&target("root", "private_key = file(\"id\")"), "").succeeds();
}

#[test]
fn the_agent_is_not_asked_when_it_is_turned_off() {
    let (mut lab, _host) = with_rsa_only();
    let _agent = start_agent(&mut lab, &["rsa"]);
    lab.bootstrap(&target("root", "agent = false"), "").fails().says("no credentials");
}

#[test]
fn the_agents_right_key_is_found_among_more_than_the_server_allows() {
    let (mut lab, host) = Lab::with_host();
    let others: Vec<String> = (0..8).map(|n| format!("other{n}")).collect();
    for name in &others {
        lab.key(name, &["-t", "ed25519"]);
    }
    let _agent = start_agent(&mut lab, &others.iter().map(String::as_str).chain(["id"]).collect::<Vec<_>>());
    check_each(["id", "id.pub", "./id"], |identity| {
        lab.bootstrap(&target("root", &format!("agent_identity = \"{identity}\"")), "").succeeds();
    });
    assert!(!host.log(SSH_PORT).contains("Failed publickey"));
    lab.bootstrap(&target("root", ""), "").succeeds().says_once("Waiting");
}

#[test]
fn a_host_that_needs_no_credentials_is_reached_whatever_the_agent_holds() {
    let mut lab = Lab::new();
    let host = lab.host();
    host.sh("rm /etc/ssh/authorized; passwd -d plain");
    host.start_sshd(SSH_PORT, "PermitEmptyPasswords yes");
    let _agent = start_agent(&mut lab, &["id"]);
    lab.bootstrap(&target("plain", ""), r#"inline = ["true"]"#).succeeds().never_says("Waiting");
}

#[test]
fn a_stale_agent_socket_matters_only_when_it_is_all_there_is() {
    let (mut lab, _host) = Lab::with_host();
    lab.set_variable("SSH_AUTH_SOCK", lab.home().join("gone").display());
    lab.bootstrap(&lab.login("root"), "").succeeds();
    lab.bootstrap(&target("root", ""), "").fails().says("cannot use the SSH agent").never_says("Waiting");
}

#[test]
fn the_agent_is_forwarded_only_when_asked() {
    let (mut lab, _host) = Lab::with_host();
    let _agent = start_agent(&mut lab, &["id"]);
    let list = r#"
        sudo   = true
        inline = ["ssh-add -l"]
    "#;
    lab.bootstrap(&target("deploy", "agent = true"), list).fails().says("Could not open a connection");
    lab.bootstrap(&target("deploy", ""), &format!("{list}\nssh {{ forward_agent = true }}"))
        .succeeds()
        .says("id (ED25519)");
}

/// A host that takes only certificates from `ca`.
fn with_authority() -> (Lab, Host) {
    let lab = Lab::new();
    let host = lab.host();
    host.write("/etc/ssh/authorized", "");
    host.write("/etc/ssh/ca", lab.key("ca", &["-t", "ed25519"]));
    host.start_sshd(SSH_PORT, "TrustedUserCAKeys /etc/ssh/ca");
    lab.key("rsa", &["-t", "rsa", "-b", "2048"]);
    (lab, host)
}

/// Connection settings with a certificate for the key, and the host as its own bastion.
fn sign(lab: &Lab, key: &str, validity: &str) -> String {
    lab.openssh(
        "ssh-keygen",
        &["-q", "-s", "ca", "-I", "lab", "-n", "root", "-V", validity, &format!("{key}.pub")],
    );
    let certificate = lab.read(&format!("{key}-cert.pub"));
    std::fs::remove_file(lab.path(&format!("{key}-cert.pub"))).unwrap();
    format!(
        r#"
            bastion_host = "127.0.0.1"
            certificate  = {}
        "#,
        hcl(&certificate)
    )
}

#[test]
fn a_certificate_pairs_with_a_key_file_on_every_hop() {
    let (lab, _host) = with_authority();
    check_each(["id", "rsa"], |key| {
        lab.bootstrap(
            &target("root", &format!("{} private_key = file(\"{key}\")", sign(&lab, key, "-1h:+1h"))),
            "",
        )
        .succeeds();
    });
}

#[test]
fn an_expired_certificate_is_refused() {
    let (lab, _host) = with_authority();
    lab.bootstrap(
        &target("root", &(sign(&lab, "id", "20200101Z:20200102Z") + "private_key = file(\"id\")")),
        "",
    )
    .fails()
    .says("connection.certificate: expired at 2020-01-02");
}

#[test]
fn a_certificate_for_another_key_is_refused() {
    let (lab, _host) = with_authority();
    lab.bootstrap(&target("root", &(sign(&lab, "id", "-1h:+1h") + "private_key = file(\"rsa\")")), "")
        .fails()
        .says("signed for another key");
}

#[test]
fn a_certificate_pairs_with_an_agent_key_on_every_hop() {
    let (mut lab, _host) = with_authority();
    let _agent = start_agent(&mut lab, &["id", "rsa"]);
    check_each(["id", "rsa"], |key| {
        lab.bootstrap(&target("root", &sign(&lab, key, "always:forever")), "").succeeds();
    });
}

#[test]
fn old_restricted_and_current_servers_connect() {
    let lab = Lab::new();
    let host = lab.host();
    host.sh("cd /etc/ssh; ssh-keygen -q -N '' -t rsa -b 2048 -f rsa; ssh-keygen -q -N '' -t ecdsa -b 384 -f ecdsa");
    let old = "HostKey /etc/ssh/rsa\nHostKeyAlgorithms ssh-rsa\nKexAlgorithms diffie-hellman-group14-sha1\nCiphers aes128-ctr\nMACs hmac-sha1";
    let fips = "HostKey /etc/ssh/ecdsa\nKexAlgorithms ecdh-sha2-nistp384\nCiphers aes256-gcm@openssh.com";
    host.start_sshd(2201, old);
    host.start_sshd(2202, fips);
    host.start_sshd(
        2203,
        "KexAlgorithms diffie-hellman-group-exchange-sha256\nCiphers aes256-ctr\nMACs hmac-sha2-512",
    );
    host.start_current_sshd(2204, "KexAlgorithms mlkem768x25519-sha256");
    check_each(2201..=2204, |port| {
        lab.bootstrap(&lab.login_at("root", port), r#"inline = ["true"]"#).succeeds();
    });
    lab.bootstrap(&lab.login_at("root", 2202).replace("127.0.0.1", "::1"), "")
        .succeeds()
        .says("root@[::1]:2202");
}

#[test]
fn a_server_with_no_cipher_in_common_fails_at_once() {
    let lab = Lab::new();
    let host = lab.host();
    host.start_sshd(2205, "Ciphers 3des-cbc");
    lab.bootstrap(&lab.login_at("root", 2205), "").fails().says("only 3des-cbc").never_says("Waiting");
}
