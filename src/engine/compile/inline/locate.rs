//! Finds the exact place of each command, by walking the tokens beside the syntax tree.
//!
//! The tree's own places leave out redirections and `!`, and an `if` ends where it starts.

use std::ops::Range;

use brush_parser::ast::{self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand};
use brush_parser::{SourceSpan, Token};

use super::parse::{Command, Kind, Pipeline, Statement};

const CONTROL_OPERATORS: [&str; 11] = ["\n", ";", "&", "&&", "||", "|", "|&", ";;", ";&", ";;&", ")"];

/// Each method returns `None` if the tokens are not what the tree promises.
pub struct Locator<'a> {
    script: &'a str,
    tokens: &'a [Token],
    next: usize,
    /// Where the last token that was taken ends.
    end: usize,
}

impl<'a> Locator<'a> {
    pub fn new(script: &'a str, tokens: &'a [Token]) -> Self {
        Self { script, tokens, next: 0, end: 0 }
    }

    pub fn program(mut self, program: &ast::Program) -> Option<Vec<Vec<Statement>>> {
        let lines = program.complete_commands.iter().map(|list| self.list(list)).collect::<Option<_>>()?;
        self.skip(&["\n"]);
        (self.next == self.tokens.len()).then_some(lines)
    }

    fn list(&mut self, list: &ast::CompoundList) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        for ast::CompoundListItem(and_or, separator) in &list.0 {
            self.skip(&["\n"]);
            let mut pipelines = vec![self.pipeline(&and_or.first)?];
            for AndOr::And(pipeline) | AndOr::Or(pipeline) in &and_or.additional {
                self.skip(&["&&", "||", "\n"]);
                pipelines.push(self.pipeline(pipeline)?);
            }
            self.skip(&[";", "&", "\n"]);
            statements.push(Statement {
                pipelines,
                has_or: and_or.additional.iter().any(|part| matches!(part, AndOr::Or(_))),
                is_background: matches!(separator, ast::SeparatorOperator::Async),
            });
        }
        Some(statements)
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Option<Pipeline> {
        let start = self.start()?;
        if pipeline.timed.is_some() {
            self.skip(&["time", "-p"]);
        }
        let has_bang = self.peek() == Some("!");
        self.skip(&["!"]);
        let mut commands: Vec<Command> = Vec::new();
        for command in &pipeline.seq {
            self.skip(&["|", "|&", "\n"]);
            commands.push(self.command(command)?);
        }
        // To dash, `time` is a program, and so a part of the first command.
        let first = commands.first_mut()?;
        if !has_bang {
            first.span.start = start;
        }
        Some(Pipeline { span: start..self.end, is_negated: has_bang, commands })
    }

    fn command(&mut self, command: &ast::Command) -> Option<Command> {
        let start = self.start()?;
        let kind = match command {
            ast::Command::Simple(simple) => {
                self.take_words()?;
                simple_kind(simple)
            }
            ast::Command::Compound(compound, _) => self.compound(compound)?,
            ast::Command::Function(function) => {
                self.take_through(function.fname.loc.as_ref()?)?;
                if self.tokens.get(self.next + 1).is_some_and(|token| token.to_str() == ")") {
                    self.next += 2;
                }
                self.skip(&["\n"]);
                let start = self.start()?;
                let kind = self.compound(&function.body.0)?;
                Kind::Function(function.fname.value.clone(), Command { span: start..self.end, kind }.into())
            }
        };
        if self.is_at_redirection() {
            self.take_words()?;
        }
        Some(Command { span: start..self.end, kind })
    }

    fn compound(&mut self, compound: &CompoundCommand) -> Option<Kind> {
        let bodies = match compound {
            CompoundCommand::Arithmetic(arithmetic) => {
                // The parser takes `( (a) )` for arithmetic too.
                let is_test = self.script[self.start()?..].starts_with("((");
                self.take_through(&arithmetic.loc)?;
                return Some(if is_test { Kind::Test } else { Kind::Other });
            }
            CompoundCommand::ExtendedTest(test) => {
                self.take_through(&test.loc)?;
                return Some(Kind::Test);
            }
            CompoundCommand::Coprocess(_) => return None,
            CompoundCommand::BraceGroup(group) => vec![self.enclosed(&group.list, &group.loc)?],
            CompoundCommand::Subshell(group) => vec![self.enclosed(&group.list, &group.loc)?],
            CompoundCommand::ForClause(ast::ForClauseCommand { body, .. })
            | CompoundCommand::ArithmeticForClause(ast::ArithmeticForClauseCommand { body, .. })
            | CompoundCommand::WhileClause(ast::WhileOrUntilClauseCommand(_, body, _))
            | CompoundCommand::UntilClause(ast::WhileOrUntilClauseCommand(_, body, _)) => {
                vec![self.enclosed(&body.list, &body.loc)?]
            }
            CompoundCommand::IfClause(clause) => self.branches(clause)?,
            CompoundCommand::CaseClause(clause) => self.cases(clause)?,
        };
        Some(Kind::Compound(bodies))
    }

