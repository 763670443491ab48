//! Inserts the calls to the helpers. Each call keeps `$?` and `$_`, and stays out of `set -x`.

use std::collections::HashSet;

use super::parse::{Command, Kind, Parsed, Pipeline, Statement};
use super::questions::{Codes, Questions};
use crate::base::quote::shell;
use crate::engine::compile::compact;

const HELPERS: &str = include_str!("../../../../templates/posix/inline.sh");
const RESTORE: &str = r#"tfboot_restore && : "$tfboot_last";"#;
/// No call can keep these variables, so none may come between a pipeline and their use.
const PIPELINE_STATUS: [&str; 2] = ["PIPESTATUS", "pipestatus"];
/// These report on the shell that they run in, and would see nothing from inside a subshell.
const SHELL_REPORTERS: [&str; 2] = ["jobs", "trap"];
/// These never read, so they end before their writer whether or not that writes anything.
const NON_READERS: [&str; 4] = ["true", ":", "echo", "printf"];

/// The script with its checks, and the line at which its last command starts.
pub fn rewrite(script: &str, parsed: &Parsed, note: &str) -> (String, usize) {
    let helpers = compact(HELPERS).replace('\n', " ");
    // They go before the first command, since an interpreter's line must stay first.
    let mut helpers = Some(format!("{{ tfboot_name={}; {helpers}}} 2>/dev/null; ", shell(note)));
    let mut rewriter = Rewriter {
        script,
        text: String::new(),
        copied: 0,
        line: 1,
        records: 0,
        signals_children: script.contains("-P $$"),
        questions: Questions::default(),
        status_readers: HashSet::new(),
    };
    let statements: Vec<(bool, &Statement)> = (parsed.lines.iter())
        .flat_map(|line| line.iter().enumerate().map(|(index, statement)| (index == 0, statement)))
        .collect();
    let mut last_line = 0;
    for (index, (starts_line, statement)) in statements.iter().enumerate() {
        rewriter.copy_to(statement.pipelines[0].span.start);
        rewriter.text.extend(helpers.take());
        if *starts_line && !rewriter.reads_status(statement) {
            last_line = rewriter.line;
        }
        rewriter.statement(statement, statements.get(index + 1).map(|(_, next)| *next), Context::default());
    }
    if let Some(unread) = &parsed.unread {
        rewriter.copy_to(unread.offset);
        if !script[unread.offset..].starts_with("#!") {
            rewriter.text.extend(helpers.take());
            rewriter.note("", Context::default(), &[]);
        }
        // Only one line is known to be one command.
        last_line = unread.line + usize::from(script[unread.offset..].trim_end().contains('\n'));
    }
    rewriter.copy_to(script.len());
    (rewriter.text, last_line)
}

struct Rewriter<'a> {
    script: &'a str,
    text: String,
    /// How much of the script is in `text`, and the line at which that ends.
    copied: usize,
    line: usize,
    /// How many pipelines and groups have been given a record.
    records: usize,
    /// `pkill -P $$` would miss a writer that runs in a subshell of ours, and so never end it.
    signals_children: bool,
    questions: Questions,
    /// The functions that read the status of a pipeline.
    status_readers: HashSet<&'a str>,
}

/// Where a statement stands.
#[derive(Clone, Copy, Default)]
struct Context {
    /// The shell ignores `-e` here, as on the left of `&&`, so every command needs a check of ours.
    is_tested: bool,
    /// The record of the enclosing group, if that group's no may be excused.
    group: Option<usize>,
    /// Whether the statement can give that group its exit code by answering no.
    ends_group: bool,
}

