//! Tells the commands that answer a question with their exit code from those that do something.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::parse::{self, Command, Kind, Pipeline, Statement};

/// Each question as its first words, with the codes by which it says no. A `*` ends a prefix.
const QUESTIONS: [(&str, &[&str]); 24] = [
    ("[", &["1"]),
    ("test", &["1"]),
    ("grep", &["1"]),
    ("egrep", &["1"]),
    ("fgrep", &["1"]),
    // dash says 127 for a name that it does not find.
    ("command -v", &["1", "127"]),
    ("command -V", &["1", "127"]),
    ("type", &["1", "127"]),
    ("which", &["1"]),
    ("id", &["1"]),
    ("getent", &["2"]),
    ("pgrep", &["1"]),
    ("pidof", &["1"]),
    ("cmp", &["1"]),
    ("diff", &["1"]),
    // 32 since util-linux 2.37, and 1 before that or for a missing folder.
    ("mountpoint", &["1", "32"]),
    ("dpkg -s", &["1"]),
    ("dpkg --status", &["1"]),
    ("dpkg --compare-versions", &["1"]),
    // The code counts the packages that are missing.
    ("rpm -q*", &["1", "2", "3", "4", "5", "6", "7", "8", "9"]),
    ("rpm --query", &["1", "2", "3", "4", "5", "6", "7", "8", "9"]),
    ("systemctl is-active", &["3", "4"]),
    ("systemctl is-system-running", &["1"]),
    ("systemctl is-*", &["1", "4"]),
];
/// The no of `[[ … ]]`, `(( … ))` and `! …`.
const SHELL_NO: &str = "1";
const SUDO_OPTIONS_WITH_VALUES: [&str; 11] =
    ["-u", "-g", "-p", "-C", "-D", "-R", "-T", "-r", "-t", "--user", "--group"];

pub type Codes = BTreeSet<&'static str>;

/// The questions of one script: those of the table, and its functions that end with one.
#[derive(Default)]
pub struct Questions {
    functions: HashMap<String, Codes>,
    /// The functions that do something before they ask.
    busy_functions: HashSet<String>,
}

impl Questions {
    pub fn learn_function(&mut self, name: &str, body: &Command) {
        self.functions.insert(name.to_owned(), self.no_of_command(body));
        if !self.only_asks(body) {
            self.busy_functions.insert(name.to_owned());
        }
    }

    /// In a pipeline, `-e` may end a function early, and its body has no checks that would say where.
    pub fn no_of_writer(&self, command: &Command) -> Codes {
        match &command.kind {
            Kind::Simple(words) if self.busy_functions.contains(&words[0]) => Codes::new(),
            _ => self.no_of_command(command),
        }
    }

    /// Whether nothing in the command but a question can fail.
    fn only_asks(&self, command: &Command) -> bool {
        match &command.kind {
            Kind::Compound(bodies) => {
                let pipelines = bodies.iter().flatten().flat_map(|statement| &statement.pipelines);
                pipelines.filter_map(|pipeline| pipeline.commands.last()).all(|last| self.only_asks(last))
            }
            Kind::Simple(words) if ["local", "echo", "printf"].contains(&words[0].as_str()) => true,
            Kind::Assignment(value) if !value.contains("$(") && !value.contains('`') => true,
            _ => !self.no_of_writer(command).is_empty(),
        }
    }

    pub fn no_of_pipeline(&self, pipeline: &Pipeline) -> Codes {
        if pipeline.is_negated {
            return [SHELL_NO].into();
        }
        pipeline.commands.last().map(|last| self.no_of_command(last)).unwrap_or_default()
    }

    /// The codes by which the command says no. There are none if it is no question.
    pub fn no_of_command(&self, command: &Command) -> Codes {
        match &command.kind {
            Kind::Simple(words) => self.functions.get(&words[0]).cloned().unwrap_or_else(|| look_up(words)),
            Kind::Test => [SHELL_NO].into(),
            Kind::Compound(bodies) => bodies.iter().flat_map(|body| self.no_of_list(body)).collect(),
            Kind::Assignment(value) => self.no_of_substitution(value).unwrap_or_default(),
            Kind::Function(..) | Kind::Other => Codes::new(),
        }
    }

    /// A list ends with the code of any pipeline of its last statement.
    fn no_of_list(&self, statements: &[Statement]) -> Codes {
        let last = statements.last().into_iter().flat_map(|statement| &statement.pipelines);
        last.flat_map(|pipeline| self.no_of_pipeline(pipeline)).collect()
    }

    /// `path=$(command -v git)` ends with the code of the command inside.
    fn no_of_substitution(&self, value: &str) -> Option<Codes> {
        let value = value.trim_matches('"');
        let inside = match value.strip_prefix("$(") {
            Some(rest) => rest.strip_suffix(')')?,
            None => value.strip_prefix('`')?.strip_suffix('`')?,
        };
        // Only one level is looked into, which keeps the time linear.
        let is_nested = inside.contains("=$(") || inside.contains("=\"$(");
        let lines = (!is_nested).then(|| parse::parse(inside).lines)?;
        Some(self.no_of_list(lines.last()?))
    }
}

fn look_up(words: &[String]) -> Codes {
    let Some((program, arguments)) = without_sudo(words).split_first() else {
        return Codes::new();
    };
    // What follows the options of `command` is another program's.
    let options = arguments.iter().take_while(|word| word.starts_with('-')).count();
    let arguments = if program == "command" { &arguments[..options] } else { arguments };
    let matches = |question: &str| {
        let (name, pattern) = question.split_once(' ').unzip();
        let has_argument = |pattern: &str| match pattern.strip_suffix('*') {
            Some(prefix) => arguments.iter().any(|argument| argument.starts_with(prefix)),
            None => arguments.iter().any(|argument| argument == pattern),
        };
        file_name(program) == name.unwrap_or(question) && pattern.is_none_or(has_argument)
    };
    let found = QUESTIONS.iter().find(|(question, _)| matches(question));
    found.map(|(_, codes)| codes.iter().copied().collect()).unwrap_or_default()
}

/// The command that `sudo` runs, after its options and variables.
fn without_sudo(words: &[String]) -> &[String] {
    let mut rest = match words {
        [program, rest @ ..] if file_name(program) == "sudo" => rest,
        _ => return words,
    };
    loop {
        rest = match rest {
            [option, _, rest @ ..] if takes_value(option) => rest,
            [word, rest @ ..] if word.starts_with('-') || word.contains('=') => rest,
            _ => return rest,
        };
    }
}

/// Short options may be joined, as in `-iu`.
fn takes_value(option: &str) -> bool {
    let is_joined = option.starts_with('-') && !option.starts_with("--") && option.len() <= 4;
    SUDO_OPTIONS_WITH_VALUES.contains(&option) || is_joined && option.ends_with('u')
}

fn file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
