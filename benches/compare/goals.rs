//! The same work done by the built-in provisioners, or by Ansible, and by ours.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::lab::chef::{CLIENT, registration};
use crate::lab::windows::{WINRM_PORT, winrm_login};
use crate::lab::{Host, Lab, Outcome, Relay, Rules, SSH_PORT, Tool, noise, tool};
use crate::{Case, medians};

pub const CASES: &[Case] = &[
    ("Chef bootstrap as a sudo user, client present, 50 ms", || chef(Tool::Terraform013)),
    ("Chef again, with ours on Terraform 1.15", || chef(Tool::Terraform)),
    ("Three small files and a command, 50 ms", || small_files(1, 5)),
    ("The same, against Ansible with pipelining", ansible),
    ("The same on 30 instances, 10 at a time", || small_files(30, 3)),
    ("Five files, each followed by a command, 50 ms", sequence),
    ("A folder of 120 small files, 50 ms", folder),
    ("A 96 MiB incompressible package, 50 ms", || package("/srv/out/package")),
    ("The same package, which the host already has", || package("/home/deploy/package")),
    ("A tar of source code, 50 ms at 20 Mbit/s", source_code),
    ("200,000 lines of output, loopback", output),
    ("From a late sshd's start to the apply's end, mean", late_start),
    ("One trivial command, loopback", trivial),
    ("WinRM, a 1 MiB file and a command, 50 ms", winrm),
];

pub struct Bench {
    pub lab: Lab,
    pub host: Host,
    pub connection: String,
}

impl Bench {
    pub fn new(round_trip_millis: u64) -> Self {
        let lab = Lab::alone();
        let host = lab.host();
        host.start_sshd(SSH_PORT, "");
        let port = if round_trip_millis == 0 {
            SSH_PORT
        } else {
            Relay::with_round_trip(SSH_PORT, round_trip_millis).port
        };
        Self { connection: lab.login_at("deploy", port), lab, host }
    }

    pub fn configure(&self, count: usize, provisioners: &str) {
        self.host.sh("rm -rf /srv/out /srv/chef /etc/chef; mkdir -m 777 /srv/out");
        self.lab
            .configure(&format!("count = {count}\nconnection {{\n{}\n}}\n{provisioners}", self.connection));
    }

    pub fn time(&self, count: usize, provisioners: &str, check: impl Fn(&Outcome)) -> Duration {
        self.configure(count, provisioners);
        let outcome = self.lab.apply(&["-parallelism=10"]);
        check(outcome.succeeds());
        outcome.took
    }

    fn compare(
        &self,
        rounds: usize,
        count: usize,
        [peer, ours]: [&str; 2],
        check: impl Fn(&Outcome),
    ) -> String {
        row(medians(rounds, || self.time(count, peer, &check), || self.time(count, ours, &check)))
    }
}

fn row([peer, ours]: [f64; 2]) -> String {
    format!("{peer:.2} s | {ours:.2} s | {:.2}x", peer / ours)
}

pub fn block(kind: &str, arguments: &str) -> String {
    format!("provisioner \"{kind}\" {{\n{arguments}\n}}\n")
}

/// Uploads and a command, for the built-ins and for us.
fn both(uploads: &[String], command: Option<&str>) -> [String; 2] {
    let inline = command.map(|command| format!("inline = [\"{command}\"]"));
    let peer = uploads
        .iter()
        .map(|upload| block("file", upload))
        .chain(inline.iter().map(|inline| block("remote-exec", inline)));
    let ours = uploads.iter().map(|upload| format!("file {{\n{upload}\n}}\n")).chain(inline.clone());
    [peer.collect(), block("bootstrap", &ours.collect::<String>())]
}

pub fn upload(source: &str, destination: &str) -> String {
    format!("source = \"{source}\"\ndestination = \"{destination}\"")
}

pub fn text(size: usize, seed: u64) -> String {
    hex::encode(noise(size / 2, seed))
}

/// The peer's knife is a script that does nothing, while we really register with goiardi.
fn chef(ours_on: Tool) -> String {
    let bench = Bench::new(50);
    let _server = bench.lab.goiardi();
    bench.host.write_program("/usr/bin/chef-client", CLIENT);
    bench.host.write_program("/usr/bin/knife", "#!/bin/sh\n[ \"$2\" != show ]\n");
    let number = Cell::new(0);
    let bench = RefCell::new(bench);
    let time = |kind: &str, tool: Tool| {
        let mut bench = bench.borrow_mut();
        bench.lab.tool = tool;

        let arguments = registration(&format!("n{}", number.replace(number.get() + 1)))
            .replace("user_key_path = \"admin.pem\"", "user_key = file(\"admin.pem\")")
            .replace(
                "trusted_certs = [\"server.crt\"]",
                "ssl_verify_mode = \":verify_none\"\nskip_install = true",
            );
        bench.time(1, &block(kind, &arguments), |_| {
            assert!(bench.host.exists("/srv/chef/1/etc/first-boot.json"))
        })
    };
    row(medians(7, || time("chef", Tool::Terraform013), || time("chef-client", ours_on)))
}

