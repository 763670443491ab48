//! The WinRM transport, against the stand-in listener.

use crate::lab::web::{Response, Web};
use crate::lab::windows::{WINDOWS_PASSWORD, WINRM_PORT, winrm_login};
use crate::lab::{Host, Lab, Relay, Rules, SSH_PORT, Tool, check_each, hcl, noise};

const HELLO: &str = r#"inline = ["'hello'"]"#;

pub fn setting(lab: Lab, settings: &str) -> (Lab, Host) {
    let host = lab.host();
    host.become_windows();
    host.start_winrm(WINRM_PORT, settings);
    (lab, host)
}

#[test]
fn pywinrm_works_against_the_listener_too() {
    let (_lab, host) = setting(Lab::new(), "");
    let client = format!(
        "import winrm\nsession = winrm.Session('http://127.0.0.1:{WINRM_PORT}/wsman', ('Administrator', '{WINDOWS_PASSWORD}'), transport='ntlm')\n\
         result = session.run_ps('6 * 7; exit 3')\nprint(result.status_code, result.std_out.decode().strip())"
    );
    host.write("/srv/client.py", client);
    assert_eq!(host.sh("/mnt/python/bin/python /srv/client.py"), "3 42\n");
}

#[test]
fn few_requests_serve_a_command_a_large_file_and_many_small_ones() {
    let (lab, host) = setting(Lab::alone(), "");
    lab.write("large", noise(1 << 20, 1));
    for n in 0..200 {
        lab.write(format!("many/{}/{n}", n % 7), noise(1024, n));
    }
    let file = |source: &str| {
        format!(
            r#"
                file {{
                  source      = "{source}"
                  destination = "{}"
                }}
            "#,
            if source == "many" { "." } else { source }
        )
    };
    for (files, most) in [(String::new(), 12), (file("large"), 25), (file("many"), 25)] {
        lab.bootstrap(&winrm_login(WINRM_PORT), &format!("{HELLO}\n{files}")).succeeds();
        let requests = host.winrm_requests(WINRM_PORT);
        println!("{} requests", requests.len());
        assert!(requests.len() <= most, "{requests:?}");
    }
    assert!(
        host.bytes("/root/large") == noise(1 << 20, 1) && host.bytes("/root/many/3/199") == noise(1024, 199)
    );
}

