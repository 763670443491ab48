//! Bastions, proxies and proxy commands.

use std::collections::BTreeSet;

use crate::lab::web::{Response, Web};
use crate::lab::{Lab, SSH_PORT, hcl, tool, wait_until};

const BASTION_PORT: u16 = 2202;

#[test]
fn each_hop_has_its_own_credentials_and_errors_name_the_hop() {
    let lab = Lab::new();
    let (bastion, host) = (lab.host(), lab.host());
    bastion.write("/etc/ssh/authorized", lab.key("jump", &["-t", "ecdsa"]));
    bastion.start_sshd(BASTION_PORT, "");
    let bastion_address = format!(
        r#"
            bastion_host = "127.0.0.1"
            bastion_port = {BASTION_PORT}
        "#
    );
    let route = lab.login("deploy") + &bastion_address;
    lab.bootstrap(&format!("{route} timeout = 8"), "")
        .fails()
        .says(&format!("bastion 127.0.0.1:{BASTION_PORT}: login refused for deploy"));

    let own = format!(
        r#"
            {route}
            bastion_user        = "plain"
            bastion_private_key = file("jump")
            bastion_host_key    = {}
            host_key            = {}
        "#,
        hcl(&bastion.public_key),
        hcl(&host.public_key)
    );
    let mut running = lab.start_bootstrap(&own, r#"inline = ["touch /tmp/reached"]"#);
    running.wait_for(&format!(
        "from bastion 127.0.0.1:{BASTION_PORT} to 127.0.0.1:{SSH_PORT}: connection refused"
    ));
    host.start_sshd(SSH_PORT, "");
    running.finish().succeeds().never_says("not verified");
    assert!(host.exists("/tmp/reached") && !bastion.exists("/tmp/reached"));
    assert_eq!(bastion.log(BASTION_PORT).matches("Accepted publickey").count(), 1);
}

#[test]
fn an_http_proxy_carries_the_first_hop() {
    let (lab, _host) = Lab::with_host();
    let proxy = Web::new(|request| match request.headers.get("proxy-authorization").map(String::as_str) {
        Some("Basic dXNlcjpwYXNzOndvcmQ=") => Response::Tunnel(SSH_PORT),
        _ => Response::Status(407, Vec::new()),
    });
    let through = |password: &str| {
        let route = format!(
            r#"
                bastion_host        = "jump.lab.invalid"
                proxy_host          = "127.0.0.1"
                proxy_port          = {}
                proxy_user_name     = "user"
                proxy_user_password = "{password}"
            "#,
            proxy.port
        );
        lab.login("root") + &route
    };
    lab.bootstrap(&through("pass:word"), r#"inline = ["true"]"#).succeeds();
    let targets: BTreeSet<_> = proxy.requests().iter().map(|request| request.target.clone()).collect();
    assert_eq!(targets, [format!("jump.lab.invalid:{SSH_PORT}")].into());
    lab.bootstrap(&through("incorrect"), "").fails().says("check proxy_user_name").never_says("Waiting");
}

#[test]
fn a_real_socks5_proxy_carries_the_connection() {
    let (lab, host) = Lab::with_host();
    host.start("microsocks -i 127.0.0.1 -p 2210 -u user -P right-one", 2210);
    let through = |password: &str| {
        let route = format!(
            r#"
                proxy_scheme        = "socks5"
                proxy_host          = "127.0.0.1"
                proxy_port          = 2210
                proxy_user_name     = "user"
                proxy_user_password = "{password}"
            "#
        );
        lab.login("root") + &route
    };
    lab.bootstrap(&through("right-one"), r#"inline = ["true"]"#).succeeds();
    assert!(host.log(2210).contains(&format!("127.0.0.1:{SSH_PORT}")));
    lab.bootstrap(&through("incorrect"), "").fails().says("check proxy_user_name");
}

#[test]
fn a_proxy_command_chains_jump_hosts_and_survives_ctrl_c() {
    let (lab, host) = Lab::with_host();
    let jump = lab.host();
    jump.write("/etc/ssh/authorized", lab.key("jump", &["-t", "ed25519"]));
    jump.start_sshd(BASTION_PORT, "");
    let ssh = tool("openssh/bin/ssh");
    let options = "-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o IdentityAgent=none -o IdentitiesOnly=yes";
    let command = format!(
        r#"ssh {{ proxy_command = "{} {options} -i jump -p {BASTION_PORT} -W %h:%p %r@127.0.0.1" }}"#,
        ssh.display()
    );
    let running = lab.start_bootstrap(
        &(lab.login("root") + r#"bastion_host = "127.0.0.1""#),
        &format!("{command}\ninline = [\"sleep 600\"]"),
    );
    wait_until("the command runs", || host.is_running("sleep 600"));
    running.interrupt();
    running.finish().fails().never_says("did not confirm");
    wait_until("the proxy command has ended", || {
        !jump.processes().iter().any(|line| line.starts_with("sshd: root"))
    });
}

#[test]
fn the_last_words_of_a_failed_proxy_command_are_in_the_error() {
    let (lab, _host) = Lab::with_host();
    let failing = r#"ssh { proxy_command = "echo TargetNotConnected >&2" }"#;
    lab.bootstrap(&(lab.login("root") + "timeout = 8"), failing)
        .fails()
        .says("Last cause: proxy_command ended: TargetNotConnected");
}
