//! Prints a plan for people, with a line for each thing that it does.

use std::fmt::{self, Display, Formatter};

use humantime::format_duration;

use super::{Command, ExitPolicy, File, OutputTarget, Part, Plan, Script, Task};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (elevated, steps) = match self {
            Plan::Steps { elevated, steps } => (elevated, steps),
            Plan::Raw { entries, policy } => {
                writeln!(f, "Send {entries:?} with no shell")?;
                return write_policy(f, policy);
            }
        };
        writeln!(f, "As {}:", user(*elevated))?;
        for step in steps {
            writeln!(f, "{} ({})", step.label, step.id)?;
            if step.logs_in_again {
                writeln!(f, "  log in again")?;
            }
            if let Some(elevated) = step.elevated {
                writeln!(f, "  as {}", user(elevated))?;
            }
            match &step.task {
                Task::Place(parts) => parts.iter().try_for_each(|part| write_part(f, part))?,
                Task::Fetch(download) => writeln!(f, "  fetch {}", download.source)?,
                Task::Run(command) => write_command(f, command)?,
                Task::AwaitFirstBoot(limit) => writeln!(f, "  for at most {}", format_duration(*limit))?,
            }
            if let Some(transaction) = &step.transaction {
                let then = if transaction.is_last { ", and else keep the changes" } else { "" };
                writeln!(f, "  go back if it fails{then}")?;
            }
        }
        Ok(())
    }
}

fn user(elevated: bool) -> &'static str {
    if elevated { "root" } else { "the login user" }
}

fn write_part(f: &mut Formatter<'_>, part: &Part) -> fmt::Result {
    if let Some((root, exclusions)) = part.root.as_ref().zip(part.purge.as_ref()) {
        writeln!(f, "  purge {root} except for {:?}", exclusions.0)?;
    }
    for folder in &part.tree.folders {
        writeln!(f, "  folder {}{}", folder.path, access(folder.mode, folder.owner.as_deref()))?;
    }
    write_files(f, "file", &part.tree.files)?;
    if part.check.is_some() {
        writeln!(f, "  check each new copy")?;
    }
    Ok(())
}

fn write_command(f: &mut Formatter<'_>, command: &Command) -> fmt::Result {
    let describe = |script: &Script| format!("{:?} in {}", script.body, script.interpreter.join(" "));
    writeln!(f, "  run {}", describe(&command.script))?;
    if let Some(guard) = &command.unless {
        writeln!(f, "  unless {}", describe(guard))?;
    }
    if let Some(trigger) = &command.trigger {
        writeln!(f, "  only after a change to one of {} parts", trigger.journals.len())?;
    }
    if let Some(user) = &command.run_as {
        writeln!(f, "  become {user}")?;
    }
    if let Some(folder) = &command.working_directory {
        writeln!(f, "  start in {folder}")?;
    }
    if let Some(limit) = command.repeat_for {
        writeln!(f, "  repeat for at most {}", format_duration(limit))?;
    }
    if !command.environment.variables().is_empty() {
        writeln!(f, "  variables {:?}", command.environment)?;
    }
    write_files(f, "temporary file", &command.temporary_files)?;
    for (name, content) in &command.scratch_files {
        writeln!(f, "  scratch file {name}, {content:?}")?;
    }
    match &command.output {
        OutputTarget::Console => {}
        OutputTarget::LogFile(path) => writeln!(f, "  output to {}", path.display())?,
        OutputTarget::Captured => writeln!(f, "  output is captured")?,
    }
    write_policy(f, &command.policy)
}

fn write_files(f: &mut Formatter<'_>, kind: &str, files: &[File]) -> fmt::Result {
    for File { path, content, access: given } in files {
        let executable = if given.executable { ", executable" } else { "" };
        writeln!(
            f,
            "  {kind} {path}, {content:?}{}{executable}",
            access(given.mode, given.owner.as_deref())
        )?;
    }
    Ok(())
}

fn access(mode: Option<u32>, owner: Option<&str>) -> String {
    let mode = mode.map(|mode| format!(", mode {mode:04o}"));
    mode.into_iter().chain(owner.map(|owner| format!(", owner {owner}"))).collect()
}

fn write_policy(f: &mut Formatter<'_>, policy: &ExitPolicy) -> fmt::Result {
    if !policy.accept.is_empty() {
        writeln!(f, "  accept {:?}", policy.accept)?;
    }
    if !policy.retry.is_empty() {
        let (most, wait) = (policy.max_retries, format_duration(policy.wait));
        writeln!(f, "  retry {:?} at most {most} times, after {wait}", policy.retry)?;
    }
    if !policy.lock_timeout.is_zero() {
        writeln!(f, "  wait for a lock for at most {}", format_duration(policy.lock_timeout))?;
    }
    if policy.expect_reboot {
        writeln!(f, "  expect a reboot")?;
    }
    Ok(())
}
