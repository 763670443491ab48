//! A throwaway machine with real OpenSSH and sudo.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::{Daemon, Lab, is_listening, repository, run, tool, wait_until};

pub const SSH_PORT: u16 = 2201;

pub struct Host {
    _namespace: Daemon,
    _mount_point: tempfile::TempDir,
    init: u32,
    pub public_key: String,
}

impl Lab {
    /// Boots a host that lets every user in with the lab's key. No sshd is running yet.
    pub fn host(&self) -> Host {
        let mount_point = tempfile::tempdir().unwrap();
        let mut unshare = Command::new("unshare")
            .args(["--mount", "--pid", "--uts", "--fork", "--kill-child"])
            .args([repository("tests/lab/boot-host"), tool(""), mount_point.path().into()])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map(Daemon)
            .unwrap();
        let mut line = String::new();
        BufReader::new(unshare.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "the host did not boot");
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", unshare.0.id())).unwrap();

        let mut host = Host {
            _namespace: unshare,
            _mount_point: mount_point,
            init: children.trim().parse().unwrap(),
            public_key: String::new(),
        };
        host.public_key =
            host.sh("ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/key && cat /etc/ssh/key.pub").trim().into();
        host.write("/etc/ssh/authorized", self.read("id.pub"));
        host
    }
}

