//! Secrets stay off command lines, out of output, and do not stay on the host.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::chef_node::NODE;
use crate::lab::{Host, Lab, Outcome, Running, SSH_PORT, check_each, wait_until};

/// Everything that exposed one of the `secrets` while a run lasted: command lines, and files that
/// `plain` could read. Also every file that held one of the `forbidden`, whatever its mode.
pub fn watch(
    host: &Host,
    mut running: Running,
    secrets: &[&str],
    forbidden: &[&str],
) -> (Outcome, BTreeSet<String>) {
    fn scan(path: &Path, is_reachable: bool, found: &mut impl FnMut(&Path, bool, &str)) {
        let Ok(metadata) = path.symlink_metadata() else { return };
        if metadata.is_dir() {
            for entry in path.read_dir().into_iter().flatten().flatten() {
                scan(&entry.path(), is_reachable && metadata.mode() & 0o011 != 0, found);
            }
        } else if metadata.is_file() {
            found(
                path,
                is_reachable && metadata.mode() & 0o044 != 0,
                &String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()),
            );
        }
    }
    let mut exposed = BTreeSet::new();
    let holds = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    loop {
        let has_ended = running.has_ended();
        exposed.extend(
            host.processes().into_iter().filter(|line| holds(line, secrets) || holds(line, forbidden)),
        );
        for folder in ["/tmp", "/var/tmp", "/var/log", "/home", "/root", "/etc/chef", "/etc/app"] {
            scan(&host.path(folder), true, &mut |path, is_readable, text| {
                if is_readable && holds(text, secrets) || holds(text, forbidden) {
                    exposed.insert(path.display().to_string());
                }
            });
        }
        if has_ended {
            return (running.finish(), exposed);
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn secrets_are_masked_everywhere_and_exposed_nowhere() {
    let mut lab = Lab::new();
    let host = lab.host();
    host.start_sshd(SSH_PORT, "LogLevel DEBUG3");
    host.set_password("ops", "MARKER-login");
    host.write("/etc/sudoers.d/log", "Defaults logfile=/var/log/sudo.log\n");
    lab.set_variable("DB_PASSWORD", "MARKER-variable 'q'");
    lab.set_variable("TF_LOG", "trace");
    lab.write("key.pem", "-----BEGIN KEY-----\r\nMARKER-first\r\nMARKER-second\r\n-----END KEY-----\r\n");
    lab.write(
        "print.sh",
        r#"sleep 1; echo "db=$DB_PASSWORD"; sed 's/^/  /' /etc/app/key.pem
           printf %.8s "$DB_PASSWORD"; sleep 0.3; echo "${DB_PASSWORD#????????}"
           grep --color=always -h first /etc/app/key.pem; printf %s%s MARKER -login; exit 1"#,
    );
    let connection = format!(
        r#"
            host     = "127.0.0.1"
            port     = {SSH_PORT}
            user     = "ops"
            password = "MARKER-login"
        "#
    );
    let arguments = r#"
        sudo               = true
        secret_environment = ["DB_PASSWORD"]
        script             = "print.sh"
        log_file           = "log"
        error_output       = "full"
        file {
          source      = "key.pem"
          destination = "/etc/app/key.pem"
          secret      = true
        }
    "#;
    let (outcome, exposed) = watch(&host, lab.start_bootstrap(&connection, arguments), &["MARKER"], &[]);

    outcome.fails().says("Last output: db=[masked]").never_says("MARKER");
    assert_eq!(exposed, BTreeSet::new());
    assert_eq!(
        lab.read("log"),
        format!("db=[masked]\n{}{}", "  [masked]\n".repeat(4), "[masked]\n".repeat(3))
    );
    assert_eq!(
        host.sh("grep -rl MARKER /tmp /var /home /root /layers/etc.upper || :"),
        "/layers/etc.upper/app/key.pem\n"
    );
}

#[test]
fn a_sensitive_argument_hides_the_console_but_not_the_masked_log_and_error() {
    let (lab, _host) = Lab::with_host();
    let variable = r#"
        variable "token" {
          default   = "MARKER-token"
          sensitive = true
        }
    "#;
    lab.write("variables.tf", variable);
    let arguments = r#"
        file {
          content     = var.token
          destination = "/srv/token"
          secret      = true
        }
        inline       = ["echo token: $(cat /srv/token)", "false"]
        log_file     = "log"
        error_output = "full"
    "#;
    lab.bootstrap(&lab.login("root"), arguments)
        .fails()
        .says("output suppressed")
        .says("Last output: token: [masked]")
        .never_says("MARKER");
    assert_eq!(lab.read("log"), "token: [masked]\n");
}

fn write_sensitive_variables(lab: &Lab) {
    let variable = |name, value| {
        format!(
            r"
                variable {name} {{
                  default   = {value:?}
                  sensitive = true
                }}
            "
        )
    };
    let long = format!("{}0", "MARKER".repeat(100));
    let variables = [("phrase", "a MARKER phrase"), ("token", "MARKER-t0ken"), ("long", &long)];
    lab.write("variables.tf", variables.map(|(name, value)| variable(name, value)).concat());
}

#[test]
fn a_sensitive_value_that_we_are_not_told_about_stays_out_of_the_error() {
    let (lab, _host) = Lab::with_host();
    write_sensitive_variables(&lab);
    lab.write("t.hbs", "{{db.[0]}}");
    let print = r#"inline = ["echo got $(cat /srv/f) >&2", "false"]"#;
    let in_variable = r#"
        environment = { A = var.phrase }
        inline      = ["echo got $A", "false"]
    "#;
    let in_content = format!(
        r#"
            {print}
            file {{
              content     = var.phrase
              destination = "/srv/f"
            }}
        "#
    );
    let in_template = format!(
        r#"
            {print}
            vars = {{ db = [var.phrase] }}
            file {{
              template    = "t.hbs"
              destination = "/srv/f"
            }}
        "#
    );
    check_each(
        [
            r#"inline = ["echo got ${var.token}", "test '${var.phrase}' = x"]"#,
            r#"install { inline = ["echo got ${var.long}; exit 1"] }"#,
            in_variable,
            &in_content,
            &in_template,
        ],
        |arguments| {
            lab.bootstrap(&lab.login("root"), &format!("{arguments}\nerror_output = \"masked\""))
                .fails()
                .says("Last output: got [")
                .never_says("MARKER");
        },
    );
}

#[test]
fn a_sensitive_attribute_stays_out_of_the_error() {
    let (lab, host) = Lab::with_host();
    write_sensitive_variables(&lab);
    host.write_program("/opt/chef/bin/chef-client", "#!/bin/sh\ncat /etc/chef/first-boot.json; exit 1\n");
    let arguments = r#"
        node_name     = "n"
        server_url    = "https://chef.lab.invalid"
        skip_register = true
        run_list      = []
        attributes    = { db = { password = var.phrase } }
        error_output  = "masked"
    "#;
    lab.chef(&lab.login("root"), arguments)
        .fails()
        .says(r#""password":"[attributes.db.password]""#)
        .never_says("MARKER");
}

#[test]
fn a_key_that_is_given_in_place_of_its_path_is_not_quoted() {
    let lab = Lab::new();
    lab.write("keys/other.pem", "");
    lab.write("given", "/MARKER+c2Vj/cmV0");
    let apply = |path: &str| {
        let arguments = format!("{NODE} validation_key_path = {path}\nsecret_key_path = {path}");
        lab.chef(&lab.login("root"), &arguments)
    };
    apply(r#"file("given")"#)
        .fails()
        .says("validation_key_path: names no file")
        .says("secret_key_path: names no file")
        .never_says("MARKER");
    apply(r#""keys/absent.pem""#).fails().says("cannot read keys/absent.pem");
}

#[test]
fn ephemeral_values_are_accepted() {
    let (mut lab, host) = Lab::with_host();
    let variable = r#"
        variable "token" {
          default   = "brief"
          ephemeral = true
        }
    "#;
    lab.write("variables.tf", variable);
    for tool in [crate::lab::Tool::Terraform, crate::lab::Tool::OpenTofu] {
        lab.tool = tool;
        let arguments = r#"
            environment = { A = var.token }
            inline      = ["echo $A >>/srv/out"]
        "#;
        lab.bootstrap(&lab.login("root"), arguments).succeeds();
    }
    assert_eq!(host.read("/srv/out"), "brief\nbrief\n");
}

#[test]
fn the_staging_folder_is_private_and_a_failure_to_remove_it_is_a_warning() {
    let (lab, host) = Lab::with_host();
    let running = lab.start_bootstrap(
        &lab.login("plain"),
        r#"inline = ["touch ~/ready; until [ -e /srv/go ]; do sleep 0.1; done"]"#,
    );
    wait_until("the command runs", || host.exists("/home/plain/ready"));
    assert_eq!(host.sh("stat -c %a /tmp/* /tmp/*.spool/0"), "700\n700\n600\n");
    host.sh("cd /tmp/tfboot-*[0-9a-f]; mkdir stuck; touch stuck/file /srv/go");
    running.finish().succeeds().says("Warning: Could not remove /tmp/tfboot-");
}

#[test]
fn a_value_from_inside_a_secret_file_is_masked() {
    let (lab, _host) = Lab::with_host();
    lab.write("secrets/env", "PASSWORD='MARKER one'\n");
    lab.write("secrets/toml", "[db]\npassword = \"MARKER-two\"\n");
    lab.write("secrets/json", r#"{"db":{"password":"MARKER-three"}}"#);
    let arguments = r#"
        file {
          source      = "secrets/"
          destination = "/srv"
          secret      = true
        }
        inline = [". /srv/env; echo $PASSWORD", "cut -sd '\"' -f 2 /srv/toml", "cut -d '\"' -f 6 /srv/json"]
    "#;
    assert_eq!(lab.bootstrap(&lab.login("root"), arguments).succeeds().host_lines(), ["[masked]"; 3]);
}

#[test]
fn a_secret_is_masked_as_real_shells_quote_and_split_it() {
    let (mut lab, _host) = Lab::with_host();
    lab.set_variable("S", "MARKER it's  $two é");
    lab.write("print.sh", "set -x; : \"$S\"; set +x; echo $S; export -p | grep ' S='\n");
    let arguments = r#"
        secret_environment = ["S"]
        file {
          source      = "print.sh"
          destination = "print.sh"
        }
        inline = ["for sh in bash dash 'busybox sh' mksh zsh; do $sh print.sh; done", "bash -c 'printf %q \"$S\"'"]
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds().says("[masked]").never_says("MARKER");
}

#[test]
fn a_very_short_secret_leaves_other_text_alone() {
    let (lab, _host) = Lab::with_host();
    let arguments = r#"
        file {
          content     = "3\n"
          destination = "/srv/count"
          secret      = true
        }
        inline = ["echo 3 of 30", "cat /srv/count"]
    "#;
    assert_eq!(lab.bootstrap(&lab.login("root"), arguments).succeeds().host_lines(), ["3 of 30", "[masked]"]);
}

#[test]
fn a_secret_file_that_is_too_large_to_mask_is_a_warning() {
    let (lab, _host) = Lab::with_host();
    lab.write("dump", crate::lab::numbered_lines(100_000));
    let arguments = r#"
        file {
          source      = "dump"
          destination = "/srv/dump"
          secret      = true
        }
    "#;
    lab.bootstrap(&lab.login("root"), arguments)
        .succeeds()
        .says("file[0].secret: dump is larger than 1.0 MiB, so its content is not masked");
}

#[test]
fn a_shell_that_a_start_up_file_starts_is_sent_nothing() {
    let (lab, host) = Lab::with_host();
    let arguments = "idle_timeout = 3\nenvironment = { A = \"MARKER\" }\ninline = [\"touch ran\"]";
    check_each(["tee received | sh; exit", "[ -e received ] || exec script -qI received"], |line| {
        host.sh("rm -f /home/plain/received");
        host.write("/home/plain/.bashrc", line);
        lab.bootstrap(&lab.login("plain"), arguments).fails().says("did not run our command").says(".bashrc");
        let received = host.read("/home/plain/received");
        assert!(!received.contains("MARKER") && !received.contains("stage"), "{received}");
        assert!(!host.exists("/home/plain/ran"));
    });
}
