//! Tells whether a step failed because another program was using the package manager.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

/// How each package manager complains, the code with which it then exits, and its programs.
const COMPLAINTS: [(&str, i64, &[&str]); 7] = [
    ("^E: Could not get lock", 100, &["apt"]),
    ("^dpkg: error: .*locked by another process", 2, &["dpkg"]),
    ("can't create transaction lock", 1, &["rpm", "yum", "dnf"]),
    ("^System management is locked", 7, &["zypper"]),
    ("^ERROR: Unable to lock database", 99, &["apk"]),
    ("^error: .*unable to lock database", 1, &["pacman"]),
    ("^(tfboot: )?msiexec: another installation", 1, &["msiexec"]),
];
/// What they print between the complaint and their end.
const CLOSING_WORDS: &str = r"(?x) ^\s*(
      [ENW]:\ (Unable\ to\ (acquire|lock)|Be\ aware) | Note:\ removing\ the\ lock | and\ the\ entire\ system
    | Close\ this\ application | ERROR:\ Failed\ to\ open\ apk | error:\ could\ not\ lock | if\ you're\ sure
    | running,\ you\ can\ remove | Error:\ Could\ not\ run\ transaction
)";

/// Chef's install script follows a failure with eight lines, and ours with one.
const LINES_AFTER_OUR_INSTALLER: usize = 10;

/// Whether the lock is why a script ended with `code`, after `output`, in the line `command`.
/// A script of ours has codes and last words of its own.
pub fn is_cause(output: &str, code: i64, command: &str, is_ours: bool) -> bool {
    static PATTERNS: LazyLock<(RegexSet, Regex)> = LazyLock::new(|| {
        let complaints = RegexSet::new(COMPLAINTS.map(|(pattern, ..)| pattern));
        complaints.ok().zip(Regex::new(CLOSING_WORDS).ok()).expect("the patterns are valid")
    });
    let (complaints, closing_words) = &*PATTERNS;
    if output.contains("Permission denied") {
        return false;
    }
    let mut lines = output.lines().rev().filter(|line| !closing_words.is_match(line));
    if is_ours {
        return lines.take(LINES_AFTER_OUR_INSTALLER).any(|line| complaints.is_match(line));
    }
    // `apt-get install x || exit 1` changes the code, but names the program.
    let is_theirs = |index: usize| {
        let (_, their_code, programs) = COMPLAINTS[index];
        code == their_code || code == 1 && programs.iter().any(|program| command.contains(program))
    };
    lines.next().is_some_and(|last| complaints.matches(last).into_iter().any(is_theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    const APT: &str = "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 7\n\
        N: Be aware that removing the lock file is not a solution and may break your system.\n\
        E: Unable to acquire the dpkg frontend lock (/var/lib/dpkg/lock-frontend), is another process using it?";

    #[test]
    fn a_lock_is_the_cause_only_if_the_script_ended_with_it() {
        assert!(is_cause(APT, 100, "", false));
        assert!(is_cause(APT, 1, "apt-get install -y x || exit 1", false));
        assert!(!is_cause(APT, 1, "false", false));
        assert!(!is_cause(&format!("{APT}\nE: Unable to locate package x"), 100, "apt-get install x", false));
        assert!(!is_cause("E: Could not get lock /x - open (13: Permission denied)", 100, "", false));
    }

    #[test]
    fn our_installer_may_add_its_own_words() {
        assert!(is_cause(&format!("{APT}\ntfboot: Installing the package failed."), 1, "", true));
        assert!(!is_cause(&format!("{APT}\n{}", "Unpacking\n".repeat(15)), 1, "", true));
    }
}
