//! The first line of each session and channel on a Unix host.

use std::time::Duration;

use super::{CompileInput, Terminal, compact, flag};
use crate::base::quote::{shell, shell_variables};
use crate::engine::wire::{Payload, Position, SILENCE, lanes};

const LAUNCHER: &str = include_str!("../../../templates/posix/launcher.sh");
const UPLOAD: &str = include_str!("../../../templates/posix/upload.sh");
const RESUME: &str = include_str!("../../../templates/posix/resume.sh");
const TERMINAL: &str = include_str!("../../../templates/posix/terminal.sh");
const LANE: &str = include_str!("../../../templates/posix/lane.sh");
pub const SHARED: &str = include_str!("../../../templates/posix/shared.sh");

/// An upload goes on, and a lane starts, at a multiple of this.
pub const BLOCK: u64 = 64 * 1024;
/// Above this, the host reports an upload's progress and keeps it for a later session.
const LARGE_PAYLOAD: u64 = 48 * 1024;
/// `/tmp` is often in memory, so larger payloads try `/var/tmp` first.
const HUGE_PAYLOAD: u64 = 256 << 20;
/// Room for the first output and our small files.
const SPARE_ROOM: u64 = 32 * 1024;

/// What all sessions of one execution tell the launcher.
pub struct Launcher {
    settings: String,
    is_large: bool,
    /// Whether the payload is to go over lanes.
    pub is_bulk: bool,
}

/// What a session after the first knows of the run.
pub struct Resumption<'a> {
    pub greeting: &'a str,
    pub boot_id: Option<&'a str>,
    pub position: Position,
}

impl Launcher {
    /// The payload's first `keeper_size` bytes are the rest of the launcher.
    pub(super) fn new(input: &CompileInput, payload: &Payload, keeper_size: usize) -> Self {
        let size = payload.size();
        let parents = match &input.staging_folder {
            Some(folder) => shell(folder) + r#" "${TMPDIR:-/tmp}" /var/tmp ."#,
            None if size > HUGE_PAYLOAD => r#""${TMPDIR:-/var/tmp}" . /tmp"#.into(),
            None => r#""${TMPDIR:-/tmp}" /var/tmp . /dev/shm"#.into(),
        };
        // Scripts and scratch files are copied once more inside the staging folder.
        let copies = input.steps.iter().filter_map(|step| step.command()).map(|command| {
            let scratch_files = command.scratch_files.iter().map(|(_, content)| content.size());
            command.script.text().len() as u64 + scratch_files.sum::<u64>()
        });
        let needed = size + copies.sum::<u64>() + SPARE_ROOM;
        let variables = shell_variables(&[
            ("nonce", &input.nonce),
            ("id", &input.id),
            ("size", &size.to_string()),
            ("keeper_size", &keeper_size.to_string()),
            ("needs_kib", &needed.div_ceil(1024).to_string()),
            ("is_large", flag(size > LARGE_PAYLOAD)),
            ("stale", input.stale_stage.as_deref().unwrap_or_default()),
            ("terminal", flag(input.has_terminal())),
            ("plan", &input.fingerprint),
            ("quiet", &SILENCE.as_secs().to_string()),
            ("patience", &seconds(SILENCE.saturating_add(input.follow_timeout))),
        ]);
        Self {
            settings: format!("{variables}set -- {parents}\n"),
            is_large: size > LARGE_PAYLOAD,
            is_bulk: lanes::should_use(payload),
        }
    }

    /// `time_left` is what remains of `run_timeout`.
    pub fn line(&self, resumption: Option<&Resumption>, time_left: Option<Duration>) -> String {
        let mut script = self.settings.clone();
        script += &shell_variables(&[
            ("is_told", flag(self.is_bulk || resumption.is_some())),
            ("is_resumed", flag(resumption.is_some())),
            ("time_left", &time_left.map(hosts_limit).unwrap_or_default()),
        ]);
        if self.is_large {
            script += &compact(UPLOAD);
        }
        if let Some(Resumption { greeting, boot_id, position }) = resumption {
            script += &shell_variables(&[
                ("greeting", greeting),
                ("first_boot", boot_id.unwrap_or_default()),
                ("segment", &position.segment.to_string()),
                ("offset", &position.offset.to_string()),
            ]);
            script += &(compact(SHARED) + &compact(RESUME));
        }
        one_line(&(script + &compact(LAUNCHER)))
    }
}

/// Greets us, then reads one line and runs it. `sh` alone would read ahead into the payload.
pub fn command(greeting: &str) -> String {
    let read_boot_id = "boot=; read -r boot 2>/dev/null </proc/sys/kernel/random/boot_id";
    format!(
        r#"exec sh -c '{read_boot_id}; printf "\036%s ready %s\n" {greeting} "$boot" && read -r line && eval "$(printf %b "$line")"'"#
    )
}

/// The first line for a channel that then carries the payload from `offset` on.
pub fn lane_line(stage: &str, offset: u64, is_gzipped: bool) -> String {
    let block = (offset / BLOCK).to_string();
    let variables = [("stage", stage), ("block", &block), ("is_gzipped", flag(is_gzipped))];
    one_line(&(shell_variables(&variables) + &compact(LANE)))
}

/// The input for a second channel, whose terminal the staged payload is to run on.
pub fn terminal_line(input: &CompileInput, stage: &str) -> String {
    let pty = flag(input.terminal == Terminal::ForCommands);
    one_line(
        &(shell_variables(&[("nonce", &input.nonce), ("stage", stage), ("pty", pty)]) + &compact(TERMINAL)),
    )
}

/// The host's own limit is a little later than ours, so that a followed run is stopped by us.
pub fn hosts_limit(time_left: Duration) -> String {
    seconds(time_left.saturating_add(Duration::from_secs(3)))
}

/// Some shells count in 32 bits.
fn seconds(duration: Duration) -> String {
    duration.as_secs().min(1 << 30).to_string()
}

/// Undone by the `printf %b` in [`command`].
fn one_line(script: &str) -> String {
    script.replace('\\', "\\\\").replace('\n', "\\n") + "\n"
}
