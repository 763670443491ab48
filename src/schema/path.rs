//! The place of an argument within a block.

use std::fmt::{self, Display};

/// Such as `file[0].mode` or `environment["PATH"]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgumentPath(pub Vec<PathStep>);

#[derive(Clone, Debug, PartialEq)]
pub enum PathStep {
    Name(&'static str),
    Index(usize),
    Key(String),
}

impl ArgumentPath {
    /// An element of a list, or one of several blocks.
    pub fn element(name: &'static str, index: usize) -> Self {
        Self(vec![PathStep::Name(name), PathStep::Index(index)])
    }

    pub fn join(mut self, rest: impl Into<ArgumentPath>) -> Self {
        self.0.extend(rest.into().0);
        self
    }
}

/// Names, with dots between them.
impl From<&'static str> for ArgumentPath {
    fn from(names: &'static str) -> Self {
        Self(names.split('.').map(PathStep::Name).collect())
    }
}

impl From<PathStep> for ArgumentPath {
    fn from(step: PathStep) -> Self {
        Self(vec![step])
    }
}

impl Display for ArgumentPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                PathStep::Name(name) if position == 0 => write!(f, "{name}")?,
                PathStep::Name(name) => write!(f, ".{name}")?,
                PathStep::Index(index) => write!(f, "[{index}]")?,
                PathStep::Key(key) => write!(f, "[{key:?}]")?,
            }
        }
        Ok(())
    }
}
