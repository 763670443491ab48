//! Chooses what a purge removes, from the host's list of what its folder holds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::Regex;

use crate::base::Platform;
use crate::plan::{File, Part, Plan, Step};

/// Our own folders, which another run may be using.
static OURS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\.?tfboot-(changes-)?[0-9a-f]{6}").expect("the pattern is valid"));

/// Names to remove from one folder. A folder among them has been emptied by earlier removals.
#[derive(Debug, PartialEq)]
pub struct Removal {
    /// The place of its part in the step.
    pub part: usize,
    /// Absolute, and with no link in it.
    pub folder: Vec<u8>,
    pub names: Vec<Vec<u8>>,
}

impl Removal {
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.names.iter().map(|name| String::from_utf8_lossy(&[&self.folder[..], name].join(&b'/')).into())
    }
}

/// The folders that hold the plan's destinations, and its single files, which may be links. It is empty
/// if the plan purges nothing.
pub fn anchors(plan: &Plan) -> Vec<String> {
    let parts = || plan.steps().iter().flat_map(Step::parts);
    if parts().all(|part| part.purge.is_none()) {
        return Vec::new();
    }
    let folders = parts().flat_map(|part| destinations(part).map(|(anchor, _)| anchor));
    folders.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}

/// Each path of a part, as its anchor and the rest.
fn destinations(part: &Part) -> impl Iterator<Item = (&str, &str)> {
    let (files, folders) = (part.tree.files.iter(), part.tree.folders.iter());
    let paths = files.clone().map(|file| &*file.path).chain(folders.map(|folder| &*folder.path));
    let anchored = paths.map(|path| match &part.root {
        Some(root) => (&**root, path.strip_prefix(root).unwrap_or_default()),
        None => (path, ""),
    });
    anchored.chain(files.filter(|_| part.root.is_none()).map(File::location))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Folder,
    File,
    /// A link, a device or the like.
    Other,
}

/// A path's names, in a form that can be compared.
type Key = Vec<Vec<u8>>;

#[derive(Default)]
struct Listing<'a> {
    ignores_case: bool,
    login_folder: &'a [u8],
    mounts: Vec<Vec<u8>>,
    /// Where each anchor really is, if it exists.
    resolved: HashMap<String, &'a [u8]>,
    /// For each purged folder, the paths in it.
    contents: Vec<Vec<(&'a [u8], Kind)>>,
}

impl<'a> Listing<'a> {
    fn parse(bytes: &'a [u8], anchors: Vec<String>, platform: Platform) -> Result<Self> {
        let mut listing = Self { ignores_case: platform == Platform::Windows, ..Self::default() };
        let (mut anchors, mut kind) = (anchors.into_iter(), Kind::Other);
        for record in bytes.split(|byte| *byte == 0) {
            match (record, listing.contents.last_mut()) {
                ([b'L', path @ ..], _) => listing.login_folder = path,
                ([b'M', path @ ..], _) => listing.mounts.push(unescape(path)),
                ([b'R', path @ ..], _) => {
                    let anchor = anchors.next().context("it has too many folders")?;
                    listing.resolved.extend((!path.is_empty()).then_some((anchor, path)));
                }
                (b"P", _) => listing.contents.push(Vec::new()),
                (b"D", _) => kind = Kind::Folder,
                (b"F", _) => kind = Kind::File,
                (b"O", _) => kind = Kind::Other,
                (b"" | b".", _) => {}
                ([b'.', b'/', path @ ..], Some(paths)) => paths.push((path, kind)),
                _ => bail!("it has a record that is not known"),
            }
        }
        ensure!(anchors.next().is_none(), "it lacks a folder");
        Ok(listing)
    }

    fn key(&self, path: &[u8]) -> Key {
        let mut key = Key::new();
        for name in path.split(|byte| *byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => drop(key.pop()),
                _ if self.ignores_case => key.push(String::from_utf8_lossy(name).to_lowercase().into()),
                _ => key.push(name.into()),
            }
        }
        key
    }

    /// An anchor as it is written, made absolute.
    fn written(&self, anchor: &str) -> Key {
        let is_absolute = anchor.starts_with('/') || self.ignores_case && anchor.get(1..2) == Some(":");
        self.key(&[if is_absolute { b"" } else { self.login_folder }, anchor.as_bytes()].join(&b'/'))
    }

    fn real(&self, anchor: &str) -> Option<Key> {
        self.resolved.get(anchor).map(|path| self.key(path))
    }
}

