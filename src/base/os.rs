//! Everything that differs between the systems that tfboot itself runs on.

use std::env::consts;

pub use system::*;

/// What ends the file name of a program.
pub const PROGRAM_SUFFIX: &str = consts::EXE_SUFFIX;

/// This system as Go names it, such as `linux_amd64`.
pub fn go_platform() -> String {
    let system = consts::OS.replace("macos", "darwin");
    let processor = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{system}_{processor}")
}

pub fn has_agent_socket() -> bool {
    std::env::var_os("SSH_AUTH_SOCK").is_some_and(|socket| !socket.is_empty())
}

#[cfg(unix)]
mod system {
    use std::ffi::OsStr;
    use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions};
    use std::io;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
    use std::path::{Path, PathBuf};

    use russh::keys::agent::client::AgentStream;
    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    use tokio::net::{UnixListener, UnixStream};
    use tokio::signal::unix::{SignalKind, signal};

    /// The local shell, and the flag that gives it a command.
    pub const SHELL: [&str; 2] = ["/bin/sh", "-c"];

    pub fn is_reserved_in_file_names(character: char) -> bool {
        character == '/'
    }

    /// The folder in which a program of this name keeps the user's settings.
    pub fn settings_folder(name: &str) -> Option<PathBuf> {
        Some(std::env::home_dir()?.join(format!(".{name}")))
    }

    /// Whether it is certain that there is no SSH agent.
    pub fn lacks_agent() -> bool {
        !super::has_agent_socket()
    }

    pub fn can_run(metadata: &Metadata) -> bool {
        is_executable(metadata)
    }

    /// Opens a file that only its owner can read.
    pub fn open_private(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
        let file = options.mode(0o600).open(path)?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        Ok(file)
    }

    /// A name from another machine, if it can be one here.
    pub fn file_name(bytes: &[u8]) -> Option<&OsStr> {
        Some(OsStr::from_bytes(bytes))
    }

    /// The umask applies to `mode`.
    pub fn create_file(path: &Path, mode: u32) -> io::Result<File> {
        OpenOptions::new().write(true).create_new(true).mode(mode).open(path)
    }

    /// Creates a folder and its missing parents. The umask applies to `mode`.
    pub fn create_folders(path: &Path, mode: u32) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(mode).create(path)
    }

    /// Takes from a file the rights of others that `model` does not give.
    pub fn restrict_like(path: &Path, model: &Metadata) -> io::Result<()> {
        let mode = path.metadata()?.permissions().mode() & (model.permissions().mode() | 0o700);
        std::fs::set_permissions(path, Permissions::from_mode(mode))
    }

    pub fn is_executable(metadata: &Metadata) -> bool {
        metadata.permissions().mode() & 0o100 != 0
    }

    /// Takes the terminal from a child, so that Ctrl-C does not reach it. In a mere process group
    /// of its own, a prompt would stop it for ever.
    #[allow(unsafe_code, reason = "std has no stable way to start a session")]
    pub fn detach_from_terminal(command: &mut tokio::process::Command) {
        // SAFETY: between fork and exec this makes one system call, which is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }

    /// Sends a detached child one Ctrl-C.
    pub fn interrupt(child: &tokio::process::Child) {
        if let Some(process) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(process, Signal::INT);
        }
    }

    /// A new folder that only its owner can enter, and that is removed when dropped.
    pub fn private_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
        tempfile::Builder::new()
            .prefix("tfboot")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
    }

    /// Makes a program appear under a second path.
    pub fn link_program(program: &Path, link: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink(program, link)
    }

    /// Kills a detached child and all that it started.
    pub fn kill_tree(child: &mut tokio::process::Child) {
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    /// Resolves at each Ctrl-C. From this call on, Ctrl-C no longer ends the process.
    pub fn interrupts() -> io::Result<tokio::signal::unix::Signal> {
        signal(SignalKind::interrupt())
    }

    /// Resolves when the process is told to end, or its terminal closes and it is not under `nohup`.
    pub async fn terminated() -> io::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            Some(()) = async { hangup.as_mut()?.recv().await } => Ok(()),
        }
    }

    #[allow(unsafe_code, reason = "neither std nor tokio tells which signals are ignored")]
    fn ignores_hangup() -> bool {
        // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut current);
            current.sa_sigaction == libc::SIG_IGN
        }
    }

    pub async fn connect_agent() -> io::Result<Box<dyn AgentStream + Send + Unpin>> {
        let socket = std::env::var_os("SSH_AUTH_SOCK");
        let socket = socket.ok_or_else(|| io::Error::other("SSH_AUTH_SOCK is not set"))?;
        Ok(Box::new(UnixStream::connect(socket).await?))
    }

    /// Where a local client finds us: a socket in a private folder.
    pub struct Listener {
        socket: UnixListener,
        _folder: tempfile::TempDir,
        /// In the notation of go-plugin's handshake.
        pub address: String,
    }

    impl Listener {
        pub async fn bind() -> io::Result<Self> {
            // A socket's path holds about 100 bytes, which TMPDIR alone can exceed.
            Self::bind_in(&std::env::temp_dir()).or_else(|_| Self::bind_in(Path::new("/tmp")))
        }

        fn bind_in(parent: &Path) -> io::Result<Self> {
            let folder = private_folder(parent)?;
            let path = folder.path().join("plugin");
            let (socket, address) = (UnixListener::bind(&path)?, format!("unix|{}", path.display()));
            Ok(Self { socket, _folder: folder, address })
        }

        pub async fn accept(&self) -> io::Result<UnixStream> {
            Ok(self.socket.accept().await?.0)
        }
    }
}

