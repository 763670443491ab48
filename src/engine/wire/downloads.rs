//! The downloads of one execution, which may fail on this machine whatever the host reports.

use anyhow::Result;

use super::Ending;
use crate::engine::download::Receiver;
use crate::plan::Download;

#[derive(Default)]
pub struct Downloads {
    step: usize,
    receiver: Option<Receiver>,
    pub hosts_hash: String,
    failure: Option<Ending>,
}

impl Downloads {
    pub fn begin(&mut self, step: usize, download: &Download, tag: &str) {
        *self = Self { step, receiver: Some(Receiver::new(download.clone(), tag)), ..Self::default() };
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(pushed) = self.receiver.as_mut().map(|receiver| receiver.push(bytes)) {
            self.note(pushed);
        }
    }

    /// Says what it has saved, unless that failed.
    pub fn finish(&mut self) -> Option<String> {
        let saved = self.receiver.take()?.finish(&self.hosts_hash);
        self.note(saved)
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn take_failure(&mut self) -> Option<Ending> {
        self.failure.take()
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.receiver = None;
            self.failure = Some(Ending::Unsaved { step: self.step, cause: format!("{error:#}") });
        }
        result.ok()
    }
}
