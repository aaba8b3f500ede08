//! Which module of a crate imports which, with each name followed to the module that defines it.
//!
//! Test modules are left out. So is a method, since its call does not name the file of its `impl`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// The segments of a path. A module's are those after `crate`.
type Segments = Vec<String>;

type Graph = BTreeMap<Segments, BTreeSet<Segments>>;

/// Each set of modules that import each other, unless one of them is the parent of the rest.
pub fn circles(src: &Path) -> Vec<String> {
    let mut krate = Crate::default();
    krate.add(src, Vec::new(), &parse(&src.join("lib.rs")));
    let mut graph = krate.graph();
    let mut circles = Vec::new();
    // A parent sorts before its children, so they are checked again without it.
    while let Some(first) = graph.keys().next().cloned() {
        let mut circle = reachable(&graph, &first);
        circle.retain(|module| reachable(&graph, module).contains(&first));
        if circle.iter().any(|module| !module.starts_with(&first)) {
            graph.retain(|module, _| !circle.contains(module));
            circles.push(circle.iter().map(|module| module.join("::")).collect::<Vec<_>>().join(", "));
        }
        graph.remove(&first);
    }
    circles
}

fn reachable(graph: &Graph, start: &Segments) -> BTreeSet<Segments> {
    let (mut reached, mut next) = (BTreeSet::new(), vec![start]);
    while let Some(module) = next.pop() {
        let imported = graph.get(module).into_iter().flatten();
        next.extend(imported.filter(|&module| reached.insert(module.clone())));
    }
    reached
}

fn parse(file: &Path) -> Vec<Item> {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn add(&mut self, src: &Path, name: Segments, items: &[Item]) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(is_cfg_test) => {}
                Item::Mod(child) => {
                    let name = [name.as_slice(), &[child.ident.to_string()]].concat();
                    let folder = src.join(name.join("/"));
                    let file = Some(folder.join("mod.rs")).filter(|file| file.exists());
                    match &child.content {
                        Some((_, items)) => self.add(src, name, items),
                        None => self.add(src, name, &parse(&file.unwrap_or(folder.with_extension("rs")))),
                    }
                }
                other => module.visit_item(other),
            }
        }
        self.0.insert(name, module);
    }

    fn graph(&self) -> Graph {
        let imports = |(name, module): (&Segments, &Module)| {
            (name.clone(), module.paths.iter().map(|path| self.resolve(name, path)).collect())
        };
        self.0.iter().map(imports).collect()
    }

    /// The module that defines what `path` means in the module `from`. For another crate's item, `from`.
    fn resolve(&self, from: &[String], path: &[String]) -> Segments {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let (module, child) = (&self.0[from], [from, &path[..1]].concat());
        match (first.as_str(), module.imports.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("self", _) => self.resolve(from, rest),
            ("super", _) => self.resolve(&from[..from.len() - 1], rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(import)) if import[0] != *first => self.resolve(from, &[import, rest].concat()),
            _ if module.defines.contains(first) => from.to_vec(),
            _ => {
                let globs = module.globs.iter().filter(|glob| glob[0] != *first);
                let source = globs.map(|glob| self.resolve(from, glob)).find(|it| self.declares(it, first));
                source.map_or(from.to_vec(), |source| self.resolve(&source, path))
            }
        }
    }

    fn declares(&self, module: &[String], name: &str) -> bool {
        let Module { defines, imports, .. } = &self.0[module];
        defines.contains(name)
            || imports.get(name).is_some_and(|import| import[0] != name)
            || self.0.contains_key(&[module, &[name.to_owned()]].concat())
    }
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "test")
}

#[derive(Default)]
struct Module {
    defines: BTreeSet<String>,
    /// By the name that a `use` gives.
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that is written in it.
    paths: BTreeSet<Segments>,
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |segment: &syn::Ident| match segment.to_string() {
            segment if segment == "self" && !prefix.is_empty() => prefix.to_vec(),
            segment => [prefix, &[segment]].concat(),
        };
        let (path, alias) = match tree {
            UseTree::Path(path) => return self.add_use(&extended(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(name) => (extended(&name.ident), None),
            UseTree::Rename(rename) => (extended(&rename.ident), Some(rename.rename.to_string())),
        };
        self.imports.insert(alias.unwrap_or(path.last().unwrap().clone()), path.clone());
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) => self.add_use(&[], &import.tree),
            Item::Const(syn::ItemConst { ident, .. })
            | Item::Enum(syn::ItemEnum { ident, .. })
            | Item::Fn(syn::ItemFn { sig: syn::Signature { ident, .. }, .. })
            | Item::Static(syn::ItemStatic { ident, .. })
            | Item::Struct(syn::ItemStruct { ident, .. })
            | Item::Trait(syn::ItemTrait { ident, .. })
            | Item::Type(syn::ItemType { ident, .. }) => drop(self.defines.insert(ident.to_string())),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no grammar, so whatever looks like a path counts.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let paths = words.filter(|word| word.contains("::"));
        self.paths.extend(paths.map(|path| path.split("::").map(str::to_owned).collect()));
        visit::visit_macro(self, call);
    }
}
