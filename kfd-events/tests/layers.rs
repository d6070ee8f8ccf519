//! The shape that `docs/architecture.md` describes: imports run one way, and a type's methods stand
//! beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// Each layer of the library, and the others that it may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("event", &[]),
    ("decode", &["event"]),
    ("sys", &["event"]),
    ("topology", &["event", "sys"]),
    ("driver", &["event", "sys", "topology"]),
    ("sim", &["event", "sys", "topology", "driver"]),
    ("stream", &["event", "decode", "sys", "topology", "driver", "sim"]),
    ("recording", &["event", "decode", "sys"]),
    ("host", &["event", "sys", "topology", "driver", "sim", "recording"]),
    ("analysis", &["event", "recording"]),
    ("render", &["event", "recording", "analysis"]),
    ("session", &["event", "sys", "driver", "stream", "recording", "host", "analysis"]),
];

/// The library, the tool and the bindings, from this package's folder.
const CRATES: [&str; 4] = ["src", "../src", "capi/src", "python/src"];

type Names = Vec<String>;

/// What one file says outside its tests.
#[derive(Default)]
struct Source {
    /// Every path in its imports and its code, as written.
    paths: Vec<Names>,
    types: BTreeSet<String>,
    /// The types that it has an `impl` block without a trait for.
    extended_types: BTreeSet<String>,
}

impl Source {
    fn parse(text: &str) -> syn::Result<Self> {
        let mut source = Self::default();
        source.visit_file(&syn::parse_file(text)?);
        Ok(source)
    }

