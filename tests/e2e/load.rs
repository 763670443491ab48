//! Many hosts at once, and more data than fits in memory.

use std::io::Read;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::lab::{Daemon, Lab, Relay, Rules, SSH_PORT, noise, wait_until};

const GIB: u64 = 1 << 30;
const FLAT_MIB: u64 = 60;

#[test]
fn with_a_tenth_of_the_links_cut_or_frozen_each_of_200_instances_runs_once_and_is_green() {
    let (lab, host) = Lab::alone().and_host();
    lab.write("data", noise(100_000, 1));
    // The handshake is the first 4 kB, then comes the upload, then the command's output.
    let relay = Relay::new(SSH_PORT, |number| {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let moment = [0..5_000, 5_000..115_000, 115_000..160_000][random.usize(0..3)].clone();
        let after = |turn| (number % 20 == turn).then(|| random.clone().usize(moment.clone()));
        Rules { cut_after: after(3), freeze_after: after(13), ..Rules::default() }
    });
    lab.configure(&format!(
        r#"count = 200
            connection {{
              {} }}
              provisioner "bootstrap" {{
                sudo = true
                file {{
                  source = "data"
                  destination = "/srv/${{count.index}}/data"
                }}
                inline = ["echo run >>/srv/${{count.index}}/runs", "seq 10000", "sleep 0.2", "touch /srv/${{count.index}}/done"]
              }}"#,
        lab.login_at("deploy", relay.port)
    ));
    let outcome = lab.apply(&["-parallelism=50"]);
    outcome.succeeds().never_says("Warning");
    assert!(outcome.count("The connection is back") >= 5 && relay.connections() >= 215);
    wait_until("the hosts have cleaned up", || host.leftovers().is_empty());

    let mut next_numbers = [1; 200];
    for (address, text) in outcome.output.lines().filter_map(|line| line.split_once("] (bootstrap): ")) {
        let index: usize = address.rsplit('[').next().unwrap().parse().unwrap();
        if !text.starts_with("==> ") {
            assert_eq!(text, next_numbers[index].to_string(), "instance {index}");
            next_numbers[index] += 1;
        }
    }
    assert_eq!(next_numbers, [10_001; 200]);
    for index in 0..200 {
        let path = |name| format!("/srv/{index}/{name}");
        assert!(host.bytes(&path("data")) == noise(100_000, 1) && host.exists(&path("done")));
        assert_eq!(host.read(&path("runs")), "run\n");
    }
}

#[test]
fn memory_stays_flat_for_a_2_gib_upload() {
    let (lab, host) = Lab::alone().and_host();
    std::fs::File::create(lab.path("large")).unwrap().set_len(2 * GIB + 1).unwrap();
    let arguments = r#"file {
          source = "large"
          destination = "/srv/large"
        }
        inline = ["touch /srv/done; until [ -e /srv/go ]; do sleep 0.1; done"]"#;
    let running = lab.start_bootstrap(&lab.login("root"), arguments);
    wait_until("the upload is over", || host.exists("/srv/done"));
    let peak = running.child.plugin_peak_mib();
    host.write("/srv/go", "");
    running.finish().succeeds();
    assert_eq!(host.path("/srv/large").metadata().unwrap().len(), 2 * GIB + 1);
    assert!((1..FLAT_MIB).contains(&peak), "{peak} MiB");
}

#[test]
fn memory_stays_flat_for_2_gib_of_output_to_a_slow_reader() {
    let (lab, _host) = Lab::alone().and_host();
    let print = format!("yes $(printf %016383d 0) | head -c {}", 2 * GIB);
    lab.configure_one(
        "bootstrap",
        &lab.login("root"),
        &format!(
            r#"idle_timeout = 4
            inline = ["{print}"]"#
        ),
    );
    let mut command = lab.command(lab.tool.program());
    let mut terraform =
        Daemon(command.args(["apply", "-auto-approve", "-no-color"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut output = terraform.0.stdout.take().unwrap();

    let (mut buffer, mut total, mut peak, mut next_stall) = (vec![0; 1 << 16], 0, 0, 1 << 20);
    while let count @ 1.. = output.read(&mut buffer).unwrap() {
        total += count as u64;
        if total > next_stall {
            // The first stall is longer than idle_timeout, which must not count it.
            sleep(Duration::from_millis(if peak == 0 { 6000 } else { 100 }));
            peak = peak.max(terraform.plugin_peak_mib());
            next_stall += 100 << 20;
        }
    }
    assert!(terraform.0.wait().unwrap().success() && total > 2 * GIB);
    assert!((1..FLAT_MIB).contains(&peak), "{peak} MiB");
}
