//! Reads source files into a [`Tree`], following `mod` as the compiler does.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Lit, Meta, Token, UseTree, Visibility};

use crate::tree::{Import, Item, Module, Tree, child};

/// Gives the text of a file, by its path under `src`.
pub type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn crates(roots: &[&str], read: Read) -> Tree {
    let mut tree = Tree::default();
    for root in roots {
        let id = if root.starts_with("bin/") { "bin" } else { "" };
        load(&mut tree, read, id, root, folder_of(root));
    }
    tree
}

/// `folder` is where the file's submodules are.
fn load(tree: &mut Tree, read: Read, id: &str, file: &str, folder: &str) {
    let text = read(file).unwrap_or_else(|| panic!("cannot read {file}"));
    let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
    let mut scan = Scan {
        tree,
        read,
        id,
        file,
        folder,
    };
    scan.module().files.push(file.to_owned());
    scan.visit_file(&syntax);
}

/// With its last slash.
fn folder_of(file: &str) -> &str {
    file.rfind('/').map_or("", |slash| &file[..=slash])
}

fn arguments(meta: &Meta) -> Vec<Meta> {
    let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
    let list = meta
        .require_list()
        .and_then(|list| list.parse_args_with(parser));
    list.into_iter().flatten().collect()
}

fn is_test_only(attrs: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        let is = |name| condition.path().is_ident(name);
        is("test") || is("doctest") || is("all") && arguments(condition).iter().any(needs_test)
    }
    let mut conditions = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    conditions.any(|attr| arguments(&attr.meta).iter().any(needs_test))
}

/// The file that a `path` attribute names, also inside `cfg_attr`.
fn path_attribute(meta: &Meta) -> Option<String> {
    if let Meta::NameValue(pair) = meta
        && pair.path.is_ident("path")
        && let Expr::Lit(literal) = &pair.value
        && let Lit::Str(path) = &literal.lit
    {
        return Some(path.value());
    }
    arguments(meta).iter().find_map(path_attribute)
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

struct Scan<'a> {
    tree: &'a mut Tree,
    read: Read<'a>,
    id: &'a str,
    file: &'a str,
    folder: &'a str,
}

impl Scan<'_> {
    fn module(&mut self) -> &mut Module {
        self.tree.modules.entry(self.id.to_owned()).or_default()
    }

    fn define(&mut self, name: &syn::Ident, public: bool, is_type: bool) {
        self.module()
            .items
            .insert(name.to_string(), Item { public, is_type });
    }

    fn mention(&mut self, path: Vec<String>) {
        let file = self.file.to_owned();
        self.module().paths.push((file, path));
    }

    fn submodule(&mut self, item: &syn::ItemMod) {
        let (id, read) = (&child(self.id, &item.ident.to_string()), self.read);
        let stem = format!("{}{}", self.folder, item.ident);
        let folder = &format!("{stem}/");
        self.tree.modules.entry(id.clone()).or_default().public = is_public(&item.vis);
        if let Some((_, items)) = &item.content {
            let mut scan = Scan {
                tree: self.tree,
                read,
                id,
                file: self.file,
                folder,
            };
            items.iter().for_each(|item| scan.visit_item(item));
            return;
        }
        let chosen = item
            .attrs
            .iter()
            .filter_map(|attr| path_attribute(&attr.meta));
        let chosen: Vec<_> = chosen
            .map(|path| format!("{}{path}", folder_of(self.file)))
            .collect();
        for file in &chosen {
            load(self.tree, read, id, file, folder_of(file));
        }
        let usual = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
        match usual.iter().find(|file| read(file).is_some()) {
            Some(file) if !chosen.contains(file) => load(self.tree, read, id, file, folder),
            _ => assert!(!chosen.is_empty(), "no file for {id}"),
        }
    }

    fn import(&mut self, mut path: Vec<String>, tree: &UseTree, public: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, public);
            }
            UseTree::Group(group) => {
                let branches = group.items.iter();
                return branches.for_each(|tree| self.import(path.clone(), tree, public));
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), None),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => ("*".to_owned(), None),
        };
        let name = alias.unwrap_or_else(|| match path.last() {
            Some(module) if last == "self" => module.clone(),
            _ => last.clone(),
        });
        path.push(last);
        self.mention(path.clone());
        self.module().imports.push(Import { name, path, public });
    }

    /// A macro's tokens have no grammar, so this takes whatever looks like a path or a type's
    /// definition. `prefix` is what stands before the braces of a `use` tree.
    fn tokens(&mut self, prefix: &[String], stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut path = prefix.to_vec();
        for (index, token) in tokens.iter().enumerate() {
            let text = |at: usize| match tokens.get(at) {
                Some(TokenTree::Group(_)) | None => String::new(),
                Some(token) => token.to_string(),
            };
            let before = |steps| text(index.wrapping_sub(steps));
            let continues = before(1) == ":" && before(2) == ":";
            match token {
                TokenTree::Ident(name) => {
                    if ["struct", "enum", "trait"].contains(&&*before(1)) {
                        self.define(name, before(2) == "pub", true);
                    }
                    if !continues {
                        path = prefix.to_vec();
                    }
                    path.push(name.to_string());
                    let goes_on = text(index + 1) == ":" && text(index + 2) == ":";
                    if path.len() > 1 && (!goes_on || ["<", "*", "$"].contains(&&*text(index + 3)))
                    {
                        self.mention(path.clone());
                    }
                }
                TokenTree::Group(group) if continues && group.delimiter() == Delimiter::Brace => {
                    self.tokens(&path, group.stream());
                }
                TokenTree::Group(group) => self.tokens(&[], group.stream()),
                _ => {}
            }
        }
    }
}

