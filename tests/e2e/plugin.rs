//! The plugin protocol, and installing the plugins.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::lab::{Daemon, Lab, PROVISIONERS, TFBOOT, Tool, run};
use crate::outcomes::{HOLD, release};

#[test]
fn run_by_hand_a_plugin_says_what_it_is() {
    let lab = Lab::new();
    for name in PROVISIONERS {
        lab.start(&mut lab.command(lab.plugin(name)))
            .finish()
            .fails()
            .says(&format!("\"{name}\" provisioner"))
            .says("tfboot install");
    }
}

#[test]
fn only_the_client_with_terraforms_key_gets_in() {
    let lab = Lab::new();
    let openssl = crate::lab::tool("openssh/bin/openssl");
    for name in ["terraform", "stranger"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -subj /CN=localhost -keyout {name}.key -out {name}.crt"
        );
        run(lab.command(&openssl).args(request.split(' ')));
    }
    let mut command = lab.command(lab.plugin("bootstrap"));
    command.env("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2");
    command.env("PLUGIN_PROTOCOL_VERSIONS", "6,5").env("PLUGIN_CLIENT_CERT", lab.read("terraform.crt"));
    let mut plugin = Daemon(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut handshake = String::new();
    BufReader::new(plugin.0.stdout.take().unwrap()).read_line(&mut handshake).unwrap();
    let socket = handshake.split('|').nth(3).unwrap();

    let mut plaintext = UnixStream::connect(socket).unwrap();
    plaintext.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    let mut reply = Vec::new();
    plaintext.read_to_end(&mut reply).unwrap();
    assert_eq!(reply.first(), Some(&21), "a TLS alert");

    // Under TLS 1.3 a client learns of its refusal by reading, so those send nothing. The bad preface
    // ends the connection that is served.
    lab.write("input", "not an HTTP/2 preface, and long enough\n");
    let is_refused = |identity: &str, input: &str| {
        let mut client = lab.command("timeout");
        client.arg("30").arg(&openssl).args(["s_client", "-quiet", "-alpn", "h2", "-unix", socket]);
        client.args(identity.split_whitespace()).stdin(std::fs::File::open(lab.path(input)).unwrap());
        String::from_utf8_lossy(&client.output().unwrap().stderr).contains("alert")
    };
    assert!(is_refused("", "/dev/null"));
    assert!(is_refused("-cert stranger.crt -key stranger.key", "/dev/null"));
    assert!(!is_refused("-cert terraform.crt -key terraform.key", "input"));
}

#[test]
fn the_trace_shows_under_tf_log_and_odd_environments_work() {
    let (mut lab, _host) = Lab::with_host();
    let long = lab.temp().join("t".repeat(150));
    std::fs::create_dir(&long).unwrap();
    lab.set_variable("TMPDIR", long.display());
    lab.bootstrap(&lab.login("root"), r#"inline = ["true"]"#).succeeds().never_says("host reports");
    lab.set_variable("TF_LOG", "debug");
    lab.set_variable("TF_DISABLE_PLUGIN_TLS", "1");
    lab.bootstrap(&lab.login("root"), r#"inline = ["true"]"#).succeeds().says("host reports Running");
}

/// Terraform drops a connection that has had no open call for 30 minutes.
#[test]
fn the_call_for_stdio_stays_open_so_that_the_connection_is_never_idle() {
    let mut lab = Lab::new();
    lab.set_variable("TF_LOG", "trace");
    lab.configure(r#"provisioner "bootstrap" {}"#);
    lab.start_terraform(&["validate"])
        .finish()
        .succeeds()
        .says("waiting for stdio data")
        .never_says("code = Unimplemented");
}

#[test]
fn under_nohup_a_run_outlives_its_terminal() {
    let (lab, host) = Lab::with_host();
    lab.configure_one("bootstrap", &lab.login("root"), &format!(r#"inline = ["{HOLD}", "sleep 1"]"#));
    let terraform = lab.tool.program().display().to_string();
    let by_hand = [&terraform, "apply", "-auto-approve"];
    for command in [&by_hand[..], &[TFBOOT, "apply", "--auto-approve", "--terraform", &terraform]] {
        host.sh("rm -f /srv/released");
        let _ = std::fs::remove_file(lab.path("terraform.tfstate"));
        let mut running = lab.start(lab.command("nohup").args(command));
        running.wait_for("HELD");
        running.signal(Signal::SIGHUP);
        release(&mut running, &host);
        running.finish().succeeds();
    }
}

#[test]
fn install_replaces_older_copies_and_uninstall_removes_only_ours() {
    for (scope, tool) in [
        (None, Tool::Terraform),
        (Some("--project"), Tool::OpenTofu),
        (Some("--project"), Tool::Terraform013),
    ] {
        let mut lab = Lab::new();
        lab.tool = tool;
        let tfboot = |action| run(lab.command(TFBOOT).arg(action).args(scope));
        let validate = || lab.start_terraform(&["validate", "-no-color"]).finish();
        run(lab.command(TFBOOT).arg("uninstall"));
        let chef = r#"provisioner "chef-client" {
              node_name = "a"
              run_list = []
            }"#;
        let folder = match scope {
            None => lab.home().join(".terraform.d/plugins"),
            Some(_) => lab.path("terraform.d/plugins/linux_amd64"),
        };
        lab.write(folder.join("terraform-provisioner-bootstrap_v9.0.0"), "an older copy");
        lab.write(folder.join("terraform-provisioner-bootstrapper"), "someone else's");

        assert!(tfboot("install").contains("Removed"));
        lab.configure(&format!("provisioner \"bootstrap\" {{}}\n{chef}"));
        validate().succeeds();
        tfboot("uninstall");
        validate().fails();
        assert!(tfboot("uninstall").contains("Nothing is installed"));
        assert!(folder.join("terraform-provisioner-bootstrapper").exists());
    }
}
