//! The rules. Each returns what breaks it, in words.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::tree::{Id, Reference, Target, Tree, child, is_within, parent};
use crate::{BELOW_TESTING, LAYERS, TEST_HELPERS};

fn layer_of(module: &str) -> &str {
    module.split("::").next().unwrap_or_default()
}

fn may_import(from: &str, to: &str) -> bool {
    let height = |layer| LAYERS.iter().position(|&known| known == layer);
    match from {
        _ if from == to => true,
        "" | "unstable" => true,
        // It is a crate of its own, so the compiler keeps it from what is not exported.
        "bin" => to != "unstable",
        "testing" => BELOW_TESTING.contains(&to),
        _ => height(to).is_some() && height(to) < height(from),
    }
}

pub fn upward_imports(tree: &Tree) -> Vec<String> {
    let mut faults = BTreeSet::new();
    for (id, module) in &tree.modules {
        let layer = layer_of(id);
        if !LAYERS.contains(&layer) && !["", "bin", "testing", "unstable"].contains(&layer) {
            faults.insert(format!("{layer} is not a layer"));
        }
        for file in module.files.iter().filter(|file| file.contains("..")) {
            faults.insert(format!("{id} takes {file} from outside its folder"));
        }
    }
    for Reference {
        from,
        file,
        written,
        through,
        to,
    } in tree.references()
    {
        let from = if from == TEST_HELPERS {
            ""
        } else {
            layer_of(from)
        };
        let reached = through.iter().chain([&to.module]).map(|id| layer_of(id));
        // `use crate::*` and `use crate::{self}` import nothing until a name is used.
        let reached = reached.filter(|layer| !layer.is_empty() || to.item.is_some());
        for to in reached.filter(|to| !may_import(from, to)) {
            faults.insert(format!("{file}: {from} imports {written} from {to}"));
        }
    }
    faults.into_iter().collect()
}

/// For each module, the siblings that it uses and the paths by which it does.
type Graph = BTreeMap<Id, BTreeMap<Id, BTreeSet<String>>>;

/// The two children of one module that hold `a` and `b`. `None` if either holds the other.
fn siblings(a: &str, b: &str) -> Option<(Id, Id)> {
    if is_within(a, b) || is_within(b, a) {
        return None;
    }
    let mut shared = Id::new();
    for (a, b) in a.split("::").zip(b.split("::")) {
        if a != b {
            return Some((child(&shared, a), child(&shared, b)));
        }
        shared = child(&shared, a);
    }
    None
}

/// The shortest way from `start` back to it, with `start` at both ends.
fn circle_through<'a>(graph: &'a Graph, start: &'a Id) -> Option<Vec<&'a Id>> {
    let mut seen = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        for next in graph
            .get(way[way.len() - 1])
            .into_iter()
            .flat_map(|to| to.keys())
        {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

pub fn circles(tree: &Tree) -> Vec<String> {
    let mut graph = Graph::new();
    for Reference {
        from,
        file,
        written,
        to,
        ..
    } in tree.references()
    {
        if let Some((user, used)) = siblings(from, &to.module) {
            let reason = format!("{file} uses {}", to.item.unwrap_or(written));
            graph
                .entry(user)
                .or_default()
                .entry(used)
                .or_default()
                .insert(reason);
        }
    }
    let mut reported = BTreeSet::new();
    let mut faults = Vec::new();
    for circle in graph
        .keys()
        .filter_map(|start| circle_through(&graph, start))
    {
        if reported.insert(BTreeSet::from_iter(circle.clone())) {
            let names: Vec<_> = circle.iter().map(|id| id.as_str()).collect();
            let mut fault = names.join(" -> ");
            for reason in circle.windows(2).flat_map(|pair| &graph[pair[0]][pair[1]]) {
                fault += &format!("\n    {reason}");
            }
            faults.push(fault);
        }
    }
    faults
}

pub fn intrusions(tree: &Tree, namespaces: &[&str]) -> Vec<String> {
    let is_open =
        |id: &str| namespaces.contains(&id) || namespaces.contains(&&*child(parent(id), "*"));
    let mut faults = BTreeSet::new();
    for Reference {
        from,
        file,
        written,
        through,
        ..
    } in tree.references()
    {
        for id in through {
            if !is_within(from, parent(&id)) && !is_open(&id) {
                faults.insert(format!("{file}: {written} reaches into {}", parent(&id)));
            }
        }
    }
    faults.into_iter().collect()
}

/// The types that users can name: for each name, where they are defined and one public path.
type Exports = BTreeMap<String, BTreeMap<Target, String>>;

fn export(tree: &Tree, id: &str, public_path: &str, exports: &mut Exports) {
    let module = &tree.modules[id];
    let items = module.items.iter().filter(|(_, item)| item.public);
    let items = items.map(|(name, _)| {
        (
            name.as_str(),
            Target {
                module: id.to_owned(),
                item: Some(name.clone()),
            },
        )
    });
    let submodules = tree
        .modules
        .iter()
        .filter(|(sub, it)| it.public && parent(sub) == id);
    let submodules = submodules.map(|(sub, _)| {
        let name = sub.rsplit("::").next().unwrap_or_default();
        (
            name,
            Target {
                module: sub.clone(),
                item: None,
            },
        )
    });
    let imports = module.imports.iter().filter(|import| import.public);
    let imports = imports.filter_map(|it| Some((it.name.as_str(), tree.resolve(id, &it.path)?)));
    for (name, target) in items.chain(submodules).chain(imports) {
        let path = child(public_path, name);
        match &target.item {
            None if target.module == "unstable" => {}
            None if name == "*" => export(tree, &target.module, public_path, exports),
            None => export(tree, &target.module, &path, exports),
            Some(item) => {
                // What a macro defined is not among the items, so its spelling has to tell.
                let is_type = match tree.modules[&target.module].items.get(item) {
                    Some(item) => item.is_type,
                    None => item.starts_with(char::is_uppercase),
                };
                if is_type && name != "*" {
                    exports
                        .entry(name.to_owned())
                        .or_default()
                        .insert(target, path);
                }
            }
        }
    }
}

pub fn public_homonyms(tree: &Tree) -> Vec<String> {
    let mut exports = Exports::new();
    export(tree, "", "handover", &mut exports);
    let describe = |(target, path): (&Target, &String)| {
        format!("{path} ({})", tree.modules[&target.module].files.join(", "))
    };
    let shared = exports.values().filter(|types| types.len() > 1);
    shared
        .map(|types| Vec::from_iter(types.iter().map(describe)).join(" and "))
        .collect()
}