#[test]
fn local_and_domain_users_log_in_with_either_name_for_the_protocol() {
    let (mut lab, host) =
        setting(Lab::new(), r#""schemes": ["Basic", "Negotiate"], "allow_unencrypted": true"#);
    lab.tool = Tool::OpenTofu;
    check_each(
        [
            ("wsman", r".\Administrator"),
            ("wsman", r"CORP\deploy"),
            ("wsman", "Administrator"),
            ("winrm", "déploy@corp.lab.invalid"),
        ],
        |(protocol, user)| {
            let connection = winrm_login(WINRM_PORT).replace("winrm", protocol)
                + &format!("insecure = true\nuser = {}", hcl(user));
            lab.bootstrap(&connection, "").succeeds();
            assert!(host.winrm_requests(WINRM_PORT).contains(&"login".into()), "NTLM, though Basic is on");
        },
    );
}

#[test]
fn a_bad_password_a_disabled_scheme_and_required_encryption_are_told_apart() {
    let (lab, host) = setting(Lab::new(), "");
    host.start_winrm(2286, r#""schemes": ["Basic"]"#);
    host.start_winrm(2287, r#""schemes": ["Basic"], "allow_unencrypted": true"#);
    host.start_winrm(2288, r#""schemes": ["Kerberos"]"#);
    host.start_winrm(2289, r#""remote_shells": false"#);
    let apply = |port: u16, more: &str| lab.bootstrap(&(winrm_login(port) + "timeout = 6\n" + more), "");

    apply(WINRM_PORT, r#"user = "nobody""#).fails().says("the user or the password is wrong");
    apply(2288, "").fails().says("Negotiate and Basic are both disabled");
    apply(2286, "insecure = true").fails().says("requires encryption");
    apply(2289, "").fails().says("remote shells are disabled").never_says("Waiting");
    apply(2287, "").fails().says("it was not sent; set https = true, or insecure = true");
    apply(2287, "insecure = true\nuse_ntlm = true").fails().says("NTLM is required");
    assert!(host.winrm_requests(2287).iter().all(|request| request == "refused Negotiate"));
    lab.bootstrap(&(winrm_login(2287) + "insecure = true"), HELLO).succeeds();
}

#[test]
fn https_checks_the_certificate_and_binds_the_login_to_it() {
    let (lab, host) = setting(Lab::new(), "");
    host.sh("cd /srv; openssl req -x509 -sha384 -newkey rsa:2048 -nodes -keyout tls.key -out tls -subj /CN=localhost 2>&1");
    lab.write("tls", host.read("/srv/tls"));
    host.start_winrm(2286, r#""certificate": "/srv/tls", "binding_hash": "sha384""#);
    host.start_winrm(2287, r#""certificate": "/srv/tls", "binding_hash": "sha256""#);
    host.start_winrm(2288, r#""certificate": "/srv/tls", "schemes": ["Basic"]"#);
    let named = |port| winrm_login(port).replace("127.0.0.1", "localhost") + "https = true\n";
    let fails = |connection: String, cause: &str| {
        lab.bootstrap(&(connection + "\ntimeout = 6"), "").fails().says(cause);
    };

    check_each(
        [
            named(2286) + r#"cacert = file("tls")"#,
            named(2286) + "insecure = true",
            named(2288) + r#"cacert = file("tls")"#,
        ],
        |connection| {
            lab.bootstrap(&connection, "").succeeds();
        },
    );
    fails(named(2286), "certificate is not trusted");
    let trusting = r#"
        https  = true
        cacert = file("tls")
    "#;
    fails(winrm_login(2286) + trusting, "not valid for name");
    fails(named(2287) + "insecure = true", "login refused");
}

#[test]
fn unusual_certificates_work_with_either_version_of_tls() {
    let (lab, host) = setting(Lab::new(), "");
    let made = host.sh(
        "cd /srv; openssl req -new -newkey rsa:2048 -nodes -keyout tls.key -subj /CN=localhost -out request 2>&1
         openssl x509 -req -in request -signkey tls.key -out tls 2>&1; openssl x509 -text -in tls",
    );
    assert!(made.contains("Version: 1"), "{made}");
    lab.write("tls", host.read("/srv/tls"));
    check_each([(2286, "TLSv1_2"), (2287, "TLSv1_3")], |(port, version)| {
        host.start_winrm(port, &format!(r#""certificate": "/srv/tls", "tls_version": "{version}""#));
        let https = r"
            https   = true
            timeout = 20
        ";
        let login = winrm_login(port).replace("127.0.0.1", "localhost") + https;
        check_each(["insecure = true", r#"cacert = file("tls")"#], |trust| {
            lab.bootstrap(&format!("{login}{trust}"), "").succeeds();
        });
    });

    let serial = "7f".repeat(32);
    host.sh(&format!(
        "cd /srv; openssl req -x509 -key tls.key -subj /CN=a -set_serial 0x{serial} -out tls 2>&1"
    ));
    host.start_winrm(2288, r#""certificate": "/srv/tls""#);
    let insecure = r"
        https    = true
        insecure = true
        timeout  = 20
    ";
    lab.bootstrap(&(winrm_login(2288) + insecure), "").succeeds();
}

#[test]
fn a_reply_that_is_not_properly_sealed_is_refused() {
    let (lab, _host) = setting(Lab::new(), r#""mishaps": {"Create": ["plaintext", "tampered"]}"#);
    lab.bootstrap(&winrm_login(WINRM_PORT), "").succeeds().says("reply is not sealed").says("seal is broken");
}

#[test]
fn faults_are_handled_by_their_codes() {
    let mishaps = r#""Create": [2150859173], "Command": [2150859174], "Send": [170, "late"], "Receive": [2150858793, "hang up"]"#;
    let (lab, host) = setting(
        Lab::new(),
        &format!(r#""operation_timeout": 0.5, "max_operations": 1, "mishaps": {{{mishaps}}}"#),
    );
    let arguments = r#"
        inline             = ["Start-Sleep 2", "Add-Content runs run", "if (@(Get-Content runs).Count -lt 3) { exit 9 }"]
        retry_on_exit_code = [9]
        wait_for_retry     = 0
    "#;
    lab.bootstrap(&winrm_login(WINRM_PORT), arguments)
        .succeeds()
        .says("fault 2150859173")
        .says("fault 2150859174");
    assert_eq!(host.read("/root/runs"), "run\nrun\nrun\n");
    assert_eq!(host.winrm_requests(WINRM_PORT).iter().filter(|request| *request == "Delete").count(), 2);

    host.start_winrm(2286, r#""mishaps": {"Receive": [null, 2150858843]}"#);
    lab.bootstrap(&winrm_login(2286), r#"inline = ["Start-Sleep 5"]"#).fails().says("is unknown");
}

#[test]
fn envelopes_grow_for_a_long_upload_shrink_when_refused_and_a_lost_one_is_noticed() {
    let (lab, host) = setting(Lab::new(), r#""envelope": 512000"#);
    host.start_winrm(2286, "");
    host.start_winrm(2287, r#""envelope": 40000"#);
    lab.write("large", noise(5 << 20, 1));
    let upload = r#"
        file {
          source      = "large"
          destination = "large"
        }
        inline = ["'ran'"]
    "#;
    for (port, most_sends) in [(WINRM_PORT, 44), (2286, 80), (2287, 300)] {
        host.write("/root/large", "");
        lab.bootstrap(&winrm_login(port), upload).succeeds();
        assert!(host.bytes("/root/large") == noise(5 << 20, 1));
        assert!(host.winrm_requests(port).iter().filter(|request| *request == "Send").count() <= most_sends);
    }
    host.start_winrm(2288, r#""mishaps": {"Send": [null, null, 2150858793]}"#);
    host.write("/root/large", "");
    let outcome = lab.bootstrap(&winrm_login(2288), upload);
    assert_eq!(outcome.succeeds().says("the upload was cut short or damaged").host_lines(), ["ran"]);
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_bastion_or_a_proxy_carries_winrm_and_a_stalled_listener_is_retried() {
    let (lab, host) = setting(Lab::new(), "");
    host.start_sshd(SSH_PORT, "");
    let stalling = Relay::new(WINRM_PORT, |number| Rules { silent: number == 0, ..Rules::default() });
    let bastion = format!(
        r#"
            bastion_host        = "127.0.0.1"
            bastion_port        = {SSH_PORT}
            bastion_user        = "plain"
            bastion_private_key = file("id")
        "#
    );
    lab.bootstrap(&(winrm_login(stalling.port) + &bastion), HELLO)
        .succeeds()
        .says_once("WinRM does not answer");
    let proxy = Web::new(|_| Response::Tunnel(WINRM_PORT));
    let through_proxy = format!(
        r#"
            proxy_host = "127.0.0.1"
            proxy_port = {}
        "#,
        proxy.port
    );
    lab.bootstrap(&(winrm_login(1) + &through_proxy), HELLO).succeeds();
}
