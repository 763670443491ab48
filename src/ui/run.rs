//! What is known of one apply: each resource's steps, output and status.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use crate::flavour::Registration;
use crate::frontend::provisioner::lines::Line;
use crate::output::{LogFile, plain_text};
use crate::workspace::{Diagnostic, Event, EventKind, Level, Phase};

/// Below every file system's limit, with room for a number and an extension.
const LONGEST_FILE_STEM: usize = 200;

/// How much of a failed step's output the summary shows.
const LAST_LINES: usize = 10;
const LAST_LINE_BYTES: usize = 400;

pub struct Run {
    pub started: Instant,
    /// In the order in which Terraform began on them.
    pub hosts: IndexMap<String, Host>,
    /// How many resources the plan changes.
    pub planned: usize,
    /// The errors and warnings that belong to no host.
    pub diagnostics: Vec<(Level, Diagnostic)>,
    log_folder: PathBuf,
    keeps_output: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Failed,
    Running,
    Done,
}

/// A resource that Terraform acts on. Times count from the start of the run.
pub struct Host {
    pub status: Status,
    pub started: Duration,
    pub ended: Option<Duration>,
    /// Each lasts until the next begins.
    pub steps: Vec<(String, Duration)>,
    pub last_line: String,
    /// The end of the latest step's output, as far as Terraform let it through.
    pub last_lines: VecDeque<String>,
    /// With colours, and only if a report wants it.
    pub output: String,
    pub causes: Vec<Diagnostic>,
    pub has_provisioner: bool,
    pub log_path: Option<PathBuf>,
    log: Option<LogFile>,
}

impl Run {
    pub fn new(log_folder: PathBuf, keeps_output: bool) -> Self {
        Self {
            started: Instant::now(),
            hosts: IndexMap::new(),
            planned: 0,
            diagnostics: Vec::new(),
            log_folder,
            keeps_output,
        }
    }

    pub fn count(&self, status: Status) -> usize {
        self.hosts.values().filter(|host| host.status == status).count()
    }

    /// In the order of their addresses, where `[9]` comes before `[10]`.
    pub fn in_order(&self) -> Vec<(&String, &Host)> {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_by_cached_key(|(address, _)| {
            address.split(['[', ']']).map(|part| (part.parse::<u64>().ok(), part)).collect::<Vec<_>>()
        });
        hosts
    }

    /// Failures first.
    pub fn failures_first(&self) -> Vec<(&String, &Host)> {
        let mut hosts = self.in_order();
        hosts.sort_by_key(|(_, host)| host.status);
        hosts
    }

    pub fn record(&mut self, event: &Event) {
        let now = self.started.elapsed();
        if let (EventKind::Progress { action, phase: Phase::Started }, Some(address)) =
            (&event.kind, &event.resource)
            && !["refresh", "read"].contains(&action.as_str())
        {
            // A replacement starts twice.
            let host = self.hosts.entry(address.clone()).or_insert_with(|| Host::new(now));
            (host.status, host.ended) = (Status::Running, None);
            host.steps.push((action.clone(), now));
        }
        let Some((number, address, host)) =
            event.resource.as_ref().and_then(|address| self.hosts.get_full_mut(address))
        else {
            if let EventKind::Diagnostic(diagnostic) = &event.kind {
                self.diagnostics.push((event.level, diagnostic.clone()));
            }
            return;
        };
        let logged = match &event.kind {
            EventKind::Progress { phase: phase @ (Phase::Completed | Phase::Failed), .. } => {
                host.status = if *phase == Phase::Completed { Status::Done } else { Status::Failed };
                (host.ended, host.log) = (Some(now), None);
                return;
            }
            EventKind::Provisioner { name, phase: Phase::Started } => {
                host.has_provisioner = true;
                return host.steps.push((name.clone(), now));
            }
            EventKind::Output { line, provisioner } => {
                // Another provisioner lets a host print anything.
                let kind = Registration::named(provisioner).map_or(Line::Host, |_| Line::parse(line));
                if self.keeps_output {
                    host.output.extend([line, "\n"]);
                }
                let plain = if line.contains(char::is_control) {
                    plain_text(line).trim_end().into()
                } else {
                    line.clone()
                };
                match kind {
                    Line::StepStarted(label) => {
                        host.steps.push((label.to_owned(), now));
                        host.last_lines.clear();
                    }
                    Line::StepEnded => {}
                    Line::Notice => host.last_line.clone_from(&plain),
                    Line::Host => host.remember(&plain),
                }
                plain + "\n"
            }
            EventKind::Diagnostic(error) if event.level == Level::Error => {
                (host.status, host.ended) = (Status::Failed, host.ended.or(Some(now)));
                host.causes.push(error.clone());
                plain_text(&format!("Error: {error}"))
            }
            EventKind::Diagnostic(warning) => return self.diagnostics.push((event.level, warning.clone())),
            _ => return,
        };

        // A log is open only while its host runs, or a large fleet would use up the descriptors.
        let path = host.log_path.get_or_insert_with(|| self.log_folder.join(log_name(number, address)));
        let written = host
            .log
            .take()
            .map_or_else(|| LogFile::open(path), Ok)
            .and_then(|log| log.append(&logged).map(|()| log));
        match written {
            Ok(log) => host.log = host.ended.is_none().then_some(log),
            Err(_) => host.log_path = None,
        }
    }

    /// Whatever Terraform left unfinished has failed.
    pub fn end(&mut self) {
        for host in self.hosts.values_mut().filter(|host| host.status == Status::Running) {
            (host.status, host.ended, host.log) = (Status::Failed, Some(self.started.elapsed()), None);
        }
    }
}

impl Host {
    fn new(started: Duration) -> Self {
        Self {
            status: Status::Running,
            started,
            ended: None,
            steps: Vec::new(),
            last_line: String::new(),
            last_lines: VecDeque::new(),
            output: String::new(),
            causes: Vec::new(),
            has_provisioner: false,
            log_path: None,
            log: None,
        }
    }

    fn remember(&mut self, line: &str) {
        line.clone_into(&mut self.last_line);
        if self.last_lines.len() == LAST_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(line[..line.floor_char_boundary(LAST_LINE_BYTES)].to_owned());
    }

    pub fn step(&self) -> &str {
        self.steps.last().map_or("", |(label, _)| label)
    }

    pub fn elapsed(&self, now: Duration) -> Duration {
        self.ended.unwrap_or(now).saturating_sub(self.started)
    }
}

/// A name that needs no quoting. The number keeps apart what the rest would confuse.
fn log_name(number: usize, address: &str) -> String {
    let words = address.split(|c: char| !(c.is_alphanumeric() || "._-".contains(c)));
    let stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    format!("{}.{number}.log", &stem[..stem.floor_char_boundary(LONGEST_FILE_STEM)])
}

pub fn seconds(duration: Duration) -> String {
    match duration.as_secs() {
        ..60 => format!("{:.1}s", duration.as_secs_f64()),
        whole => format!("{}m{:02}s", whole / 60, whole % 60),
    }
}
