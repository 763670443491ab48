//! The `download` blocks, which every flavour takes.

use std::path::{Path, PathBuf, is_separator};

use anyhow::{Result, ensure};

use super::RunOptions;
use super::destination::{Destination, host_path};
use crate::base::{Platform, local};
use crate::plan::{Download, Step, Task};
use crate::schema::{ArgumentPath, Diagnostics, arguments};

arguments! {
    pub struct DownloadBlock {
        /// A file or folder on the host. Of a folder with a trailing slash, only the contents come.
        source: String,
        /// The local path. With a trailing slash, it is the folder that takes a file. Missing folders are created.
        destination: String,
        /// Makes the result private.
        secret: bool,
        /// Also fetches it after a step has failed.
        on_failure: bool,
    }
}

/// A download that is ready to run.
pub struct Fetch {
    pub step: Step,
    /// The local paths that no other host may write, since the source may be a file or a folder.
    pub destinations: [PathBuf; 2],
    pub follows_failure: bool,
}

impl DownloadBlock {
    pub fn check(&self, diagnostics: &mut Diagnostics) {
        if diagnostics.are_known(&["source"]) {
            diagnostics.check("source", Destination::check(&self.source, false));
        }
    }

    fn plan(&self, index: usize, platform: Platform) -> Result<Fetch> {
        let source = host_path(&self.source, platform);
        let as_folder = self.source.replace('\\', "/");
        let name = source.rsplit('/').next().filter(|_| !Destination::new(&as_folder).is_folder);
        let given = local::expand(&self.destination);
        check_parents(&given)?;
        let named = name.map_or(given.clone(), |name| given.join(name));
        let file_destination = if self.destination.ends_with(is_separator) { named.clone() } else { given };
        let destinations = [file_destination.clone(), named.clone()];
        let label = format!("Download {}", source.replace(char::is_control, "?"));
        let download =
            Download { source, file_destination, folder_destination: named, is_private: self.secret };
        let step =
            Step::new(ArgumentPath::element("download", index).to_string(), label, Task::Fetch(download));
        Ok(Fetch { step, destinations, follows_failure: self.on_failure })
    }
}

fn check_parents(path: &Path) -> Result<()> {
    let nearest = path.ancestors().skip(1).find(|parent| parent.exists()).unwrap_or(Path::new("."));
    ensure!(nearest.is_dir(), "cannot be written, since {} is not a folder", nearest.display());
    Ok(())
}

impl RunOptions {
    pub fn fetches(&self, platform: Platform, diagnostics: &mut Diagnostics) -> Vec<Fetch> {
        let plan = |(index, block): (usize, &DownloadBlock)| {
            diagnostics.check(
                ArgumentPath::element("download", index).join("destination"),
                block.plan(index, platform),
            )
        };
        self.download.iter().enumerate().filter_map(plan).collect()
    }
}
