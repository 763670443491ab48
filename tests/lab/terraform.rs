//! Runs real Terraform or OpenTofu in the lab's folder.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{Daemon, Lab, SSH_PORT, run, tool, wait_until};

/// A run that takes this long has hung.
const HANG: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Terraform,
    Terraform013,
    OpenTofu,
}

impl Tool {
    pub const ALL: [Tool; 3] = [Tool::Terraform, Tool::Terraform013, Tool::OpenTofu];

    pub fn program(self) -> PathBuf {
        tool(match self {
            Tool::Terraform => "terraform/bin/terraform",
            Tool::Terraform013 => "terraform-0.13/bin/terraform",
            Tool::OpenTofu => "opentofu/bin/tofu",
        })
    }
}

impl Lab {
    /// The settings of a `connection` block for the lab's host.
    pub fn login(&self, user: &str) -> String {
        self.login_at(user, SSH_PORT)
    }

    pub fn login_at(&self, user: &str, port: u16) -> String {
        format!("host = \"127.0.0.1\"\nport = {port}\nuser = \"{user}\"\nprivate_key = file(\"id\")\n")
    }

    /// Writes a configuration of one resource, with no state.
    pub fn configure(&self, resource_body: &str) {
        let kind = if self.tool == Tool::Terraform013 { "null_resource" } else { "terraform_data" };
        self.write("main.tf", format!("resource \"{kind}\" \"it\" {{\n{resource_body}\n}}\n"));
        let _ = fs::remove_file(self.path("terraform.tfstate"));
        if self.tool != Tool::Terraform013 {
            let _ = fs::remove_file(self.path("provider.tf"));
        } else if !self.path("provider.tf").exists() {
            self.write(
                "provider.tf",
                "terraform {\nrequired_providers {\nnull = { source = \"lab.invalid/lab/null\" }\n}\n}\n",
            );
            let folder = self.home().join(".terraform.d/plugins/lab.invalid/lab/null/2.1.2/linux_amd64");
            fs::create_dir_all(&folder).unwrap();
            let name = "terraform-provider-null_v2.1.2_x4";
            let _ = fs::copy(tool("terraform-0.13/bin").join(name), folder.join(name));
            run(self.command(self.tool.program()).arg("init"));
        }
    }

    pub fn configure_one(&self, provisioner: &str, connection: &str, arguments: &str) {
        self.configure(&format!(
            "connection {{\n{connection}\n}}\nprovisioner \"{provisioner}\" {{\n{arguments}\n}}"
        ));
    }

    pub fn bootstrap(&self, connection: &str, arguments: &str) -> Outcome {
        self.start_bootstrap(connection, arguments).finish()
    }

    pub fn start_bootstrap(&self, connection: &str, arguments: &str) -> Running {
        self.configure_one("bootstrap", connection, arguments);
        self.start_apply(&[])
    }

    pub fn chef(&self, connection: &str, arguments: &str) -> Outcome {
        self.configure_one("chef-client", connection, arguments);
        self.apply(&[])
    }

    pub fn apply(&self, arguments: &[&str]) -> Outcome {
        self.start_apply(arguments).finish()
    }

    pub fn start_apply(&self, arguments: &[&str]) -> Running {
        self.start_terraform(&[&["apply", "-auto-approve", "-no-color"], arguments].concat())
    }

    pub fn start_terraform(&self, arguments: &[&str]) -> Running {
        self.start(self.command(self.tool.program()).args(arguments))
    }

    /// Starts a program in a process group of its own, as a terminal would.
    pub fn start(&self, command: &mut Command) -> Running {
        let (file, log) = tempfile::NamedTempFile::new_in(self.home()).unwrap().keep().unwrap();
        command.stdin(Stdio::null()).stderr(File::try_clone(&file).unwrap()).stdout(file).process_group(0);
        Running { started: Instant::now(), child: Daemon(command.spawn().unwrap()), log }
    }
}

pub struct Running {
    pub child: Daemon,
    log: PathBuf,
    started: Instant,
}

impl Running {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("the output has {text:?}"), || {
            let has_ended = self.child.0.try_wait().unwrap().is_some();
            let output = self.output();
            assert!(output.contains(text) || !has_ended, "it ended without {text:?}:\n{output}");
            output.contains(text)
        });
    }

    #[track_caller]
    pub fn wait_for_count(&self, text: &str, count: usize) {
        wait_until(&format!("the output has {text:?} {count} times"), || {
            self.output().matches(text).count() >= count
        });
    }

    /// Ctrl-C, which reaches the whole process group.
    pub fn interrupt(&self) {
        self.signal(Signal::SIGINT);
    }

    pub fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.child.0.id() as i32), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        assert!(self.started.elapsed() < HANG, "it hangs:\n{}", self.output());
        self.child.0.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self) -> Outcome {
        while !self.has_ended() {
            std::thread::sleep(Duration::from_millis(2));
        }
        let took = self.started.elapsed();
        Outcome { code: self.child.0.wait().unwrap().code(), took, output: self.output() }
    }
}

impl Daemon {
    /// The processes of our plugins under this run.
    pub fn plugins(&self) -> Vec<u32> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.0.id())).into_iter().flatten().flatten();
        let children: String =
            tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
        let is_ours = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains("terraform-provisioner-"))
        };
        children.split_whitespace().map(|pid| pid.parse().unwrap()).filter(is_ours).collect()
    }

    /// The most memory that one of the plugins has held so far, in MiB.
    pub fn plugin_peak_mib(&self) -> u64 {
        let peak = |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()
        };
        self.plugins().into_iter().filter_map(peak).max().unwrap_or(0) / 1024
    }
}

pub struct Outcome {
    pub code: Option<i32>,
    pub output: String,
    #[allow(dead_code, reason = "only the benchmark looks at time")]
    pub took: Duration,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        assert!(self.code == Some(0), "it failed:\n{}", self.excerpt());
        self
    }

    #[track_caller]
    pub fn fails(&self) -> &Self {
        assert!(self.code == Some(1), "it did not fail:\n{}", self.excerpt());
        self
    }

    /// Terraform wraps its errors, so any white space matches any other.
    pub fn count(&self, text: &str) -> usize {
        let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        flat(&self.output).matches(&flat(text)).count()
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.count(text) > 0, "{text:?} is not in:\n{}", self.excerpt());
        self
    }

    #[track_caller]
    pub fn says_once(&self, text: &str) -> &Self {
        assert!(self.count(text) == 1, "{text:?} is not once in:\n{}", self.excerpt());
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(self.count(text) == 0, "{text:?} is in:\n{}", self.excerpt());
        self
    }

    /// The lines that the host printed.
    pub fn host_lines(&self) -> Vec<&str> {
        let lines = self
            .output
            .lines()
            .filter_map(|line| line.split_once(" (bootstrap): ").or(line.split_once(" (chef-client): ")));
        lines.map(|(_, text)| text).filter(|text| !text.starts_with("==> ")).collect()
    }

    fn excerpt(&self) -> &str {
        &self.output[self.output.ceil_char_boundary(self.output.len().saturating_sub(8000))..]
    }
}