    fn add_import(&mut self, mut path: Names, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_import(path, &step.tree);
            }
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_import(path.clone(), tree))
            }
            syn::UseTree::Name(syn::UseName { ident, .. })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.paths.push([path, vec![ident.to_string()]].concat());
            }
            syn::UseTree::Glob(_) => self.paths.push(path),
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(module) if module.ident == "tests" => return,
            syn::Item::Use(import) => self.add_import(Vec::new(), &import.tree),
            syn::Item::Struct(syn::ItemStruct { ident, .. })
            | syn::Item::Enum(syn::ItemEnum { ident, .. }) => {
                self.types.insert(ident.to_string());
            }
            // A macro can declare a type.
            syn::Item::Macro(call) => {
                let tokens = call.mac.tokens.to_string();
                let words = Vec::from_iter(tokens.split_whitespace());
                let declared =
                    words.windows(2).filter(|pair| ["struct", "enum"].contains(&pair[0]));
                self.types.extend(declared.map(|pair| pair[1].to_owned()));
            }
            syn::Item::Impl(block)
                if block.trait_.is_none()
                    && let syn::Type::Path(name) = &*block.self_ty =>
            {
                self.extended_types.insert(name.path.segments.last().unwrap().ident.to_string());
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a variable, or was imported.
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// The files of a crate, by the paths of their modules.
struct Crate(BTreeMap<Names, Source>);

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

impl Crate {
    fn read(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let mut sources = BTreeMap::new();
        for file in files_in(&root) {
            let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
            if let Some(name) = name.strip_suffix(".rs").filter(|name| !name.ends_with("tests")) {
                let module = name.split('/').filter(|step| !["mod", "lib"].contains(step));
                let source = Source::parse(&fs::read_to_string(&file).unwrap()).expect(name);
                sources.insert(module.map(String::from).collect(), source);
            }
        }
        assert!(sources.len() > 5, "{folder}");
        Self(sources)
    }

    /// The file that a path in `module` leads to. For a path of another crate, that is `module`.
    fn resolve(&self, module: &[String], path: &[String]) -> Names {
        let mut place = module.to_vec();
        for step in path {
            match step.as_str() {
                "crate" => place.clear(),
                "super" => _ = place.pop(),
                "self" => {}
                _ => {
                    place.push(step.clone());
                    if !self.0.contains_key(&place) {
                        place.pop();
                        break;
                    }
                }
            }
        }
        place
    }

    fn imports_of(&self, module: &[String]) -> BTreeSet<Names> {
        let used = self.0[module].paths.iter().map(|path| self.resolve(module, path));
        used.filter(|used| used != module).collect()
    }

    /// Some files that import each other in a circle, or none if there is no circle.
    fn cycle(&self) -> Vec<String> {
        let mut left: BTreeMap<&Names, _> =
            self.0.keys().map(|module| (module, self.imports_of(module))).collect();
        while let Some(leaf) = left
            .keys()
            .copied()
            .find(|module| left[module].iter().all(|used| !left.contains_key(used)))
        {
            left.remove(leaf);
        }
        // Every file that is left imports another of them, so following the imports comes back.
        let mut walk: Vec<&Names> = left.keys().copied().take(1).collect();
        while let Some(next) =
            walk.last().and_then(|last| left[last].iter().find(|used| left.contains_key(used)))
        {
            if let Some(start) = walk.iter().position(|seen| *seen == next) {
                return walk[start..].iter().map(|module| module.join("::")).collect();
            }
            walk.push(next);
        }
        Vec::new()
    }
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let library = Crate::read("src");
    for module in
        library.0.keys().filter(|module| module.first().is_some_and(|layer| layer != "internal"))
    {
        let (layer, allowed) =
            LAYERS.iter().find(|(layer, _)| *layer == module[0]).expect("a new layer");
        for used in library.imports_of(module) {
            let used_layer = used.first().map_or("the root", String::as_str);
            assert!(
                used_layer == *layer || allowed.contains(&used_layer),
                "{module:?} uses {used:?}"
            );
            let skips_ahead = module.starts_with(&["analysis".into(), "track".into()])
                && used.contains(&"report".into());
            assert!(!skips_ahead, "{module:?} uses {used:?}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for folder in CRATES {
        assert_eq!(Crate::read(folder).cycle(), [""; 0], "{folder}");
    }
}

#[test]
fn a_circle_is_found_inside_a_folder_and_after_test_code() {
    let files = [
        ("a", "mod b; mod c;"),
        ("a/b", "#[cfg(test)] mod tests; use super::{c::C, d::D};"),
        ("a/c", "#[cfg(test)] fn helper() {} fn call() { crate::a::b::work() }"),
        ("a/d", "#[cfg(test)] mod tests { use crate::a::b; }"),
    ];
    let files = files.map(|(name, text)| {
        (name.split('/').map(String::from).collect(), Source::parse(text).unwrap())
    });
    assert_eq!(Crate(files.into()).cycle(), ["a::b", "a::c"]);
}

#[test]
fn a_types_methods_are_in_its_own_file() {
    for (module, source) in CRATES.into_iter().flat_map(|folder| Crate::read(folder).0) {
        assert_eq!(source.extended_types.difference(&source.types).next(), None, "{module:?}");
    }
}

#[test]
fn decoding_analysis_and_rendering_touch_no_file_clock_or_thread() {
    let is_pure = |module: &Names| {
        module
            .first()
            .is_some_and(|layer| ["decode", "analysis", "render"].contains(&layer.as_str()))
    };
    for (module, source) in Crate::read("src").0.iter().filter(|(module, _)| is_pure(module)) {
        for path in source.paths.iter().map(|path| path.join("::")) {
            let is_impure = ["std::fs", "std::env", "std::thread"]
                .iter()
                .any(|start| path.starts_with(start))
                || ["::now", "::capture", "TimeZone::system"].iter().any(|end| path.ends_with(end));
            assert!(!is_impure, "{module:?} uses {path}");
        }
    }
}

#[test]
fn the_tools_shared_parts_use_no_command() {
    let tool = Crate::read("../src");
    for module in tool.0.keys().filter(|module| {
        module
            .first()
            .is_some_and(|part| ["advice", "options", "terminal"].contains(&part.as_str()))
    }) {
        let used =
            tool.imports_of(module).into_iter().find(|used| used.contains(&"commands".into()));
        assert_eq!(used, None, "{module:?}");
    }
}
