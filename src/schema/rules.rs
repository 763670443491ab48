//! Checks that relate the arguments of one block. Each is skipped while it needs an unknown value.

use super::Diagnostics;

/// Which arguments of a block were given.
pub struct Rules<'a> {
    diagnostics: &'a mut Diagnostics,
    given: Vec<(&'static str, Option<bool>)>,
}

impl<'a> Rules<'a> {
    pub(crate) fn new(diagnostics: &'a mut Diagnostics) -> Self {
        let given = Vec::new();
        Self { diagnostics, given }
    }

    pub(super) fn record(&mut self, name: &'static str, given: Option<bool>) {
        self.given.push((name, given));
    }

    pub(crate) fn diagnostics(&mut self) -> &mut Diagnostics {
        self.diagnostics
    }

    /// `None` while the value is unknown: it may yet turn out null.
    fn given(&self, name: &str) -> Option<bool> {
        let entry = self.given.iter().find(|(declared, _)| *declared == name);
        entry.expect("a rule names an argument of its own block").1
    }

    pub fn at_most_one(&mut self, names: &[&'static str]) {
        let mut given = names.iter().filter(|name| self.given(name) == Some(true));
        if let (Some(first), Some(second)) = (given.next(), given.next()) {
            self.diagnostics.error(*second, format!("conflicts with {first}; set only one"));
        }
    }

    pub fn exactly_one(&mut self, names: &[&'static str]) {
        self.at_most_one(names);
        if self.none_of(names) {
            let message = format!("set one of {}", names.join(", "));
            self.diagnostics.error(names[0], message);
        }
    }

    /// `name` is of use only beside one of `others`.
    pub fn needs(&mut self, name: &'static str, others: &[&'static str]) {
        if self.given(name) == Some(true) && self.none_of(others) {
            self.diagnostics.error(name, format!("needs {}", others.join(" or ")));
        }
    }

    fn none_of(&self, names: &[&'static str]) -> bool {
        names.iter().all(|name| self.given(name) == Some(false))
    }
}