#[cfg(windows)]
mod system {
    use std::ffi::OsStr;
    use std::fs::{File, Metadata, OpenOptions};
    use std::io;
    use std::net::Ipv4Addr;
    use std::path::{Path, PathBuf};

    use russh::keys::agent::client::{AgentClient, AgentStream};
    use tokio::net::windows::named_pipe::ClientOptions;
    use tokio::net::{TcpListener, TcpStream};
    use tokio::signal::windows;

    pub const SHELL: [&str; 2] = ["cmd", "/C"];

    pub fn is_reserved_in_file_names(character: char) -> bool {
        character.is_ascii_control() || "/\\:*?\"<>|".contains(character)
    }

    pub fn settings_folder(name: &str) -> Option<PathBuf> {
        Some(Path::new(&std::env::var_os("APPDATA")?).join(name))
    }

    /// An agent has a usual pipe here, so no variable needs to name it.
    pub fn lacks_agent() -> bool {
        false
    }

    pub fn can_run(_: &Metadata) -> bool {
        true
    }

    /// The file takes its folder's access list.
    pub fn open_private(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
        options.open(path)
    }

    /// Windows drops a dot or a blank at the end, and takes some names for devices.
    pub fn file_name(bytes: &[u8]) -> Option<&OsStr> {
        let name = str::from_utf8(bytes).ok()?;
        let stem = name.split('.').next()?.trim_end().to_uppercase();
        let is_device = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
            || ["COM", "LPT"].contains(&stem.trim_end_matches(char::is_numeric)) && stem.chars().count() == 4;
        let is_valid = !is_device && !name.ends_with(['.', ' ']) && !name.contains(is_reserved_in_file_names);
        is_valid.then(|| name.as_ref())
    }

    pub fn create_file(path: &Path, _mode: u32) -> io::Result<File> {
        File::create_new(path)
    }

    pub fn create_folders(path: &Path, _mode: u32) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    pub fn restrict_like(_: &Path, _: &Metadata) -> io::Result<()> {
        Ok(())
    }

    pub fn is_executable(_: &Metadata) -> bool {
        false
    }

    pub fn detach_from_terminal(command: &mut tokio::process::Command) {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        command.creation_flags(CREATE_NEW_PROCESS_GROUP);
    }

    /// Go programs take Ctrl-Break, the one event that can be aimed at a group, for Ctrl-C.
    #[allow(unsafe_code, reason = "Windows has no other way to interrupt a process")]
    pub fn interrupt(child: &tokio::process::Child) {
        use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
        if let Some(group) = child.id() {
            // SAFETY: the call takes two integers and touches none of our memory.
            unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, group) };
        }
    }

    /// The temp folder is the user's own.
    pub fn private_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
        tempfile::Builder::new().prefix("tfboot").tempdir_in(parent)
    }

    /// Symbolic links take a privilege here.
    pub fn link_program(program: &Path, link: &Path) -> io::Result<()> {
        std::fs::hard_link(program, link).or_else(|_| std::fs::copy(program, link).map(drop))
    }

    pub fn kill_tree(child: &mut tokio::process::Child) {
        let _ = child.start_kill();
    }

    pub fn interrupts() -> io::Result<Interrupts> {
        Ok(Interrupts(windows::ctrl_c()?, windows::ctrl_break()?))
    }

    pub struct Interrupts(windows::CtrlC, windows::CtrlBreak);

    impl Interrupts {
        pub async fn recv(&mut self) -> Option<()> {
            tokio::select! { event = self.0.recv() => event, event = self.1.recv() => event }
        }
    }

    pub async fn terminated() -> io::Result<()> {
        windows::ctrl_close()?.recv().await;
        Ok(())
    }

    pub async fn connect_agent() -> io::Result<Box<dyn AgentStream + Send + Unpin>> {
        let pipe = std::env::var_os("SSH_AUTH_SOCK");
        let pipe = pipe.unwrap_or_else(|| r"\\.\pipe\openssh-ssh-agent".into());
        match ClientOptions::new().open(pipe) {
            Ok(pipe) => Ok(Box::new(pipe)),
            Err(error) => Ok(AgentClient::connect_pageant().await.map_err(|_| error)?.into_inner()),
        }
    }

    pub struct Listener {
        socket: TcpListener,
        pub address: String,
    }

    impl Listener {
        pub async fn bind() -> io::Result<Self> {
            let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let address = format!("tcp|{}", socket.local_addr()?);
            Ok(Self { socket, address })
        }

        pub async fn accept(&self) -> io::Result<TcpStream> {
            let (stream, _) = self.socket.accept().await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        }
    }
}
