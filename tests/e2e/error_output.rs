//! What an error quotes of the host's output, which Terraform may have hidden.

use std::os::unix::fs::PermissionsExt;

use crate::driver::{setting, tfboot};
use crate::lab::{Lab, Outcome, Tool, check_each, hcl};

const NO_PACKAGE: &str = r#"
    environment = { PKG = "postgresql-16" }
    inline      = ["seq 300", "apt-get install $PKG"]
"#;

/// Terraform's own part of the output, without the lines that it let through.
fn error(outcome: &Outcome) -> &str {
    outcome.fails().output.split_once("Error: ").unwrap().1
}

#[test]
fn no_sensitive_password_shows_in_an_error() {
    let (lab, _host) = Lab::with_host();
    let alphabet: Vec<char> =
        ('a'..='z').chain('A'..='Z').chain('0'..='9').chain("!@#%&*()-_=+[]<>:?".chars()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let passwords: Vec<String> =
        (0..100).map(|_| (0..16).map(|_| alphabet[random.usize(..alphabet.len())]).collect()).collect();
    let list = passwords.iter().map(|password| hcl(password)).collect::<Vec<_>>().join(", ");
    let variable = format!(
        r#"
            variable "passwords" {{
              default   = [{list}]
              sensitive = true
            }}
        "#
    );
    lab.write("variables.tf", variable);
    check_each(["null", "\"masked\""], |mode| {
        let body = format!(
            r#"
                count = 100
                connection {{
                  {}
                }}
                provisioner "bootstrap" {{
                  error_output = {mode}
                  inline       = ["set -x", "false --password '${{var.passwords[count.index]}}'"]
                }}
            "#,
            lab.login("root")
        );
        lab.configure(&body);
        let outcome = lab.apply(&["-parallelism=20"]);
        assert_eq!(outcome.fails().count("failed with exit code 1"), 100);
        let shows =
            |password: &&String| (0..=10).any(|start| outcome.output.contains(&password[start..start + 6]));
        assert_eq!(passwords.iter().filter(shows).count(), 0);
    });
}

#[test]
fn by_default_the_error_quotes_nothing_and_names_a_private_file_with_the_last_200_lines() {
    let (lab, _host) = Lab::with_host();
    let outcome = lab.bootstrap(&lab.login("root"), NO_PACKAGE);
    outcome.says("exit code 100").says("starts at inline entry 2").says("set error_output");
    assert!(!error(&outcome).contains("locate"), "{}", outcome.output);

    let path = error(&outcome).split_whitespace().find(|word| word.ends_with(".log")).unwrap();
    assert!(std::path::Path::new(path).starts_with(lab.path(".terraform")));
    let saved = std::fs::read_to_string(path).unwrap();
    assert!(saved.lines().count() == 200 && saved.ends_with("Unable to locate package postgresql-16\n"));
    assert_eq!(std::fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn masked_output_names_the_argument_and_full_output_shows_it() {
    let (lab, _host) = Lab::with_host();
    check_each([("masked", "[environment.PKG]"), ("full", "postgresql-16")], |(mode, shown)| {
        let outcome = lab.bootstrap(&lab.login("root"), &format!("{NO_PACKAGE}error_output = \"{mode}\""));
        assert!(error(&outcome).contains(&format!("Unable to locate package {shown}")), "{}", outcome.output);
    });
}

#[test]
fn an_error_says_what_a_shells_own_code_means() {
    let (lab, _host) = Lab::with_host();
    lab.bootstrap(&lab.login("root"), r#"inline = ["absent"]"#).fails().says("a command was not found");
}

#[test]
fn the_diagnoses_of_our_own_commands_stay_in_the_error() {
    let (lab, _host) = Lab::with_host();
    let file = r#"
        file {
          content     = "x"
          destination = "/etc/new"
        }
    "#;
    assert!(error(&lab.bootstrap(&lab.login("plain"), file)).contains("Permission denied"));
    assert!(error(&lab.bootstrap(&lab.login("ops"), "sudo = true")).contains("a password is required"));
    let chef = format!("{}skip_register = true\nskip_install = true", crate::chef_node::NODE);
    assert!(error(&lab.chef(&lab.login("root"), &chef)).contains("There is no chef-client on the host"));
}

#[test]
fn the_summary_of_tfboot_apply_shows_the_cause_unless_terraform_hid_it() {
    let (lab, _host) = setting(Tool::Terraform);
    let summary = |arguments: &str| {
        lab.configure_one("bootstrap", &lab.login("root"), arguments);
        tfboot(&lab, "apply --auto-approve").fails().output.split_once("FAILED").unwrap().1.to_owned()
    };
    assert!(summary(NO_PACKAGE).contains("Unable to locate package postgresql-16"));
    let hidden = summary(&NO_PACKAGE.replace(r#""postgresql-16""#, r#"sensitive("postgresql-16")"#));
    assert!(hidden.contains("exit code 100") && !hidden.contains("postgresql"), "{hidden}");
}
