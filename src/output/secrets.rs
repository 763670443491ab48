//! The one registry of a run's secrets.

use std::sync::{Arc, RwLock};

use super::Masker;

/// Clones share the registry, so a secret that one adds is masked by all.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<(Vec<String>, Masker)>>);

impl Secrets {
    pub fn new(secrets: Vec<String>) -> Self {
        let masker = Masker::new(&secrets);
        Self(RwLock::new((secrets, masker)).into())
    }

    /// Registers a secret that has only now become known.
    pub fn add(&self, secret: &str) {
        let (secrets, masker) = &mut *self.0.write().expect("no holder panics");
        secrets.push(secret.to_owned());
        *masker = Masker::new(secrets);
    }

    /// Masks the secrets that are known now.
    pub fn masker(&self) -> Masker {
        self.0.read().expect("no holder panics").1.clone()
    }

    pub fn mask(&self, text: &str) -> String {
        self.masker().mask(text).into_owned()
    }
}
