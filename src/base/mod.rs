//! What every other module may use: [`Secret`] text, the host's [`Platform`], the [`limits`] on
//! input, [`quote`] for other languages, [`local`] files, and this machine's [`os`].

pub mod limits;
pub mod local;
pub mod os;
pub mod quote;

use std::fmt;

/// Text that is masked in output and never printed.
#[derive(Clone, Default, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// The kind of system on the host, whichever protocol reaches it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Unix,
    Windows,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Platform::Unix => "unix",
            Platform::Windows => "windows",
        })
    }
}

/// Unguessable text for a nonce or a folder's name.
pub fn random_name() -> String {
    let mut bytes = [0; 10];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}
