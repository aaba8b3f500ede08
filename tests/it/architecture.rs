//! Keeps the table of modules in `docs/architecture.md` true, and import circles out of `src`.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Modules = BTreeSet<String>;

fn in_backticks(cell: &str) -> Modules {
    cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

/// The first name after each `crate::`. It is empty for `crate::{…}`, which no row allows.
fn named_under(path: &Path) -> Modules {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| named_under(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Modules::new();
    }
    let first_name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    fs::read_to_string(path).unwrap().split("crate::").skip(1).map(first_name).collect()
}

fn uses_by_module(src: &Path) -> BTreeMap<String, Modules> {
    let mut uses = BTreeMap::<_, Modules>::new();
    for path in fs::read_dir(src).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "main"].contains(&module) && !module.starts_with('.') {
            let others = named_under(&path).into_iter().filter(|used| used != module);
            uses.entry(module.to_owned()).or_default().extend(others);
        }
    }
    uses
}

#[test]
fn each_module_uses_what_its_row_says_and_nothing_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let (mut unlisted, mut above) = (uses_by_module(&root.join("src")), Modules::new());
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let (modules, stated) = (in_backticks(cells[1]), cells[3]);
        for module in &modules {
            let used = unlisted.remove(module).unwrap_or_else(|| panic!("src/ has no {module}"));
            assert!(used.is_subset(&above), "{module} uses {:?}, not above it", &used - &above);
            if stated != "Any above" {
                assert_eq!(used, in_backticks(stated), "what {module} uses, and what its row says");
            }
        }
        above.extend(modules);
    }
    assert!(unlisted.is_empty(), "the table lacks {:?}", unlisted.keys());
}

#[test]
fn no_files_import_each_other_in_a_circle_but_a_module_and_its_children() {
    let circles = imports::circles(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(circles.is_empty(), "these modules import each other:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles = |one: &str| {
        let src = tempfile::tempdir().unwrap();
        fs::create_dir(src.path().join("a")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", "mod one; mod two; pub use two::Two as Renamed; pub struct Parent(one::One);"),
            ("a/one.rs", one),
            ("a/two.rs", "pub struct Two(super::one::One);"),
            ("b.rs", "use crate::a::Parent;"),
        ] {
            fs::write(src.path().join(file), text).unwrap();
        }
        imports::circles(src.path())
    };
    for one in [
        "use super::two::Two;",
        "use super::Renamed;",
        "use crate::{a::{self as parent}}; struct One(parent::Renamed);",
        "use super::*; struct One(Renamed);",
        "fn one() { use crate::a::two; }",
        "fn one() { vec![super::Renamed::new()]; }",
    ] {
        assert_eq!(circles(one), ["a::one, a::two"], "{one}");
    }
    assert_eq!(circles("use crate::b::B;"), ["a, a::one, a::two, b"]);
    for one in ["use super::Parent;", "#[cfg(test)] mod tests { use crate::a::Renamed; }"] {
        assert_eq!(circles(one), [""; 0], "{one}");
    }
}