/// Linux writes a blank in a mount's path as `\040`.
fn unescape(path: &[u8]) -> Vec<u8> {
    let escape = Regex::new(r"\\([0-3][0-7]{2})").expect("the pattern is valid");
    let byte =
        |found: &regex::bytes::Captures| [found[1].iter().fold(0, |sum, digit| sum * 8 + (digit - b'0'))];
    escape.replace_all(path, byte).into()
}

/// What must stay under one purged folder, by paths that start there.
#[derive(Default)]
struct Spared {
    /// The source's own paths. Something of another kind must make way for them.
    own: HashMap<Key, Kind>,
    /// Other destinations, and the folders or links that lead to them.
    others: HashSet<Key>,
    /// With all that they hold.
    whole: HashSet<Key>,
}

impl Spared {
    fn new(plan: &Plan, purged: &Part, root: &str, listing: &Listing) -> Self {
        let mut spared = Self::default();
        let within = |path: &str| listing.key(path.strip_prefix(root).unwrap_or_default().as_bytes());
        spared.own.extend(purged.tree.files.iter().map(|file| (within(&file.path), Kind::File)));
        spared.own.extend(purged.tree.folders.iter().map(|folder| (within(&folder.path), Kind::Folder)));

        let (real_root, written_root) = (listing.real(root).unwrap_or_default(), listing.written(root));
        let below = |path: &[Vec<u8>], root: &Key| path.strip_prefix(&root[..]).map(<[_]>::to_vec);
        let mounts = listing.mounts.iter().filter_map(|mount| below(&listing.key(mount), &real_root));
        spared.whole.extend(mounts.filter(|path| !path.is_empty()));

        for part in plan.steps().iter().flat_map(Step::parts).filter(|part| !std::ptr::eq(*part, purged)) {
            for (anchor, rest) in destinations(part) {
                let spellings =
                    [(listing.real(anchor), &real_root), (Some(listing.written(anchor)), &written_root)];
                for (anchor, root) in spellings.into_iter().filter_map(|(anchor, root)| Some((anchor?, root)))
                {
                    if part.root.is_some() && anchor.len() > root.len() {
                        spared.whole.extend(below(&anchor, root));
                    }
                    let path =
                        below(&[anchor, listing.key(rest.as_bytes())].concat(), root).unwrap_or_default();
                    spared.others.extend((1..=path.len()).map(|length| path[..length].to_vec()));
                }
            }
        }
        spared
    }
}

/// `parts` are those of one of the plan's steps. What a folder holds comes before the folder.
pub fn choose(plan: &Plan, parts: &[Part], listing: &[u8], platform: Platform) -> Result<Vec<Removal>> {
    let mut listing = Listing::parse(listing, anchors(plan), platform)
        .context("The host's list of files cannot be read")?;
    let mut contents = std::mem::take(&mut listing.contents).into_iter();
    let mut removals = Vec::new();
    for (place, part) in parts.iter().enumerate() {
        let Some((root, exclusions)) = part.root.as_ref().zip(part.purge.as_ref()) else { continue };
        let mut paths = contents.next().context("The host's list of files lacks a folder")?;
        let Some(real_root) = listing.resolved.get(root) else { continue };
        let (mut spared, excluded) =
            (Spared::new(plan, part, root, &listing), exclusions.matcher(listing.ignores_case)?);

        paths.sort();
        let (mut extra, mut holders) = (Vec::new(), HashSet::new());
        for (path, kind) in paths {
            let (key, is_folder) = (listing.key(path), kind == Kind::Folder);
            let Some((name, parent)) = key.split_last() else { continue };
            let is_whole = spared.whole.contains(parent)
                || spared.whole.contains(&key)
                || OURS.is_match(name)
                || excluded.matched(&*String::from_utf8_lossy(path), is_folder).is_ignore();
            if is_whole || spared.own.get(&key) == Some(&kind) || spared.others.contains(&key) {
                holders.extend((1..key.len()).map(|length| key[..length].to_vec()));
                spared.whole.extend((is_whole && is_folder).then_some(key));
            } else {
                extra.push((path, key));
            }
        }

        let mut by_folder: BTreeMap<Vec<u8>, Vec<Vec<u8>>> = BTreeMap::new();
        for (path, _) in extra.into_iter().filter(|(_, key)| !holders.contains(key)) {
            let mut folder = [real_root, path].join(&b'/');
            let name = folder.split_off(memchr::memrchr(b'/', &folder).expect("it was just joined") + 1);
            folder.pop();
            by_folder.entry(folder).or_default().push(name);
        }
        removals.extend(by_folder.into_iter().rev().map(|(folder, names)| Removal {
            part: place,
            folder,
            names,
        }));
    }
    Ok(removals)
}
