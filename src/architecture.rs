//! Tests of the rules in `docs/architecture.md`.

use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module imports only those before it, so there can be no cycle.
const LAYERS: [&str; 13] = [
    "base",
    "net",
    "schema",
    "plan",
    "output",
    "transport",
    "engine",
    "flavour",
    "provision",
    "frontend",
    "workspace",
    "ui",
    "cli",
];

fn layer(name: &str) -> usize {
    LAYERS.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} is not among the layers"))
}

/// Each source file in a module's folder, with its layer and its text.
fn sources() -> Vec<(PathBuf, usize, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).min_depth(2).into_iter().map(|entry| entry.unwrap().into_path());
    let source = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().to_owned();
        let layer = layer(path.iter().next().unwrap().to_str().unwrap());
        (path, layer, std::fs::read_to_string(file).unwrap())
    };
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).map(source).collect()
}

/// The top-level modules that code names. It stands `depth` modules below the crate's root.
fn imports(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<TokenTree> = code.into_iter().filter(|token| token.to_string() != ":").collect();
    let is_word =
        |index: usize, word: &str| matches!(&tokens[index], TokenTree::Ident(found) if found == word);
    let mut found = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let supers = (0..index).rev().take_while(|earlier| is_word(*earlier, "super")).count();
        let is_from_root = index > 0 && is_word(index - 1, "crate") || supers == depth;
        match token {
            TokenTree::Ident(name) if is_from_root => found.push(name.to_string()),
            TokenTree::Group(list) if is_from_root => {
                let paths = list.stream().to_string();
                found.extend(
                    paths.split([',', ':', ' ']).filter(|word| LAYERS.contains(word)).map(str::to_owned),
                );
            }
            TokenTree::Group(group) => {
                let is_module =
                    group.delimiter() == Delimiter::Brace && index > 1 && is_word(index - 2, "mod");
                found.extend(imports(group.stream(), depth + usize::from(is_module)));
            }
            _ => {}
        }
    }
    found
}

#[test]
fn every_way_to_name_a_module_counts_as_an_import() {
    let code = "use crate::{cli, ui::x}; fn f() { super::plan::g() } mod tests { use super::super::net; use super::y; }";
    assert_eq!(imports(code.parse().unwrap(), 1), ["cli", "ui", "plan", "net"]);
}

#[test]
fn a_module_imports_only_the_modules_before_it() {
    let mut wrong = Vec::new();
    for (path, own, text) in sources() {
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let later = imports(text.parse().unwrap(), depth).into_iter().filter(|name| layer(name) > own);
        wrong.extend(later.map(|name| format!("{} imports {name}", path.display())));
    }
    assert_eq!(wrong, [""; 0]);
}

fn files_that_say(words: &[&str], is_checked: impl Fn(&Path, usize) -> bool) -> Vec<PathBuf> {
    let checked = sources().into_iter().filter(|(path, layer, _)| is_checked(path, *layer));
    checked.filter(|(.., text)| words.iter().any(|word| text.contains(word))).map(|(path, ..)| path).collect()
}

#[test]
fn nothing_below_the_front_ends_knows_terraform() {
    let found =
        files_that_say(&["Terraform", "OpenTofu", "\"TF_", "tonic"], |_, own| own < layer("frontend"));
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn only_one_file_tells_this_machines_systems_apart() {
    let conditions = ["cfg!(", "cfg(unix", "cfg(windows", "target_os", "consts::"];
    assert_eq!(files_that_say(&conditions, |_, _| true), [Path::new("base/os.rs")]);
}