fn three_files(bench: &Bench) -> [String; 2] {
    let uploads: Vec<String> =
        (0..3).map(|n| upload(&format!("f{n}"), &format!("/srv/out/${{count.index}}-{n}"))).collect();
    (0..3).for_each(|n| bench.lab.write(format!("f{n}"), text(1000, n)));
    both(&uploads, Some("cat /srv/out/${count.index}-? >/srv/out/all-${count.index}"))
}

fn has_three_files(host: &Host, count: usize) {
    let all: String = (0..3).map(|n| text(1000, n)).collect();
    (0..count).for_each(|index| assert_eq!(host.read(&format!("/srv/out/all-{index}")), all));
}

fn small_files(count: usize, rounds: usize) -> String {
    let bench = Bench::new(50);
    let [peer, ours] = three_files(&bench);
    bench.compare(rounds, count, [&peer, &ours], |_| has_three_files(&bench.host, count))
}

fn ansible() -> String {
    let mut bench = Bench::new(50);
    let [_, ours] = three_files(&bench);
    let port = bench.connection.split("port = ").nth(1).unwrap().lines().next().unwrap().to_owned();
    let copies: String =
        (0..3).map(|n| format!("    - copy: {{src: f{n}, dest: /srv/out/0-{n}}}\n")).collect();
    bench.lab.write("play.yml", format!("- hosts: all\n  gather_facts: false\n  tasks:\n{copies}    - shell: cat /srv/out/0-? >/srv/out/all-0\n"));
    bench.lab.write("hosts", format!("node ansible_host=127.0.0.1 ansible_port={port} ansible_user=deploy ansible_python_interpreter=/mnt/python/bin/python"));
    let options = "-F none -o ControlMaster=auto -o ControlPersist=1s -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    bench.lab.set_variable("ANSIBLE_SSH_ARGS", options);
    bench.lab.set_variable("ANSIBLE_PIPELINING", "true");
    bench.lab.set_variable("LANG", "C.UTF-8");
    bench.lab.set_variable("PATH", format!("{}:/usr/bin:/bin", tool("openssh/bin").display()));
    let peer = || {
        bench.configure(1, "");
        // The last run's shared connection must be gone.
        std::thread::sleep(Duration::from_millis(1500));
        let mut command = bench.lab.command(tool("python/bin/ansible-playbook"));
        let outcome =
            bench.lab.start(command.args(["-i", "hosts", "--private-key", "id", "play.yml"])).finish();
        has_three_files(&bench.host, usize::from(outcome.succeeds().code == Some(0)));
        outcome.took
    };
    row(medians(3, peer, || bench.time(1, &ours, |_| has_three_files(&bench.host, 1))))
}

fn folder() -> String {
    let bench = Bench::new(50);
    (0..120).for_each(|n| bench.lab.write(format!("tree/{}/{n}", n % 6), text(2000, n)));
    let [peer, ours] = both(&[upload("tree", "/srv/out")], None);
    bench.compare(5, 1, [&peer, &ours], |_| {
        (0..120)
            .for_each(|n| assert_eq!(bench.host.read(&format!("/srv/out/tree/{}/{n}", n % 6)), text(2000, n)))
    })
}

/// `/srv/out` is emptied before each run.
fn package(path: &str) -> String {
    let (bench, bytes) = (Bench::new(50), noise(96 << 20, 1));
    bench.lab.write("package", &bytes);
    let [peer, ours] = both(&[upload("package", path)], None);
    bench.compare(5, 1, [&peer, &ours], |_| assert!(bench.host.bytes(path) == bytes))
}

fn sequence() -> String {
    let bench = Bench::new(50);
    let (mut peer, mut steps) = (String::new(), String::new());
    for n in 0..5 {
        bench.lab.write(format!("f{n}"), text(1000, n));
        let file = upload(&format!("f{n}"), &format!("/srv/out/{n}"));
        let inline = format!("inline = [\"cat /srv/out/{n} >>/srv/out/all\"]");
        peer += &(block("file", &file) + &block("remote-exec", &inline));
        steps += &format!("step {{\nfile {{\n{file}\n}}\n{inline}\n}}\n");
    }
    let all: String = (0..5).map(|n| text(1000, n)).collect();
    bench.compare(3, 1, [&peer, &block("bootstrap", &steps)], |_| {
        assert_eq!(bench.host.read("/srv/out/all"), all)
    })
}

