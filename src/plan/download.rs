//! A file or folder to bring back from the host.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Download {
    /// On the host, with `/` between its parts. A relative path starts at the login folder.
    pub source: String,
    /// Where it goes on this machine, if it turns out to be a file.
    pub file_destination: PathBuf,
    /// Where its contents go, if it turns out to be a folder.
    pub folder_destination: PathBuf,
    pub is_private: bool,
}
