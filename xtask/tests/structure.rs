//! Checks the layout of tensor-ops's source: its folders import only downwards, and no two of its
//! types share a name.
//!
//! It reads tokens, so it sees into macros and under every feature, and never into comments.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenTree};

/// From the top. Each may import those after it.
const FOLDERS: [&str; 11] = [
    "io",
    "solve",
    "symmetric",
    "graph",
    "tensor",
    "ops",
    "runtime",
    "backend",
    "ir",
    "order",
    "base",
];

/// Names that two public types have, each in a module of its own.
const PUBLIC_TWICE: [&str; 5] = ["Eigh", "Qr", "Svd", "Symmetry", "Writer"];

/// What one file names and declares.
#[derive(Default)]
struct Scan {
    /// The second segment of each path that leads into the crate: a folder, or a name in lib.rs.
    imports: Vec<String>,
    types: Vec<String>,
}

/// A token as text. A group gives none, so that it cannot be taken for a word.
fn word(tokens: &[TokenTree], at: usize) -> String {
    match tokens.get(at) {
        None | Some(TokenTree::Group(_)) => String::new(),
        Some(token) => token.to_string(),
    }
}

impl Scan {
    /// `file` is a path within `src`.
    fn new(file: &str, text: &str) -> Self {
        let stem = file.trim_end_matches(".rs").trim_end_matches("/mod");
        let module: Vec<String> = stem.split('/').map(str::to_owned).collect();
        let tokens: proc_macro2::TokenStream = text.parse().unwrap();
        let mut scan = Self::default();
        scan.walk(&Vec::from_iter(tokens), &module, false);
        scan
    }

    /// Where the tokens are the `members` of a trait or an impl, `type` declares no type.
    fn walk(&mut self, tokens: &[TokenTree], module: &[String], members: bool) {
        let (mut item, mut at) = (Vec::new(), 0);
        while let Some(token) = tokens.get(at) {
            let (text, next) = (word(tokens, at), word(tokens, at + 1));
            let is_name = next.starts_with(char::is_uppercase);
            match (token, text.as_str()) {
                (TokenTree::Group(group), _) => {
                    let has = |keyword: &str| item.iter().any(|own| own == keyword);
                    let is_block = group.delimiter() == Delimiter::Brace;
                    let mut inner = module.to_vec();
                    inner.extend((is_block && has("mod")).then(|| word(tokens, at - 1)));
                    let members = match is_block {
                        true => !has("fn") && (has("impl") || has("trait")),
                        false => members,
                    };
                    self.walk(&Vec::from_iter(group.stream()), &inner, members);
                    if is_block {
                        item.clear();
                    }
                }
                (_, ";") => item.clear(),
                (_, "crate" | "super") if next == ":" => at += self.path(&tokens[at..], module),
                (_, "struct" | "enum" | "union" | "trait") if is_name => self.types.push(next),
                (_, "type") if is_name && !members => self.types.push(next),
                // `named_enum!` takes the name of a type, and then its kind in words.
                (TokenTree::Ident(_), _)
                    if next == "," && word(tokens, at + 2).starts_with('"') =>
                {
                    let body = tokens.get(at + 3);
                    if matches!(body, Some(TokenTree::Group(_))) {
                        self.types.push(text.clone());
                    }
                }
                _ => {}
            }
            item.push(text);
            at += 1;
        }
    }

    /// Follows a path or a tree of them from `module`, and gives the position of its last token.
    fn path(&mut self, tokens: &[TokenTree], module: &[String]) -> usize {
        let (mut module, mut at) = (module.to_vec(), 0);
        loop {
            match (&tokens[at], word(tokens, at).as_str()) {
                (TokenTree::Group(list), _) => {
                    let list = Vec::from_iter(list.stream());
                    for branch in list.split(|token| token.to_string() == ",") {
                        if !branch.is_empty() {
                            self.path(branch, &module);
                        }
                    }
                    return at;
                }
                (_, "crate") => module.clear(),
                (_, "super") => module.truncate(module.len().saturating_sub(1)),
                (_, name) => {
                    self.imports
                        .push(module.first().map_or(name, String::as_str).to_owned());
                    return at;
                }
            }
            if word(tokens, at + 1) != ":" {
                return at;
            }
            at += 3;
        }
    }
}

/// Every file of the crate, with its path within `src`.
fn sources() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tensor-ops/src");
    let files = glob::glob(root.join("**/*.rs").to_str().unwrap()).unwrap();
    let read = |path: &Path| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        (name.replace('\\', "/"), fs::read_to_string(path).unwrap())
    };
    files.map(|path| read(&path.unwrap())).collect()
}

