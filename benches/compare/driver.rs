//! What `tfboot` adds to the Terraform commands that it runs.

use std::time::{Duration, Instant};

use crate::goals::{Bench, block};
use crate::lab::Lab;
use crate::{Case, medians};

pub const CASES: &[Case] = &[
    ("Driver: init, plan and apply of 1 host, 50 ms", || apply(1, 9)),
    ("Driver: the same of 30 hosts", || apply(30, 3)),
    ("Driver: inventory of 2,000 resources in 2 blocks", || inventory(1)),
    ("Driver: inventory of 2,000 resources in 2,000 blocks", || inventory(1000)),
];

fn tfboot() -> std::path::PathBuf {
    crate::lab::ours()
}

fn compare(lab: &Lab, rounds: usize, prepare: impl Fn(), by_hand: &[&str], ours: &str) -> String {
    let time = |commands: &mut dyn Iterator<Item = std::process::Command>| -> Duration {
        prepare();
        let started = Instant::now();
        commands.for_each(|mut command| drop(crate::lab::run(&mut command)));
        started.elapsed()
    };
    let command = |program: &std::path::Path, arguments: &str| {
        let mut command = lab.command(program);
        command.args(arguments.split(' ')).env("TFBOOT_TERRAFORM", lab.tool.program());
        command
    };
    let [by_hand, ours] = medians(
        rounds,
        || time(&mut by_hand.iter().map(|arguments| command(&lab.tool.program(), arguments))),
        || time(&mut std::iter::once(command(&tfboot(), ours))),
    );
    format!("{by_hand:.2} s | {ours:.2} s | {:+.0}%", 100.0 * (ours / by_hand - 1.0))
}

fn apply(count: usize, rounds: usize) -> String {
    let bench = Bench::new(50);
    let prepare = || bench.configure(count, &block("bootstrap", "inline = [\"seq 200\"]"));
    compare(&bench.lab, rounds, prepare, &["init", "plan -out=plan", "apply plan"], "apply --auto-approve")
}

/// Half are machines, and half are attached to them.
fn inventory(blocks: usize) -> String {
    let mut lab = Lab::alone();
    let provider = lab.provider();
    lab.set_variable("TF_REATTACH_PROVIDERS", provider);
    let count = 1000 / blocks;
    let pair = |n| {
        format!(
            "resource \"aws_instance\" \"m{n}\" {{ count = {count} }}\n\
             resource \"terraform_data\" \"s{n}\" {{\ncount = {count}\ndepends_on = [aws_instance.m{n}]\n}}\n"
        )
    };
    lab.write("main.tf", (0..blocks).map(pair).collect::<String>());
    // Written directly, since applying so many takes minutes.
    let resource = |kind: &str, name: String, provider: &str| {
        let instances: Vec<_> = (0..count).map(|key| serde_json::json!({"index_key": key, "schema_version": 0, "attributes": {"id": format!("{name}-{key}")}})).collect();
        serde_json::json!({"mode": "managed", "type": kind, "name": name, "provider": format!("provider[\"{provider}\"]"), "instances": instances})
    };
    let both = |n| {
        [
            resource("aws_instance", format!("m{n}"), "lab.invalid/lab/aws"),
            resource("terraform_data", format!("s{n}"), "terraform.io/builtin/terraform"),
        ]
    };
    let resources: Vec<_> = (0..blocks).flat_map(both).collect();
    lab.write("terraform.tfstate", serde_json::json!({"version": 4, "terraform_version": "1.15.5", "serial": 1, "lineage": "lab", "resources": resources}).to_string());
    let listed =
        crate::lab::run(lab.command(tfboot()).arg("inventory").env("TFBOOT_TERRAFORM", lab.tool.program()));
    assert_eq!(listed.matches("\n  terraform_data.").count(), 1000);
    compare(&lab, 3, || {}, &["init", "show -json", "graph -type=plan"], "inventory")
}
