//! Turns `file` blocks into the folders and files of a plan.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use super::arguments::FileBlock;
use crate::base::Platform;
use crate::base::limits;
use crate::base::local;
use crate::base::os;
use crate::flavour::destination::Destination;
use crate::flavour::scripts::LineEndings;
use crate::flavour::template::{Rendered, Renderer};
use crate::plan::{Access, Content, Exclusions, File, Folder, Part, Tree};
use crate::schema::{Diagnostics, Verbatim};

/// Larger secret files are archives or databases, whose lines nobody prints.
const LARGEST_MASKED_FILE: u64 = 1 << 20;

impl FileBlock {
    /// The block with `/` between the parts of its destination.
    pub fn for_platform(&self, platform: Platform) -> Cow<'_, Self> {
        if platform == Platform::Unix {
            return Cow::Borrowed(self);
        }
        // Whatever its mode says, a secret there is for administrators only.
        let mode = self.mode.filter(|_| !self.secret);
        Cow::Owned(Self { destination: self.destination.replace('\\', "/"), mode, ..self.clone() })
    }

    pub fn read(
        &self,
        vars: &serde_json::Value,
        renderer: &mut Renderer,
        endings: LineEndings,
        diagnostics: &mut Diagnostics,
    ) -> Part {
        let part = if let Some(source) = &self.source {
            diagnostics.check("source", self.read_source(source))
        } else if let Some(path) = &self.template {
            let rendered = local::read_text(path)
                .and_then(|source| renderer.render(&endings.apply(&source), vars).context(path.clone()));
            let rendered = diagnostics.check("template", rendered);
            rendered.and_then(|Rendered { text, has_secret }| {
                diagnostics.check("destination", self.text_file(text, has_secret))
            })
        } else {
            let content = self.content.as_ref();
            content.and_then(|Verbatim(text)| {
                diagnostics.check("destination", self.text_file(text.clone(), false))
            })
        };
        let part = part.unwrap_or_default();
        if self.secret {
            for file in &part.tree.files {
                conceal(&file.content, diagnostics);
            }
        }
        part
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

    fn text_file(&self, text: String, has_secret: bool) -> Result<Part> {
        let Destination { path, is_folder } = Destination::new(&self.destination);
        ensure!(!is_folder, "must name a file, not a folder");
        let mut access = self.access(false);
        access.mode = access.mode.or(has_secret.then_some(0o600));
        let files = vec![File { path: path.into(), content: text.into(), access }];
        Ok(Part { tree: Tree { folders: Vec::new(), files }, ..Part::default() })
    }

    fn read_source(&self, source: &str) -> Result<Part> {
        let root = local::expand(source);
        let Destination { path: destination, is_folder } = Destination::new(&self.destination);
        let is_tree = local::inspect(&root)?.is_dir();
        ensure!(is_tree || !self.purge && self.exclude.is_empty(), "must be a folder for exclude or purge");
        let keeps_name = if is_tree { !means_contents(source) } else { is_folder };
        let destination = match root.file_name().filter(|_| keeps_name) {
            Some(name) => format!("{destination}/{}", name.to_string_lossy()),
            None => destination.to_owned(),
        };

        let exclusions = Exclusions(self.exclude.clone());
        let excluded = exclusions.matcher(false)?;
        let is_wanted = |path: &Path| {
            let inside = path.strip_prefix(&root).unwrap_or(path);
            excluded.is_empty() || path == root || !excluded.matched(inside, path.is_dir()).is_ignore()
        };
        let mut tree = Tree::default();
        add_local(
            &root,
            &destination,
            &self.folder(),
            |executable| self.access(executable),
            is_wanted,
            &mut tree,
        )?;
        ensure!(
            !self.purge || !tree.files.is_empty(),
            "has no file to upload, so purge would empty the destination"
        );
        let root = tree.folders.first().map(|folder| folder.path.clone());
        Ok(Part { tree, root, purge: self.purge.then_some(exclusions), ..Part::default() })
    }
}

/// Whether a folder's path, as it is written, stands for what is in it.
pub fn means_contents(source: &str) -> bool {
    source.trim_end_matches('.').ends_with(std::path::is_separator)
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
        let entry = match entry {
            // A link that leads nowhere is an error before the filter sees it.
            Err(error) if error.path().is_some_and(|path| !wanted(path)) => continue,
            entry => entry.map_err(explain)?,
        };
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