/// Visits a kind of node, unless only tests compile it.
macro_rules! outside_tests {
    ($($visit:ident: $node:ident),* $(,)?) => {$(
        fn $visit(&mut self, node: &syn::$node) {
            if !is_test_only(&node.attrs) {
                visit::$visit(self, node);
            }
        }
    )*};
}

impl Visit<'_> for Scan<'_> {
    fn visit_item(&mut self, item: &syn::Item) {
        use syn::Item::*;
        let (attrs, defined) = match item {
            Struct(it) => (&it.attrs, Some((&it.ident, &it.vis, true))),
            Enum(it) => (&it.attrs, Some((&it.ident, &it.vis, true))),
            Union(it) => (&it.attrs, Some((&it.ident, &it.vis, true))),
            Trait(it) => (&it.attrs, Some((&it.ident, &it.vis, true))),
            Type(it) => (&it.attrs, Some((&it.ident, &it.vis, true))),
            Fn(it) => (&it.attrs, Some((&it.sig.ident, &it.vis, false))),
            Const(it) => (&it.attrs, Some((&it.ident, &it.vis, false))),
            Static(it) => (&it.attrs, Some((&it.ident, &it.vis, false))),
            Macro(it) => (
                &it.attrs,
                it.ident
                    .as_ref()
                    .map(|name| (name, &Visibility::Inherited, false)),
            ),
            Impl(it) => (&it.attrs, None),
            Mod(it) => (&it.attrs, None),
            Use(it) => (&it.attrs, None),
            _ => return,
        };
        if is_test_only(attrs) {
            return;
        }
        if let Some((name, visibility, is_type)) = defined {
            self.define(name, is_public(visibility), is_type);
        }
        match item {
            Mod(it) => self.submodule(it),
            Use(it) => self.import(Vec::new(), &it.tree, is_public(&it.vis)),
            _ => visit::visit_item(self, item),
        }
    }

    outside_tests! {
        visit_impl_item_fn: ImplItemFn,
        visit_impl_item_const: ImplItemConst,
        visit_field: Field,
        visit_field_value: FieldValue,
        visit_variant: Variant,
        visit_arm: Arm,
        visit_local: Local,
        visit_stmt_macro: StmtMacro,
        visit_expr_block: ExprBlock,
        visit_expr_call: ExprCall,
        visit_expr_method_call: ExprMethodCall,
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names: Vec<_> = path.segments.iter().map(|s| s.ident.to_string()).collect();
        // A lone name in lower case is most often a variable. A lone type may come from a glob.
        if names.len() > 1 || names[0].starts_with(char::is_uppercase) {
            self.mention(names);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.tokens(&[], call.tokens.clone());
    }

    // `pub(in crate::x)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