impl<'a> Rewriter<'a> {
    /// `next` runs right after the statement.
    fn statement(&mut self, statement: &'a Statement, next: Option<&'a Statement>, context: Context) {
        let reads_status = self.reads_status(statement);
        let keeps_own_rule = statement.has_or || statement.is_background;
        let last = statement.pipelines.len() - 1;
        let is_watched_inside = statement.pipelines[1..].iter().any(|later| self.starts_by_reading(later));
        if reads_status || keeps_own_rule || is_watched_inside {
            self.copy_to(statement.pipelines[0].span.start);
            if !reads_status {
                self.note("", context, &statement.pipelines);
            }
            if let ([only], false) = (&statement.pipelines[..], keeps_own_rule) {
                self.commands(only, None, next, context);
            }
            return;
        }
        for (index, pipeline) in statement.pipelines.iter().enumerate() {
            self.copy_to(pipeline.span.start);
            self.insert(if last > 0 { "{ " } else { "" });
            let is_tested = context.is_tested || index < last;
            self.pipeline(pipeline, next.filter(|_| index == last), Context { is_tested, ..context });
            self.insert(if last > 0 { "; }" } else { "" });
        }
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, next: Option<&'a Statement>, mut context: Context) {
        let is_watched = next.is_some_and(|next| self.reads_status(next));
        let is_recorded =
            pipeline.commands.len() > 1 && !(pipeline.is_negated || is_watched || self.signals_children);
        let record = is_recorded.then(|| self.new_record());
        let (line, name) = (self.line, record.map(|number| number.to_string()).unwrap_or_default());
        self.note(&name, context, std::slice::from_ref(pipeline));
        let mut no = String::new();
        if context.is_tested {
            no = words(&self.questions.no_of_pipeline(pipeline));
            if !no.is_empty() && !pipeline.is_negated && pipeline.commands.last().is_some_and(is_group) {
                let group = context.group.unwrap_or_else(|| self.new_record());
                context = Context { group: Some(group), ends_group: true, ..context };
                no = group_name(group);
            }
        }
        self.commands(pipeline, record, next, context);
        self.copy_to(pipeline.span.end);

        // Everything else is checked by `-e`. It ends with a brace, since a keyword may follow at once.
        if !is_watched && (context.is_tested || is_recorded || pipeline.is_negated) {
            self.insert(&format!(
                r#"; {{ tfboot_call tfboot_check "$?" {line} "{name}" "{no}" "${{_-}}"; }} 2>/dev/null || exit; {{ {{ {RESTORE} }} 2>/dev/null; }}"#
            ));
        }
    }

    /// Goes through the commands of a pipeline, which report to its record if it has one.
    fn commands(
        &mut self,
        pipeline: &'a Pipeline,
        record: Option<usize>,
        next: Option<&'a Statement>,
        context: Context,
    ) {
        if pipeline.is_negated {
            return;
        }
        for (position, command) in (1..).zip(&pipeline.commands) {
            self.copy_to(command.span.start);
            let is_last = position == pipeline.commands.len();
            let no = words(&self.questions.no_of_writer(command));
            // A writer runs beside the others, so it has a record of its own.
            let group = (!is_last && !no.is_empty() && is_group(command)).then(|| self.new_record());
            let inside = if is_last { context } else { Context { group, ends_group: true, ..context } };
            let no = (!is_last).then(|| group.map_or(no, group_name));
            let (before, after) =
                record.map(|record| self.wrapping(command, record, position, no)).unwrap_or_default();
            self.insert(&before);
            self.descend(command, next.filter(|_| pipeline.commands.len() == 1), inside);
            self.copy_to(command.span.end);
            self.insert(&after);
        }
    }

