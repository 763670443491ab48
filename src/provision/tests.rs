//! What each phase may and may not do.

use serde_json::json;

use super::{Checked, Failure, Host, Planned, check, plan};
use crate::base::{Platform, Secret};
use crate::flavour::Registration;
use crate::net::Address;
use crate::schema::Value;
use crate::transport::{FirstHop, Protocol, Settings, SshLogin};

fn checked(arguments: impl Into<Value>) -> Checked {
    check(Registration::named("bootstrap").unwrap(), arguments.into())
}

fn planned(arguments: serde_json::Value) -> Result<Planned, Failure> {
    let mut login = SshLogin {
        address: Address::new("host.invalid", 1),
        user: "admin".into(),
        credentials: Default::default(),
        host_keys: Default::default(),
        forward_agent: false,
        expects_downloads: false,
    };
    login.credentials.password = Some(Secret("for the login".into()));
    let transport = Settings {
        protocol: Protocol::Ssh(login.into()),
        first_hop: FirstHop::Direct,
        bastion: None,
        timeout: Default::default(),
        max_login_attempts: None,
    };
    plan(checked(arguments), Host { platform: Platform::Unix, staging_folder: None, transport })
}

#[test]
fn check_tolerates_unknown_values() {
    let arguments = [("inline".into(), Value::Unknown), ("expect_reboot".into(), Value::Bool(true))];
    assert_eq!(checked(Value::Map(arguments.into())).errors(), []);
}

#[test]
fn check_reads_no_file_and_plan_does() {
    let arguments = json!({"script": "absent.sh"});
    assert_eq!(checked(arguments.clone()).errors(), []);
    assert!(
        matches!(planned(arguments), Err(Failure::Invalid(problems)) if problems[0].path == "script".into())
    );
}

#[test]
fn plan_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    assert!(planned(json!({"inline": ["true"], "log_file": folder.path().join("logs/a.log")})).is_ok());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_problem_that_quotes_a_secret_is_masked() {
    let failure = planned(json!({"sudo_password": "hunter2", "script": "hunter2"})).err();
    let shown = format!("{failure:?}");
    assert!(shown.contains("script") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn sudo_gets_the_login_password_unless_it_has_its_own() {
    let passwords = [json!({}), json!({"sudo_password": "its own"})]
        .map(|arguments| planned(arguments).ok().unwrap().settings.sudo_password.unwrap().0);
    assert_eq!(passwords, ["for the login", "its own"]);
}
