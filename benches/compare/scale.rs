//! Our other features, at a usual size and at ten times that, to show how their time grows.

use std::time::Duration;

use crate::goals::{Bench, block, text, upload};
use crate::lab::chef::registration;
use crate::lab::{Relay, SSH_PORT, noise, wait_until};
use crate::{Case, medians};

pub const CASES: &[Case] = &[
    ("500 files in 50 folders", || grow(3, files)),
    ("500 files that are already right", || grow(3, |times| files_again(times, false))),
    ("500 files with purge and on_change, half of them changed", || {
        grow(3, |times| files_again(times, true))
    }),
    ("Downloading 20 MB", || grow(3, |times| download(1, 20_000_000 * times as usize))),
    ("Downloading 200 small files", || grow(3, |times| download(200 * times, 3000))),
    ("A 1 MB template", || grow(3, template)),
    ("2,000 attributes", || grow(3, attributes)),
    ("100 secrets masked in 20,000 lines", || grow(3, secrets)),
    ("50,000 coloured lines to a log file", || grow(3, log)),
    ("A 20 ms link", || grow(3, |times| link(20 * times, false))),
    ("A bastion on a 20 ms link", || grow(3, |times| link(20 * times, true))),
    ("Registering 10 nodes", || grow(1, |times| register(10 * times, false))),
    ("Registering 10 nodes with a vault", || grow(1, |times| register(10 * times, true))),
    ("100 instances", || grow(1, instances)),
    ("Peak memory, for 1 host and for 100 at once", || format!("{} MiB | {} MiB | ", memory(1), memory(100))),
];

fn grow(rounds: usize, time: fn(u64) -> Duration) -> String {
    let [usual, large] = medians(rounds, || time(1), || time(10));
    format!("{usual:.2} s | {large:.2} s | {:.1}x", large / usual)
}

fn bootstrap(bench: &Bench, arguments: &str) -> Duration {
    bench.time(1, &block("bootstrap", arguments), |_| {})
}

fn files(times: u64) -> Duration {
    let bench = Bench::new(50);
    (0..500 * times).for_each(|n| bench.lab.write(format!("tree/{}/{n}", n / 10), text(3000, n)));
    let took = bootstrap(&bench, &format!("file {{\n{}\n}}", upload("tree", "/srv/out")));
    assert_eq!(bench.host.sh("find /srv/out -type f -size 3000c | wc -l").trim(), (500 * times).to_string());
    took
}

fn files_again(times: u64, with_changes: bool) -> Duration {
    let bench = Bench::new(50);
    for n in 0..500 * times {
        bench.lab.write(format!("tree/{}/{n}", n / 10), text(3000, n));
        bench
            .host
            .write(&format!("/srv/app/{}/{n}", n / 10), text(3000, n + u64::from(with_changes) * (n % 2)));
    }
    bench.host.write("/srv/app/0/stray", "");
    let more = if with_changes { "purge = true\non_change = [\"true\"]" } else { "" };
    let arguments = format!("sudo = true\nfile {{\n{}\n{more}\n}}", upload("tree/", "/srv/app"));
    let summary = format!("Files: {} changed", u64::from(with_changes) * 250 * times);
    bench.time(1, &block("bootstrap", &arguments), |outcome| assert_eq!(outcome.count(&summary), 1))
}

fn download(count: u64, size: usize) -> Duration {
    let bench = Bench::new(50);
    for n in 0..count {
        bench.host.write(&format!("/srv/logs/{n}"), noise(size, n));
    }
    let took = bootstrap(&bench, &format!("download {{\n{}\n}}", upload("/srv/logs/", "logs")));
    assert!(
        (0..count).all(|n| std::fs::read(bench.lab.path(&format!("logs/{n}"))).unwrap() == noise(size, n))
    );
    took
}

fn template(times: u64) -> Duration {
    let (bench, lines) = (Bench::new(50), 10_000 * times as usize);
    bench.lab.write("t.hbs", format!("{} = {{{{name}}}} {{{{json ports}}}}\n", "k".repeat(72)).repeat(lines));
    let took = bootstrap(
        &bench,
        "vars = { name = \"n\", ports = [1] }\nfile {\ntemplate = \"t.hbs\"\ndestination = \"/srv/out/t\"\n}",
    );
    assert_eq!(bench.host.read("/srv/out/t").matches("= n [1]\n").count(), lines);
    took
}

