//! Local files that are odd, that change, or that are large.

use std::os::unix::fs::{FileExt, symlink};

use crate::lab::{Lab, Relay, Rules, SSH_PORT, noise, wait_until};

const WAIT: &str = "touch /srv/done; until [ -e /srv/go ]; do sleep 0.1; done";

fn file(kind: &str, path: &str) -> String {
    format!(
        r#"
            file {{
              {kind} = "{path}"
              destination = "/srv/file"
            }}
        "#
    )
}

#[test]
fn a_source_that_is_rewritten_during_its_upload_is_an_error_and_is_not_placed() {
    let (lab, host) = Lab::with_host();
    lab.write("large", noise(60_000_000, 1));
    let relay = Relay::new(SSH_PORT, |_| Rules { bytes_per_second: Some(4_000_000), ..Rules::default() });
    let mut running = lab.start_bootstrap(&lab.login_at("root", relay.port), &file("source", "large"));
    running.wait_for("Uploading");
    let source = std::fs::OpenOptions::new().write(true).open(lab.path("large")).unwrap();
    source.write_all_at(&noise(60_000_000, 2), 0).unwrap();
    running.finish().fails().says("Cannot upload large: it changed during the run");
    assert!(!host.exists("/srv/file"));
}

#[test]
fn a_source_that_claims_to_be_empty_arrives_with_its_content() {
    let (lab, host) = Lab::with_host();
    lab.bootstrap(&lab.login("root"), &file("source", "/proc/version")).succeeds();
    assert_eq!(host.read("/srv/file"), std::fs::read_to_string("/proc/version").unwrap());
}

#[test]
fn a_dangling_link_inside_a_source_is_named() {
    let lab = Lab::new();
    lab.write("tree/sub/a", "");
    symlink("gone", lab.path("tree/sub/link")).unwrap();
    lab.bootstrap(&lab.login("root"), &file("source", "tree"))
        .fails()
        .says("tree/sub/link is a link to gone, which does not exist");
}

#[test]
fn templates_that_would_outgrow_memory_are_refused() {
    let lab = Lab::new();
    let login = lab.login("root") + "timeout = 1";
    lab.write("nested", format!("{{{{json {}text{}}}}}", "(json ".repeat(24), ")".repeat(24)));
    lab.bootstrap(&login, &(file("template", "nested") + r#"vars = { text = "a" }"#))
        .fails()
        .says("one helper gives another more than the limit");

    lab.write("large", "{{text}}".repeat(1000));
    let blocks = file("template", "large").repeat(3) + r#"vars = { text = format("%100000s", "") }"#;
    lab.bootstrap(&login, &blocks).fails().says("the block's templates render to more than the limit");
}

fn peak_mib(lab: &Lab, host: &crate::lab::Host, arguments: &str) -> u64 {
    let running = lab.start_bootstrap(&lab.login("root"), arguments);
    wait_until("the last command runs", || host.exists("/srv/done"));
    let peak = running.child.plugin_peak_mib();
    host.write("/srv/go", "");
    running.finish().succeeds();
    peak
}

#[test]
fn an_environment_is_held_once_however_many_scripts_have_it() {
    let (lab, host) = Lab::with_host();
    lab.write("true.sh", "true");
    lab.write("wait.sh", WAIT);
    let arguments = r#"
        environment = { for number in range(10) : "V${number}" => format("%100000s", "") }
        scripts     = concat([for _ in range(299) : "true.sh"], ["wait.sh"])
    "#;
    let peak = peak_mib(&lab, &host, arguments);
    assert!((1..60).contains(&peak), "{peak} MiB");
}

#[test]
fn a_large_template_takes_memory_in_proportion_to_its_size() {
    let (lab, host) = Lab::alone().and_host();
    let source = "setting = {{value}} # and a comment of some length\n".repeat(200_000)
        + &"plain text\n".repeat(500_000);
    lab.write("large", &source);
    let arguments = file("template", "large") + &format!("vars = {{ value = 1 }}\ninline = [\"{WAIT}\"]");
    let peak = peak_mib(&lab, &host, &arguments);
    assert!(host.read("/srv/file") == source.replace("{{value}}", "1"));
    assert!((1..10 * (source.len() as u64 >> 20)).contains(&peak), "{peak} MiB");
}