/// Notes where each name in a `use` of lib.rs comes from.
fn exports(tree: &syn::UseTree, from: Option<String>, homes: &mut BTreeMap<String, String>) {
    let name = match tree {
        syn::UseTree::Path(path) => {
            return exports(&path.tree, from.or(Some(path.ident.to_string())), homes);
        }
        syn::UseTree::Group(group) => {
            return (group.items.iter()).for_each(|tree| exports(tree, from.clone(), homes));
        }
        syn::UseTree::Name(name) => name.ident.to_string(),
        syn::UseTree::Rename(name) => name.rename.to_string(),
        syn::UseTree::Glob(_) => panic!("a glob hides which folder a name is from"),
    };
    homes.insert(name.clone(), from.unwrap_or(name));
}

/// A line for each import that points upwards, and for each file outside the folders.
fn misplaced(sources: &BTreeMap<String, String>) -> Vec<String> {
    let mut homes = BTreeMap::new();
    for item in syn::parse_file(&sources["lib.rs"]).unwrap().items {
        if let syn::Item::Use(item) = item {
            exports(&item.tree, None, &mut homes);
        }
    }
    let level = |folder: &str| FOLDERS.iter().position(|&own| own == folder);
    let mut faults = Vec::new();
    for (file, text) in sources {
        let folder = file.split('/').next().unwrap();
        let Some(own) = level(folder) else {
            // The command is a crate of its own, which sees only public names.
            if !matches!(folder, "lib.rs" | "bin") {
                faults.push(format!("{file} is in none of the folders"));
            }
            continue;
        };
        for name in Scan::new(file, text).imports {
            let home = homes.get(&name).unwrap_or(&name);
            if name == "*" || level(home).is_some_and(|theirs| theirs < own) {
                faults.push(format!("{file} imports {name} from {home}"));
            }
        }
    }
    faults
}

/// A line for each name that several types have.
fn shared_names(sources: &BTreeMap<String, String>) -> Vec<String> {
    let mut files: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (file, text) in sources {
        for name in Scan::new(file, text).types {
            files.entry(name).or_default().push(file);
        }
    }
    let allowed = |name: &str| 1 + usize::from(PUBLIC_TWICE.contains(&name));
    files.retain(|name, files| files.len() > allowed(name));
    let line = |(name, files): (String, Vec<&str>)| format!("{name}: {}", files.join(", "));
    files.into_iter().map(line).collect()
}

#[test]
fn folders_import_only_downwards() {
    let sources = sources();
    for folder in FOLDERS {
        assert!(
            sources.contains_key(&format!("{folder}/mod.rs")),
            "{folder}"
        );
    }
    let faults = misplaced(&sources);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_two_types_share_a_name() {
    let faults = shared_names(&sources());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A crate of one file besides lib.rs.
fn sample(file: &str, text: &str) -> BTreeMap<String, String> {
    let lib = "pub use base::error::Error; pub use tensor::{owned::Tensor, view::View as Seen};";
    let files = [("lib.rs", lib), (file, text)];
    BTreeMap::from(files.map(|(file, text)| (file.to_owned(), text.to_owned())))
}

#[test]
fn every_way_of_importing_upwards_is_found() {
    for text in [
        "use crate::graph::Graph;",
        "use crate::{Error, Tensor};",
        "use crate::{base::Scalar, io::{npy, mtx}};",
        "use crate::Seen;",
        "use crate::*;",
        "use super::super::solve::Solver;",
        "use super::{super::tensor, View};",
        "mod tests { use super::super::super::Tensor; }",
        "fn f() { crate::tensor::einsum::einsum() }",
        "fn f() -> Option<crate::Tensor<f32>> { None }",
        "macro_rules! m { () => { vec![$crate::Tensor::new()] }; }",
    ] {
        assert_eq!(misplaced(&sample("ops/map.rs", text)).len(), 1, "{text}");
    }
    assert_eq!(misplaced(&sample("loose.rs", "")).len(), 1);

    for text in [
        "/// See [`Tensor`](crate::Tensor).\npub(crate) fn f() {}",
        "use crate::{Error, ir::Program, ops::Op};",
        "use super::{graph, super::base};",
        "mod tests { use super::super::Tensor; }",
    ] {
        assert_eq!(misplaced(&sample("ops/map.rs", text)), [""; 0], "{text}");
    }
}

#[test]
fn every_kind_of_type_counts_but_an_associated_one() {
    let shared = |text: &str| {
        let text = format!("struct Plan; {text}");
        shared_names(&sample("ops/map.rs", &text)).len()
    };
    assert_eq!(shared("mod other { pub(crate) enum Plan {} }"), 1);
    assert_eq!(shared("mod other { trait Plan {} }"), 1);
    assert_eq!(shared("fn f(x: impl Copy) { type Plan = u8; }"), 1);
    assert_eq!(shared(r#"named_enum! { Plan, "plan" { A = "a", } }"#), 1);
    assert_eq!(shared("impl A for [u8; 2] { type Plan = u8; }"), 0);
    assert_eq!(shared("trait A { type Plan; }"), 0);
    assert_eq!(shared("struct Qr; enum Qr {}"), 0);
    assert_eq!(shared("struct Qr; enum Qr {} trait Qr {}"), 1);
}