    /// A list between the first token of `span` and its last.
    fn enclosed(&mut self, list: &ast::CompoundList, span: &SourceSpan) -> Option<Vec<Statement>> {
        while self.tokens.get(self.next)?.location().start.byte_offset != span.start.byte_offset {
            self.next += 1;
        }
        self.take()?;
        let statements = self.list(list)?;
        self.take_through(span)?;
        Some(statements)
    }

    fn branches(&mut self, clause: &ast::IfClauseCommand) -> Option<Vec<Vec<Statement>>> {
        let later = clause.elses.iter().flatten().map(|branch| (branch.condition.as_ref(), &branch.body));
        let mut bodies = Vec::new();
        for (condition, body) in [(Some(&clause.condition), &clause.then)].into_iter().chain(later) {
            if let Some(condition) = condition {
                self.expect(&["if", "elif"])?;
                self.list(condition)?;
            }
            self.expect(&["then", "else"])?;
            bodies.push(self.list(body)?);
        }
        self.expect(&["fi"])?;
        Some(bodies)
    }

    fn cases(&mut self, clause: &ast::CaseClauseCommand) -> Option<Vec<Vec<Statement>>> {
        let mut bodies = Vec::new();
        for case in &clause.cases {
            self.take_through(case.patterns.last()?.loc.as_ref()?)?;
            self.expect(&[")"])?;
            if let Some(list) = &case.cmd {
                bodies.push(self.list(list)?);
            }
        }
        self.take_through(&clause.loc)?;
        Some(bodies)
    }

    /// Takes words and redirections, up to the operator that ends the command.
    fn take_words(&mut self) -> Option<()> {
        let mut depth = 0;
        while let Some(token) = self.tokens.get(self.next) {
            let operator = if let Token::Operator(text, _) = token { text.as_str() } else { "" };
            if depth == 0 && CONTROL_OPERATORS.contains(&operator) {
                break;
            }
            self.take()?;
            match operator {
                // An array, or a process substitution.
                "(" => depth += 1,
                ")" => depth -= 1,
                // The tag stands here. The document and its end follow it as tokens, but not as text.
                "<<" | "<<-" => {
                    self.take()?;
                    self.next += 2;
                }
                _ => {}
            }
        }
        Some(())
    }

    fn is_at_redirection(&self) -> bool {
        self.peek().is_some_and(|text| {
            text.starts_with(['<', '>']) || text.starts_with("&>") || text.bytes().all(|b| b.is_ascii_digit())
        })
    }

    fn peek(&self) -> Option<&'a str> {
        self.tokens.get(self.next).map(Token::to_str)
    }

    /// Where the next token starts. After a continued line, its own place is somewhat too early.
    fn start(&self) -> Option<usize> {
        let mut rest = &self.script[self.span(self.tokens.get(self.next)?)?.start..];
        while let Some(after) = rest.strip_prefix([' ', '\t', '\n']).or(rest.strip_prefix("\\\n")) {
            rest = after;
        }
        Some(self.script.len() - rest.len())
    }

    fn span(&self, token: &Token) -> Option<Range<usize>> {
        let SourceSpan { start, end } = token.location();
        self.script.get(start.byte_offset..end.byte_offset).map(|_| start.byte_offset..end.byte_offset)
    }

    fn take(&mut self) -> Option<&'a Token> {
        let token = self.tokens.get(self.next)?;
        // The parser takes the `)` of a pattern for the end of the substitution.
        let inside = token.to_str().split_once("$(").map_or("", |(_, inside)| inside);
        if inside.split([' ', '\n', ';', '(']).any(|word| word == "case") {
            return None;
        }
        self.end = self.span(token)?.end;
        self.next += 1;
        Some(token)
    }

    fn take_through(&mut self, span: &SourceSpan) -> Option<()> {
        while self.take()?.location().end.byte_offset != span.end.byte_offset {}
        Some(())
    }

    fn expect(&mut self, texts: &[&str]) -> Option<()> {
        texts.contains(&self.take()?.to_str()).then_some(())
    }

    fn skip(&mut self, texts: &[&str]) {
        while self.peek().is_some_and(|text| texts.contains(&text)) {
            self.next += 1;
        }
    }
}

fn simple_kind(simple: &ast::SimpleCommand) -> Kind {
    let Some(name) = &simple.word_or_name else {
        let mut items = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        return match items.rfind(|item| matches!(item, Item::AssignmentWord(..))) {
            Some(Item::AssignmentWord(assignment, _)) => Kind::Assignment(assignment.value.to_string()),
            _ => Kind::Other,
        };
    };
    let arguments = simple.suffix.iter().flat_map(|suffix| &suffix.0).filter_map(|item| match item {
        Item::Word(word) | Item::AssignmentWord(_, word) => Some(word),
        Item::IoRedirect(_) | Item::ProcessSubstitution(..) => None,
    });
    let words = [name].into_iter().chain(arguments);
    Kind::Simple(words.map(|word| word.value.replace(['\'', '"', '\\'], "")).collect())
}
