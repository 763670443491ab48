//! The plans that the flavours make of their arguments.

use serde_json::{Value, json};

use super::{Registration, Target};
use crate::base::Platform;
use crate::plan::Plan;
use crate::schema::Diagnostics;

/// The plan for a login that is not root, or else the paths of the arguments that are wrong.
fn plan(name: &str, platform: Platform, arguments: Value) -> Result<Plan, Vec<String>> {
    let mut diagnostics = Diagnostics::default();
    let flavour = (Registration::named(name).unwrap().decode)(&arguments.into(), &mut diagnostics);
    flavour.check(&mut diagnostics);
    let target = Target { platform, is_root: platform == Platform::Windows, ..Target::default() };
    let job = flavour.plan(&target, &mut diagnostics).filter(|_| diagnostics.errors.is_empty());
    let paths = diagnostics.errors.iter().map(|error| error.path.to_string());
    job.map(|job| job.plan().into_owned()).ok_or_else(|| paths.collect())
}

fn whole_bootstrap() -> Value {
    json!({
        "sudo": true,
        "ready_command": "test -e /run/ready",
        "file": [
            {"destination": "/etc/app/token", "content": "hunter2", "secret": true},
            {"destination": "/etc/app/late", "content": "", "owner": "app", "after_install": true},
        ],
        "install": {"unless": "command -v app", "inline": ["apt-get install -y app"]},
        "environment": {"MODE": "hunter2"},
        "inline": ["app join hunter2", "reboot"],
        "accept_exit_codes": [2],
        "retry_on_exit_code": [75],
        "expect_reboot": true,
    })
}

fn validated_chef() -> Value {
    json!({
        "node_name": "web-1",
        "server_url": "https://chef.example/organizations/a",
        "validation_key": "hunter2",
        "run_list": ["role[web]"],
        "secret_key": "hunter2",
        "chef_license": "accept",
        "log_to_file": true,
    })
}

#[test]
fn bootstrap_with_every_kind_of_step() {
    insta::assert_snapshot!(plan("bootstrap", Platform::Unix, whole_bootstrap()).unwrap());
}

#[test]
fn chef_on_unix() {
    insta::assert_snapshot!(plan("chef-client", Platform::Unix, validated_chef()).unwrap());
}

#[test]
fn chef_on_windows() {
    insta::assert_snapshot!(plan("chef-client", Platform::Windows, validated_chef()).unwrap());
}

#[test]
fn the_same_arguments_give_the_same_plan_and_its_step_ids_differ() {
    let blocks = [("bootstrap", whole_bootstrap()), ("chef-client", validated_chef())];
    for (name, arguments) in blocks {
        let [first, second] = [(); 2].map(|()| plan(name, Platform::Unix, arguments.clone()).unwrap());
        assert_eq!(first, second);
        let ids: std::collections::HashSet<&str> = first.outlines().iter().map(|step| step.id).collect();
        assert_eq!(ids.len(), first.outlines().len(), "{first}");
    }
}

#[test]
fn raw_commands_make_a_plan_without_steps() {
    let plan = plan("bootstrap", Platform::Unix, json!({"interpreter": "raw", "inline": ["show version"]}));
    std::assert_matches!(plan, Ok(Plan::Raw { .. }));
}

#[test]
fn only_the_last_script_is_expected_to_reboot() {
    let script = tempfile::NamedTempFile::new().unwrap();
    let arguments = json!({"scripts": [script.path(), script.path()], "expect_reboot": true});
    let plan = plan("bootstrap", Platform::Unix, arguments).unwrap();
    let steps: Vec<_> = plan.outlines().iter().map(|step| (step.id, step.policy.expect_reboot)).collect();
    assert_eq!(steps, [("scripts[0]", false), ("scripts[1]", true)]);
}

#[test]
fn every_wrong_argument_is_found_at_once_with_its_path() {
    let arguments = json!({
        "file": [{"destination": "a", "content": ""}, {"destination": "b", "source": "absent", "mode": "rw"}],
        "script": "absent.sh",
    });
    assert_eq!(
        plan("bootstrap", Platform::Unix, arguments).unwrap_err(),
        ["file[1].mode", "file[1].source", "script"]
    );
}
