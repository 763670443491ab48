//! A private network with throwaway hosts, and a folder in which real Terraform runs.

pub mod chef;
mod host;
mod provider;
mod relay;
mod terraform;
pub mod web;
pub mod windows;

use std::fmt::Debug;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

pub use host::{Host, SSH_PORT};
pub use relay::{Relay, Rules};
pub use terraform::{Outcome, Running, Tool};

pub const TFBOOT: &str = env!("CARGO_BIN_EXE_tfboot");
pub const PROVISIONERS: [&str; 2] = ["bootstrap", "chef-client"];

/// Our program: the one just built, or an installed build that the benchmark is to time.
pub fn ours() -> PathBuf {
    std::env::var_os("TFBOOT_PROGRAMS").map_or(TFBOOT.into(), |folder| Path::new(&folder).join("tfboot"))
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn tool(path: &str) -> PathBuf {
    let tool = repository(".tools").join(path);
    assert!(tool.exists(), "{} is missing: run scripts/test", tool.display());
    tool
}

pub struct Lab {
    folder: tempfile::TempDir,
    pub tool: Tool,
    pub environment: Vec<(String, String)>,
    _turn: Turn,
}

impl Lab {
    /// Moves this thread, and all that it starts, to a network that has only loopback.
    pub fn new() -> Self {
        Self::with_turn(Turn::take(1))
    }

    /// A lab that has the machine to itself, for heavy loads.
    pub fn alone() -> Self {
        Self::with_turn(Turn::take(SEATS))
    }

    /// A lab that can reach a host that the user has named, and has no key of its own.
    pub fn on_the_real_network() -> Self {
        Self::with_folders(Turn::take(1))
    }

    fn with_turn(turn: Turn) -> Self {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)
            .expect("the tests need root: run scripts/test");
        run(Command::new(tool("image/usr/bin/busybox")).args(["ip", "link", "set", "lo", "up"]));
        let lab = Self::with_folders(turn);
        lab.key("id", &["-t", "ed25519"]);
        lab
    }

    fn with_folders(turn: Turn) -> Self {
        let lab = Self {
            folder: tempfile::tempdir().unwrap(),
            tool: Tool::Terraform,
            environment: Vec::new(),
            _turn: turn,
        };
        let plugins = lab.home().join(".terraform.d/plugins");
        for folder in [&plugins, &lab.path(""), &lab.temp()] {
            fs::create_dir_all(folder).unwrap();
        }
        for name in PROVISIONERS {
            symlink(ours(), lab.plugin(name)).unwrap();
        }
        lab
    }

    pub fn with_host() -> (Self, Host) {
        Self::new().and_host()
    }

    /// Adds a host on which sshd is listening.
    pub fn and_host(self) -> (Self, Host) {
        let host = self.host();
        host.start_sshd(SSH_PORT, "");
        (self, host)
    }

    /// A path in the configuration's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("configuration").join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Where the provisioner is installed.
    pub fn plugin(&self, name: &str) -> PathBuf {
        self.home().join(format!(".terraform.d/plugins/terraform-provisioner-{name}"))
    }

    pub fn temp(&self) -> PathBuf {
        self.folder.path().join("tmp")
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path("").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.environment.push((name.into(), value.to_string()));
    }

    /// A program that runs in the configuration's folder and sees nothing of the real user's.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path("")).env_clear().env("HOME", self.home()).env("TMPDIR", self.temp());
        command.env("PATH", "/usr/bin:/bin").env("CHECKPOINT_DISABLE", "1").envs(self.environment.clone());
        command
    }

    pub fn openssh(&self, program: &str, arguments: &[&str]) -> String {
        run(self.command(tool("openssh/bin").join(program)).args(arguments))
    }

    /// Makes `name` and `name.pub`, and returns the public half.
    pub fn key(&self, name: &str, options: &[&str]) -> String {
        self.openssh("ssh-keygen", &[&["-q", "-N", "", "-C", name, "-f", name], options].concat());
        self.read(&format!("{name}.pub"))
    }

    pub fn copy_example(&self, name: &str) {
        run(Command::new("cp").arg("-r").arg(repository("examples").join(name).join(".")).arg(self.path("")));
    }
}

/// A child that is killed when the test ends.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Most tests wait more than they work, so several share a core; a heavy one takes every seat.
const SEATS: usize = 6;
static TAKEN: Mutex<usize> = Mutex::new(0);
static QUEUE: Mutex<()> = Mutex::new(());
static FREED: Condvar = Condvar::new();

struct Turn(usize);

impl Turn {
    fn take(seats: usize) -> Self {
        let _in_line = QUEUE.lock().unwrap();
        *FREED.wait_while(TAKEN.lock().unwrap(), |taken| *taken + seats > SEATS).unwrap() += seats;
        Self(seats)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap() -= self.0;
        FREED.notify_all();
    }
}

/// Runs a program that must succeed, and returns its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Checks every case of a table, and then fails with all the cases that did not pass.
#[track_caller]
pub fn check_each<T: Debug>(cases: impl IntoIterator<Item = T>, mut check: impl FnMut(T)) {
    let mut failed = Vec::new();
    for case in cases {
        let name = format!("{:.300}", format!("{case:?}"));
        if catch_unwind(AssertUnwindSafe(|| check(case))).is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "these cases failed, each as shown above:\n{}", failed.join("\n"));
}

/// Reads the kernel's table, since a probe would count against a client.
pub fn is_listening(port: u16) -> bool {
    let table = |name| fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
    (table("tcp") + &table("tcp6")).lines().any(|line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        columns[1].ends_with(&format!(":{port:04X}")) && columns[3] == "0A"
    })
}

/// Serves each connection to a new loopback port on a thread of its own.
pub fn serve(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, handle) = (listener.local_addr().unwrap().port(), std::sync::Arc::new(handle));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(stream));
        }
    });
    port
}

/// An HCL string that holds exactly `text`.
pub fn hcl(text: &str) -> String {
    serde_json::to_string(text).unwrap().replace("${", "$${").replace("%{", "%%{")
}

/// Incompressible bytes, the same for the same seed.
pub fn noise(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Text that compresses, and in which no line repeats.
pub fn numbered_lines(count: usize) -> String {
    (0..count).map(|number| format!("setting_{number} = on\n")).collect()
}