fn attributes(times: u64) -> Duration {
    let bench = Bench::new(50);
    bench.host.install_chef();
    let all: serde_json::Value = (0..2000 * times).map(|n| (format!("key{n}"), text(40, n))).collect();
    bench.lab.write("attributes.json", all.to_string());
    let arguments = "node_name = \"n\"\nserver_url = \"https://chef.lab.invalid\"\nskip_register = true\nrun_list = []\nattributes = jsondecode(file(\"attributes.json\"))";
    bench.time(1, &block("chef-client", arguments), |_| {
        assert_eq!(bench.host.json("/etc/chef/first-boot.json")["key7"], all["key7"])
    })
}

fn secrets(times: u64) -> Duration {
    let bench = Bench::new(0);
    bench.lab.write("secrets", (0..100 * times).map(|n| text(32, n) + "\n").collect::<String>());
    let print = format!(
        "inline = [\"for n in $(seq 200); do sed 's/^/value /' /srv/out/s; done\"]\nfile {{\n{}\nsecret = true\n}}",
        upload("secrets", "/srv/out/s")
    );
    bench.time(1, &block("bootstrap", &print), |outcome| {
        assert_eq!(outcome.output.matches("value [masked]").count() as u64, 20_000 * times)
    })
}

fn log(times: u64) -> Duration {
    let bench = Bench::new(0);
    let took = bootstrap(
        &bench,
        &format!(
            "log_file = \"log\"\ninline = [\"seq -f '\\u001b[32mline %.0f\\u001b[0m of the log' {}\"]",
            50_000 * times
        ),
    );
    assert!(bench.lab.read("log").ends_with(&format!("\nline {} of the log\n", 50_000 * times)));
    took
}

fn link(millis: u64, through_bastion: bool) -> Duration {
    let mut bench = Bench::new(millis);
    if through_bastion {
        let port = Relay::with_round_trip(SSH_PORT, millis).port;
        bench.connection =
            bench.lab.login("deploy") + &format!("bastion_host = \"127.0.0.1\"\nbastion_port = {port}");
    }
    bench.time(1, &block("bootstrap", "inline = [\"echo ran\"]"), |outcome| {
        assert_eq!(outcome.host_lines(), ["ran"])
    })
}

fn register(count: u64, with_vault: bool) -> Duration {
    let bench = Bench::new(50);
    bench.host.write_program("/usr/bin/chef-client", "#!/bin/sh\n");
    let server = bench.lab.goiardi();
    server.ask("create_vault('db', 'main', 'default')");
    let vault = if with_vault { "vault_json = jsonencode({ db = \"main\" })" } else { "" };
    let took =
        bench.time(count as usize, &block("chef-client", &(registration("n${count.index}") + vault)), |_| {});
    let counts = server.ask("[api(:get, '/nodes').size, api(:get, '/data/db/main_keys')['clients'].size]");
    assert_eq!(counts, serde_json::json!([count, count * u64::from(with_vault)]));
    took
}

fn instances(times: u64) -> Duration {
    let (bench, count) = (Bench::new(0), 100 * times as usize);
    let check = |_: &_| assert_eq!(bench.host.path("/srv/out").read_dir().unwrap().count(), count);
    bench.time(count, &block("bootstrap", "inline = [\"touch /srv/out/${count.index}\"]"), check)
}

fn memory(count: usize) -> u64 {
    let bench = Bench::new(0);
    bench.lab.write("data", noise(1 << 20, 1));
    let wait = "seq 20000; touch /srv/out/${count.index}; until [ -e /srv/go ]; do sleep 1; done";
    bench.configure(
        count,
        &block(
            "bootstrap",
            &format!("inline = [\"{wait}\"]\nfile {{\n{}\n}}", upload("data", "data-${count.index}")),
        ),
    );
    let running = bench.lab.start_apply(&["-parallelism=100"]);
    wait_until("all have printed", || bench.host.path("/srv/out").read_dir().unwrap().count() == count);
    let peak = running.child.plugin_peak_mib();
    bench.host.write("/srv/go", "");
    running.finish().succeeds();
    peak
}