impl Host {
    /// Where a path of the host's is seen from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        command.args([
            "--mount",
            "--pid",
            "--uts",
            "--target",
            &self.init.to_string(),
            "/bin/sh",
            "-ec",
            script,
        ]);
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin")
            .env("HOME", "/root")
            .env("LANG", "C.UTF-8");
        command
    }

    /// Runs a script as root, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(&mut self.command(script))
    }

    /// Starts a server, and waits until it listens.
    pub fn start(&self, command: &str, port: u16) {
        self.sh(&format!(
            "setsid {command} >>/var/log/{port}.log 2>&1 </dev/null & echo $! >/run/{port}.pid"
        ));
        wait_until(&format!("{command} listens"), || {
            let is_alive = self.exists(&format!("/proc/{}", self.read(&format!("/run/{port}.pid")).trim()));
            assert!(is_alive, "{command} ended: {}", self.log(port));
            is_listening(port)
        });
    }

    pub fn stop(&self, port: u16) {
        self.sh(&format!("kill $(cat /run/{port}.pid)"));
        wait_until("the server is gone", || !is_listening(port));
    }

    pub fn log(&self, port: u16) -> String {
        self.read(&format!("/var/log/{port}.log"))
    }

    /// Starts Debian's OpenSSH. `settings` come first, and so override the lab's.
    pub fn start_sshd(&self, port: u16, settings: &str) {
        self.start_sshd_from("/usr/sbin/sshd", port, &format!("{settings}\nUsePAM yes"));
    }

    /// Starts a current OpenSSH, which has post-quantum key exchange and penalises failed logins.
    pub fn start_current_sshd(&self, port: u16, settings: &str) {
        let helpers =
            "SshdSessionPath /mnt/openssh/libexec/sshd-session\nSshdAuthPath /mnt/openssh/libexec/sshd-auth";
        self.start_sshd_from("/mnt/openssh/bin/sshd", port, &format!("{settings}\n{helpers}"));
    }

    fn start_sshd_from(&self, program: &str, port: u16, settings: &str) {
        let key = if settings.contains("HostKey /") { "" } else { "HostKey /etc/ssh/key" };
        let usual = "AuthorizedKeysFile /etc/ssh/authorized\nPermitRootLogin yes\nKbdInteractiveAuthentication no\n\
                     MaxStartups 200\nPidFile none\nLogLevel VERBOSE\nSubsystem sftp internal-sftp";
        self.write(&format!("/etc/ssh/{port}.conf"), format!("Port {port}\n{settings}\n{key}\n{usual}\n"));
        self.start(&format!("{program} -D -e -f /etc/ssh/{port}.conf"), port);
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_program(&self, path: &str, script: &str) {
        self.write(path, script);
        // In a child, so that no other thread's fork holds the file open for writing when it runs.
        self.sh(&format!("cp '{path}' '{path}.new' && chmod 755 '{path}.new' && mv '{path}.new' '{path}'"));
    }

    #[track_caller]
    pub fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap_or_else(|error| panic!("{path} on the host: {error}"))
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.bytes(path)).into_owned()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// Like `640 0:5001`.
    #[track_caller]
    pub fn access(&self, path: &str) -> String {
        let metadata =
            fs::metadata(self.path(path)).unwrap_or_else(|error| panic!("{path} on the host: {error}"));
        format!("{:o} {}:{}", metadata.mode() & 0o7777, metadata.uid(), metadata.gid())
    }

    pub fn set_password(&self, user: &str, password: &str) {
        self.write("/run/password", format!("{user}:{password}\n"));
        self.sh("chpasswd -c SHA256 </run/password; rm /run/password");
    }

    /// Every process's command line, with spaces between the words.
    pub fn processes(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("/proc")).unwrap().flatten();
        let lines = entries.filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
        lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " ").trim().to_owned()).collect()
    }

    pub fn is_running(&self, command_line: &str) -> bool {
        self.processes().iter().any(|line| line == command_line)
    }

    #[track_caller]
    pub fn wait_until_gone(&self, command_line: &str) {
        wait_until(&format!("{command_line} is gone"), || !self.is_running(command_line));
    }

    /// Ends every process, as a loss of power would, and gives the system a new boot id.
    pub fn power_off(&self, next_boot_id: &str) {
        self.sh(
            r#"for signal in STOP STOP KILL; do
                 for id in $(ps -eo pid=); do
                   case $id in 1 | $$ | "${init:=$(pgrep -o -x cat)}") ;; *) kill -$signal $id 2>/dev/null || : ;; esac
                 done
               done"#,
        );
        self.write("/run/boot_id", next_boot_id);
    }

    /// Leaves the host only BusyBox's tools, and starts Dropbear for root.
    pub fn become_minimal(&self) {
        self.sh(
            "mkdir -m 700 /root/.ssh; cp /etc/ssh/authorized /root/.ssh/authorized_keys; dropbearkey -t ed25519 -f /etc/ssh/dropbear >/dev/null 2>&1
             sed -i '/^root/s|[^:]*$|/bin/sh|' /etc/passwd; mkdir /opt/bin; cp /usr/bin/busybox /usr/sbin/dropbear /opt/bin
             for applet in $(busybox --list); do [ -e /opt/bin/$applet ] || ln -s busybox /opt/bin/$applet; done
             busybox mount --bind /opt/bin /usr/sbin; /opt/bin/mount --bind /opt/bin /usr/bin; /opt/bin/mount -t tmpfs empty /usr/local",
        );
        assert_eq!(self.sh("command -v bash scp curl python3 perl || echo none"), "none\n");
        self.start(&format!("dropbear -F -E -r /etc/ssh/dropbear -p 127.0.0.1:{SSH_PORT}"), SSH_PORT);
    }

    /// What a run has left behind: staging folders, and half-placed files. A host removes its spool
    /// just after a success has been reported, so it gets a moment for that.
    pub fn leftovers(&self) -> String {
        let list = || {
            self.sh("find /tmp /var/tmp /var/lib/tfboot-* /dev/shm /home /root /srv /opt /layers/etc.upper -path /srv/chef -prune -o -name '*tfboot-*' -print 2>/dev/null || :")
        };
        let deadline = Instant::now() + Duration::from_secs(3);
        loop {
            let found = list();
            if found.is_empty()
                || Instant::now() > deadline
                || found.lines().any(|path| !path.ends_with(".spool"))
            {
                return found;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until no file and no process of a run is left.
    #[track_caller]
    pub fn wait_until_clean(&self) {
        let is_ours = |line: &String| line.contains("tfboot-") || line.starts_with("sh -c boot=");
        wait_until("the host has no file of ours", || self.leftovers().is_empty());
        wait_until("the host has no process of ours", || !self.processes().iter().any(is_ours));
    }
}