/// Ruby's standard library, as the test hosts have it.
fn source_code() -> String {
    let mut bench = Bench::new(0);
    let round_trip = Duration::from_millis(50);
    let rules = Rules { round_trip, bytes_per_second: Some(2_500_000), ..Rules::default() };
    bench.connection = bench.lab.login_at("deploy", Relay::new(SSH_PORT, move |_| rules).port);
    bench.host.sh("cd /usr/lib/ruby; tar -cf /srv/code.tar [0-9]*");
    let bytes = bench.host.bytes("/srv/code.tar");
    bench.lab.write("code.tar", &bytes);
    let [peer, ours] = both(&[upload("code.tar", "/srv/out/code.tar")], None);
    bench.compare(3, 1, [&peer, &ours], |_| assert!(bench.host.bytes("/srv/out/code.tar") == bytes))
}

fn output() -> String {
    let [peer, ours] = both(&[], Some("seq -f 'line %g of what the client prints' 200000"));
    Bench::new(0).compare(3, 1, [&peer, &ours], |outcome| {
        assert_eq!(outcome.output.matches("of what the client prints").count(), 200_000)
    })
}

fn trivial() -> String {
    let [peer, ours] = both(&[], Some("echo trivial"));
    Bench::new(0).compare(21, 1, [&peer, &ours], |outcome| assert!(outcome.output.contains("): trivial")))
}

/// The applies wait side by side, each in a folder of its own and for a port of its own.
fn late_start() -> String {
    const DELAYS: [u64; 8] = [5, 8, 11, 14, 17, 20, 23, 26];
    let bench = Bench::new(0);
    let means = both(&[], Some("true")).map(|provisioner| {
        let waits = std::thread::scope(|scope| {
            let runs = DELAYS.map(|delay| {
                let (lab, host, port) = (&bench.lab, &bench.host, 2300 + delay as u16);
                lab.configure(&format!("connection {{\n{}}}\n{provisioner}", lab.login_at("deploy", port)));
                let _ = std::fs::remove_dir_all(lab.path(&delay.to_string()));
                for name in ["main.tf", "id"] {
                    lab.write(format!("{delay}/{name}"), lab.read(name));
                }
                let mut running =
                    lab.start_terraform(&[&format!("-chdir={delay}"), "apply", "-auto-approve"]);
                running.wait_for("Provisioning with");
                scope.spawn(move || {
                    std::thread::sleep(Duration::from_secs(delay));
                    host.start_sshd(port, "");
                    let started = Instant::now();
                    running.finish().succeeds();
                    let wait = started.elapsed();
                    host.stop(port);
                    wait
                })
            });
            runs.map(|run| run.join().unwrap())
        });
        waits.iter().sum::<Duration>().as_secs_f64() / DELAYS.len() as f64
    });
    row(means)
}

/// The peer cannot seal, so it gets a listener that takes Basic in plain text.
fn winrm() -> String {
    let mut bench = Bench::new(0);
    bench.host.become_windows();
    bench.host.start_winrm(WINRM_PORT, r#""schemes": ["Basic", "Negotiate"], "allow_unencrypted": true, "max_operations": 1500, "max_shells": 30"#);
    bench.connection = winrm_login(Relay::with_round_trip(WINRM_PORT, 50).port);
    bench.lab.write("package", noise(1 << 20, 1));
    let [peer, ours] = both(&[upload("package", "/srv/out/package")], Some("echo ran"));
    // The stand-in cmd does not run the peer's commands, so its run is checked by its requests.
    let check_peer = |_: &Outcome| assert!(bench.host.winrm_requests(WINRM_PORT).len() > 500);
    let check_ours = |outcome: &Outcome| {
        assert!(outcome.host_lines() == ["ran"] && bench.host.bytes("/srv/out/package") == noise(1 << 20, 1))
    };
    let time_peer = || {
        bench.host.sh("cd /usr/local/bin; ln -sf /usr/bin/true cmd.exe");
        let took = bench.time(1, &peer, check_peer);
        bench.host.sh("cd /usr/local/bin; ln -sf windows cmd.exe");
        took
    };
    row(medians(3, time_peer, || bench.time(1, &ours, check_ours)))
}
