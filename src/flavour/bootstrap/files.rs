//! Turns `file` blocks into the folders and files of a plan.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use super::arguments::FileBlock;
use super::destination::Destination;
use crate::base::Platform;
use crate::base::limits;
use crate::base::local;
use crate::base::os;
use crate::flavour::scripts::LineEndings;
use crate::flavour::template::Renderer;
use crate::plan::{Access, Content, File, Folder, Tree};
use crate::schema::{Diagnostics, Verbatim};

pub const NO_OWNER_ON_WINDOWS: &str = "is not available on Windows; call icacls in a command";
/// Larger secret files are archives or databases, whose lines nobody prints.
const LARGEST_MASKED_FILE: u64 = 1 << 20;

impl FileBlock {
    /// The block with `/` between the parts of its destination.
    pub fn for_platform(&self, platform: Platform, diagnostics: &mut Diagnostics) -> Cow<'_, Self> {
        if platform == Platform::Unix {
            return Cow::Borrowed(self);
        }
        if self.owner.is_some() {
            diagnostics.error("owner", NO_OWNER_ON_WINDOWS);
        }
        // Whatever its mode says, a secret there is for administrators only.
        let mode = self.mode.filter(|_| !self.secret);
        Cow::Owned(Self { destination: self.destination.replace('\\', "/"), mode, ..self.clone() })
    }

    pub fn add_to(
        &self,
        tree: &mut Tree,
        vars: &serde_json::Value,
        renderer: &mut Renderer,
        endings: LineEndings,
        diagnostics: &mut Diagnostics,
    ) {
        let first_new = tree.files.len();
        if let Some(source) = &self.source {
            diagnostics.check("source", self.add_source(source, tree));
        } else if let Some(path) = &self.template {
            let rendered = local::read_text(path)
                .and_then(|source| renderer.render(&endings.apply(&source), vars).context(path.clone()));
            if let Some(text) = diagnostics.check("template", rendered) {
                diagnostics.check("destination", self.add_text(text, tree));
            }
        } else if let Some(Verbatim(text)) = &self.content {
            diagnostics.check("destination", self.add_text(text.clone(), tree));
        }
        if self.secret {
            for file in &tree.files[first_new..] {
                conceal(&file.content, diagnostics);
            }
        }
    }

    fn access(&self, executable: bool) -> Access {
        let private = self.secret.then_some(if executable { 0o700 } else { 0o600 });
        let mode = self.mode.map(|mode| mode.0).or(private);
        Access { mode, owner: self.owner(), executable: executable && mode.is_none() }
    }

    fn owner(&self) -> Option<String> {
        self.owner.as_ref().map(|owner| owner.0.clone())
    }

    /// A new folder of secrets admits those who may read its files, and nobody else.
    fn folder(&self) -> Folder {
        let readers = self.access(false).mode.filter(|_| self.secret).map(|mode| mode & 0o044);
        let mode = readers.map(|readers| 0o700 | readers | readers >> 2);
        Folder { path: String::new(), owner: self.owner(), mode, is_private: false }
    }

    fn add_text(&self, text: String, tree: &mut Tree) -> Result<()> {
        let Destination { path, is_folder } = Destination::new(&self.destination);
        ensure!(!is_folder, "must name a file, not a folder");
        tree.files.push(File { path: path.into(), content: text.into(), access: self.access(false) });
        Ok(())
    }

    fn add_source(&self, source: &str, tree: &mut Tree) -> Result<()> {
        let root = local::expand(source);
        let Destination { path: destination, is_folder } = Destination::new(&self.destination);
        let keeps_name = if local::inspect(&root)?.is_dir() {
            !source.trim_end_matches('.').ends_with(std::path::is_separator)
        } else {
            is_folder
        };
        let destination = match root.file_name().filter(|_| keeps_name) {
            Some(name) => format!("{destination}/{}", name.to_string_lossy()),
            None => destination.to_owned(),
        };
        add_local(&root, &destination, &self.folder(), |executable| self.access(executable), |_| true, tree)
    }
}

/// Adds a local file, or a folder with all that is `wanted` in it. Links are followed. Each folder
/// is made like `model`.
pub fn add_local(
    root: &Path,
    destination: &str,
    model: &Folder,
    access: impl Fn(bool) -> Access,
    wanted: impl Fn(&Path) -> bool,
    tree: &mut Tree,
) -> Result<()> {
    let entries = WalkDir::new(root).follow_links(true).into_iter();
    for (count, entry) in entries.filter_entry(|entry| wanted(entry.path())).enumerate() {
        let limit = limits::SOURCE_ENTRIES;
        ensure!(count < limit, "{} holds more than the limit of {limit} files", root.display());
        let entry = entry.map_err(explain)?;
        let mut path = destination.to_owned();
        for part in entry.path().strip_prefix(root)? {
            let part = part.to_str().with_context(|| format!("the name {:?} is not UTF-8", entry.path()))?;
            path.extend(["/", part]);
        }
        if entry.file_type().is_dir() {
            let path = if path.is_empty() { "/".into() } else { path };
            tree.folders.push(Folder { path, ..model.clone() });
        } else {
            let metadata = local::readable_file(entry.path())?;
            // Files under /proc and /sys claim these sizes, whatever they hold.
            let content = match metadata.len() {
                0 => Content::Memory(local::read_whole(entry.path())?.into()),
                4096 if entry.path().canonicalize()?.starts_with("/sys") => {
                    Content::Memory(local::read_whole(entry.path())?.into())
                }
                _ => Content::local(entry.into_path(), &metadata),
            };
            tree.files.push(File { path, content, access: access(os::is_executable(&metadata)) });
        }
    }
    Ok(())
}

fn explain(error: walkdir::Error) -> anyhow::Error {
    match error.path().and_then(|path| Some((path, path.read_link().ok().filter(|_| !path.exists())?))) {
        Some((link, target)) => {
            anyhow!("{} is a link to {}, which does not exist", link.display(), target.display())
        }
        // walkdir's message holds its own cause already.
        None => anyhow!("{error}"),
    }
}

fn conceal(content: &Content, diagnostics: &mut Diagnostics) {
    match content {
        Content::Memory(bytes) => diagnostics.add_secret(&String::from_utf8_lossy(bytes)),
        Content::Local { path, .. } if content.size() <= LARGEST_MASKED_FILE => {
            let read = std::fs::read(path).map_err(anyhow::Error::from);
            if let Some(bytes) = diagnostics.check("source", read) {
                diagnostics.add_secret(local::without_bom(&String::from_utf8_lossy(&bytes)));
            }
        }
        Content::Local { path, .. } => {
            let (path, limit) = (path.display(), bytesize::ByteSize(LARGEST_MASKED_FILE));
            diagnostics.warn(
                "secret",
                format!("{path} is larger than {limit}, so its content is not masked in output"),
            );
        }
    }
}
