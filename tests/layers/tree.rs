//! The modules of the source, and where a path written in one of them leads.

use std::collections::BTreeMap;

/// A module's path, such as `actors::fetch`. The library's root is empty, and the tool's is `bin`.
pub type Id = String;

#[derive(Default)]
pub struct Tree {
    pub modules: BTreeMap<Id, Module>,
}

#[derive(Default)]
pub struct Module {
    /// More than one where features choose the file.
    pub files: Vec<String>,
    pub public: bool,
    pub items: BTreeMap<String, Item>,
    pub imports: Vec<Import>,
    /// Every path written here, in a `use` or not, with its file.
    pub paths: Vec<(String, Vec<String>)>,
}

pub struct Item {
    pub public: bool,
    pub is_type: bool,
}

pub struct Import {
    /// `*` for a glob.
    pub name: String,
    pub path: Vec<String>,
    pub public: bool,
}

/// Where a path ends, once every re-export has been followed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub module: Id,
    /// `None` for the module itself.
    pub item: Option<String>,
}

/// A path that leads somewhere in the source.
pub struct Reference<'a> {
    pub from: &'a str,
    pub file: &'a str,
    pub written: String,
    /// The modules that the path names as children of their parents.
    pub through: Vec<Id>,
    pub to: Target,
}

pub fn child(module: &str, name: &str) -> Id {
    match module {
        "" => name.to_owned(),
        _ => format!("{module}::{name}"),
    }
}

pub fn parent(module: &str) -> &str {
    module.rsplit_once("::").map_or("", |(parent, _)| parent)
}

pub fn is_within(module: &str, outer: &str) -> bool {
    outer.is_empty() || module == outer || module.starts_with(&format!("{outer}::"))
}

/// The names being looked up, so that `use a::a` and globs of each other end.
type Pending = Vec<(Id, String)>;

impl Tree {
    pub fn references(&self) -> Vec<Reference<'_>> {
        let mut found = Vec::new();
        for (from, module) in &self.modules {
            for (file, path) in &module.paths {
                if let Some((to, through)) = self.walk(from, path, false, &mut Vec::new()) {
                    let written = path.join("::");
                    found.push(Reference {
                        from,
                        file,
                        written,
                        through,
                        to,
                    });
                }
            }
        }
        found
    }

    /// `None` for a path into another crate.
    pub fn resolve(&self, from: &str, path: &[String]) -> Option<Target> {
        Some(self.walk(from, path, false, &mut Vec::new())?.0)
    }

    fn walk(
        &self,
        from: &str,
        path: &[String],
        wants_module: bool,
        pending: &mut Pending,
    ) -> Option<(Target, Vec<Id>)> {
        let in_tool = is_within(from, "bin");
        let mut module = from.to_owned();
        let mut through = Vec::new();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module = if in_tool { "bin" } else { "" }.to_owned(),
                "handover" if in_tool && index == 0 => module.clear(),
                "super" => module = parent(&module).to_owned(),
                "self" | "*" => {}
                _ => {
                    let wants_module = wants_module || index + 1 < path.len();
                    let target = match self.look_up(&module, name, wants_module, pending) {
                        Some(target) => target,
                        None if index == 0 || self.imports(&module, name) => return None,
                        // The code compiles, so a macro must have defined it.
                        None => Target {
                            module: module.clone(),
                            item: Some(name.clone()),
                        },
                    };
                    if target.item.is_some() {
                        return Some((target, through));
                    }
                    if target.module == child(&module, name) {
                        through.push(target.module.clone());
                    }
                    module = target.module;
                }
            }
        }
        Some((Target { module, item: None }, through))
    }

    fn imports(&self, module: &str, name: &str) -> bool {
        self.modules[module].imports.iter().any(|i| i.name == name)
    }

    /// A module and a function may share a name, and `wants_module` says which is meant.
    fn look_up(
        &self,
        id: &str,
        name: &str,
        wants_module: bool,
        pending: &mut Pending,
    ) -> Option<Target> {
        let module = &self.modules[id];
        let submodule = Some(child(id, name))
            .filter(|child| child != "bin" && self.modules.contains_key(child))
            .map(|module| Target { module, item: None });
        if wants_module && submodule.is_some() {
            return submodule;
        }
        let item = module.items.get(name);
        if item.is_some_and(|item| item.is_type || !wants_module) {
            return Some(Target {
                module: id.to_owned(),
                item: Some(name.to_owned()),
            });
        }
        let key = (id.to_owned(), name.to_owned());
        if pending.contains(&key) {
            return submodule;
        }
        pending.push(key);
        let named = |name| module.imports.iter().filter(move |i| i.name == name);
        let found = named(name)
            .find_map(|import| Some(self.walk(id, &import.path, wants_module, pending)?.0))
            .or(submodule)
            .or_else(|| {
                named("*")
                    .filter(|_| !self.imports(id, name))
                    .find_map(|glob| {
                        let (source, _) = self.walk(id, &glob.path, true, pending)?;
                        source.item.is_none().then_some(())?;
                        self.look_up(&source.module, name, wants_module, pending)
                    })
            });
        pending.pop();
        found
    }
}