    /// What goes before and after a command of a pipeline. Each but the last has its codes for no.
    fn wrapping(
        &self,
        command: &Command,
        record: usize,
        position: usize,
        no: Option<String>,
    ) -> (String, String) {
        let name = if let Kind::Simple(words) = &command.kind { words[0].as_str() } else { "" };
        // To dash, `&>` sends the command to the background, where it would lose its input.
        let may_detach = self.script[command.span.clone()].contains("&>");
        if SHELL_REPORTERS.contains(&name) || no.is_none() && (may_detach || NON_READERS.contains(&name)) {
            return Default::default();
        }
        let ended = |no: &str| {
            format!(r#"{{ tfboot_call tfboot_ended "$?" {record} {position} "{no}" && :; }} 2>/dev/null"#)
        };
        let Some(no) = no else {
            // Some shells run this one in the script's own process, so it gets no trap.
            return ("{ ".into(), format!("; {}; }}", ended("any")));
        };
        // A trap, since `command || report` would turn `-e` off inside the command. The inner subshell
        // is there because the command could replace the trap, and zsh skips it when `-e` ends a function.
        (format!("( {{ trap '{} || :' EXIT; {RESTORE} }} 2>/dev/null; ( ", ended(&no)), " ) )".into())
    }

    fn descend(&mut self, command: &'a Command, next: Option<&'a Statement>, context: Context) {
        match &command.kind {
            Kind::Compound(bodies) => {
                for body in bodies {
                    for (index, statement) in body.iter().enumerate() {
                        let following = body.get(index + 1);
                        let ends_group = context.ends_group && following.is_none();
                        self.statement(statement, following.or(next), Context { ends_group, ..context });
                    }
                }
            }
            Kind::Function(name, body) => {
                self.questions.learn_function(name, body);
                if self.starts_command_by_reading(body) {
                    self.status_readers.insert(name);
                }
            }
            _ => {}
        }
    }

    /// Whether the statement looks at the status of the pipeline that ran before it.
    fn reads_status(&self, statement: &Statement) -> bool {
        self.starts_by_reading(&statement.pipelines[0])
    }

    fn starts_by_reading(&self, pipeline: &Pipeline) -> bool {
        pipeline.commands.iter().any(|command| self.starts_command_by_reading(command))
    }

    fn starts_command_by_reading(&self, command: &Command) -> bool {
        let first_inside = match &command.kind {
            Kind::Function(..) => return false,
            Kind::Compound(bodies) => bodies.first().and_then(|body| body.first()),
            _ => None,
        };
        let end = first_inside.map_or(command.span.end, |first| first.pipelines[0].span.start);
        let head = &self.script[command.span.start..end];
        let calls_reader = || {
            let mut words =
                head.split(|character: char| character.is_whitespace() || ";&|(){".contains(character));
            words.any(|word| self.status_readers.contains(word))
        };
        PIPELINE_STATUS.iter().any(|name| head.contains(name))
            || !self.status_readers.is_empty() && calls_reader()
            || first_inside.is_some_and(|first| self.reads_status(first))
    }

    /// Notes the line at which `pipelines` start, and clears the named record.
    fn note(&mut self, record: &str, context: Context, pipelines: &[Pipeline]) {
        let line = self.line;
        let group = context.group.map_or(String::new(), |group| {
            let asking = pipelines.iter().filter(|_| context.ends_group);
            let no = asking.flat_map(|pipeline| self.questions.no_of_pipeline(pipeline)).collect();
            format!(r#" {} "{}""#, group_name(group), words(&no))
        });
        self.insert(&format!(
            r#"{{ tfboot_call tfboot_at "$?" {line} "{record}" "${{_-}}"{group} && : "$tfboot_last"; }} 2>/dev/null; "#
        ));
    }

    fn new_record(&mut self) -> usize {
        self.records += 1;
        self.records
    }

    fn insert(&mut self, code: &str) {
        self.text.push_str(code);
    }

    fn copy_to(&mut self, offset: usize) {
        let text = &self.script[self.copied..offset];
        self.line += text.matches('\n').count();
        self.text.push_str(text);
        self.copied = offset;
    }
}

fn words(codes: &Codes) -> String {
    codes.iter().copied().collect::<Vec<_>>().join(" ")
}

fn is_group(command: &Command) -> bool {
    matches!(command.kind, Kind::Compound(_))
}

fn group_name(record: usize) -> String {
    format!("group{record}")
}
