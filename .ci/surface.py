"""Turns rustdoc's JSON into statements about a crate's public API that its users can rely on.

Items go by their public paths, so a move between private modules changes no statement. A statement
is worded so that a compatible change keeps it: an open enum has one for each variant, for example,
and a closed one has another that lists them all.
"""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any

Json = Any

FORMAT_VERSION = 57
STANDARD_CRATES = {"std", "core", "alloc"}
# Stable Rust cannot name these in a bound.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq"}


@dataclass(frozen=True, order=True)
class Fact:
    """`text` is true of the item at `path`. `trait` is set if it is about an implementation."""

    path: str
    text: str
    trait: str = ""


def variant(value: Json) -> tuple[str, Json]:
    """The name and content of one of rustdoc's enum values."""
    if isinstance(value, str):
        return value, None
    ((name, content),) = value.items()
    return name, content


def listed(parts: Iterable[str], before: str, after: str = "", between: str = ", ") -> str:
    text = between.join(parts)
    return f"{before}{text}{after}" if text else ""


class Surface:
    def __init__(self, crate: Json, known: Set[str] = frozenset()) -> None:
        """An item with several public paths is referred to by one in `known`, if it has one."""
        if crate["format_version"] != FORMAT_VERSION:
            print(f"note: written for rustdoc format {FORMAT_VERSION}, not {crate['format_version']}")
        self._crate = crate
        self._path = ""
        self._self_type = "Self"
        self.facts: set[Fact] = set()
        # Other crates' items, each with the public items that expose it.
        self.foreign: dict[str, set[str]] = {}

        exports = list(self._exports(crate["root"], ""))
        exports.sort(key=lambda export: (export[0] not in known, len(export[0]), export[0]))
        self.names: dict[int, str] = {}
        for path, item_id in exports:
            if str(item_id) in crate["index"]:
                self.names.setdefault(item_id, path)
        for path, item_id in exports:
            self._path = path
            if item_id in self.names:
                self._describe(path, self._item(item_id))
            else:
                self._add(path, f"use {self._name(item_id)}")

    def _item(self, item_id: int) -> Json:
        return self._crate["index"][str(item_id)]

    def _exports(self, parent: int, prefix: str) -> Iterator[tuple[str, int]]:
        kind, inner = variant(self._item(parent)["inner"])
        for item_id in inner["variants" if kind == "enum" else "items"]:
            item = self._item(item_id)
            name, use = item["name"], item["inner"].get("use")
            if use:
                name, item_id = use["name"], use["id"]
            local = self._crate["index"].get(str(item_id))
            if use and use["is_glob"] and local:
                yield from self._exports(item_id, prefix)
                continue
            yield prefix + name, item_id
            if local and "module" in local["inner"]:
                yield from self._exports(item_id, f"{prefix}{name}::")

    def _add(self, path: str, text: str, trait: str = "") -> None:
        self.facts.add(Fact(path, text, trait))

    def _describe(self, path: str, item: Json, context: str = "") -> None:
        self._path = path
        kind, inner = variant(item["inner"])
        closed = "non_exhaustive" not in item["attrs"]
        text: str
        match kind:
            case "module" | "macro":
                text = kind
            case "struct":
                text = "struct" + self._generics(inner["generics"])
                self._fields(path, inner["kind"], closed)
                self._impls(path, inner["impls"])
            case "enum":
                text = "enum" + self._generics(inner["generics"])
                self._variants(path, inner, closed)
                self._impls(path, inner["impls"])
            case "variant":
                text = "variant"
                self._fields(path, inner["kind"], closed)
            case "trait":
                text = "unsafe " * inner["is_unsafe"] + "trait" + self._generics(inner["generics"])
                text += listed(self._bounds(inner["bounds"]), ": ", between=" + ")
                self._trait(path, inner)
            case "function":
                text = self._function(inner, self._generics(inner["generics"]))
                if inner["header"]["is_const"]:
                    self._add(path, "is const")
            case "struct_field":
                text = f"field: {self._type(inner)}"
            case "constant" | "assoc_const":
                text = f"const: {self._type(inner['type'])}"
            case "static":
                text = f"static: {self._type(inner['type'])}"
            case "type_alias":
                text = f"type{self._generics(inner['generics'])} = {self._type(inner['type'])}"
            case "assoc_type":
                text = "type" + self._generics(inner["generics"])
                text += listed(self._bounds(inner["bounds"]), ": ", between=" + ")
            case _:
                raise NotImplementedError(f"{path} is a {kind}")
        self._add(path, text + context)

    def _fields(self, path: str, shape: Json, closed: bool) -> None:
        kind, inner = variant(shape)
        if isinstance(inner, dict):
            ids, hidden = inner["fields"], inner["has_stripped_fields"]
        else:
            ids, hidden = inner or [], None in (inner or [])
        fields = [self._item(field) for field in ids if field is not None]
        for field in fields:
            self._describe(f"{path}::{field['name']}", field)
        if closed and not hidden:
            names = sorted(field["name"] for field in fields)
            self._add(path, f"can be built and matched in full: {kind} {names}")

    def _variants(self, path: str, enum: Json, closed: bool) -> None:
        variants = [self._item(item_id) for item_id in enum["variants"]]
        if closed and not enum["has_stripped_variants"]:
            self._add(path, f"has only the variants {sorted(v['name'] for v in variants)}")
        castable = all(v["inner"]["variant"]["kind"] == "plain" for v in variants)
        number = -1
        for item in variants:
            self._describe(f"{path}::{item['name']}", item)
            explicit = item["inner"]["variant"]["discriminant"]
            number = int(explicit["value"]) if explicit else number + 1
            if castable and (closed or explicit):
                self._add(f"{path}::{item['name']}", f"casts to {number}")

    def _trait(self, path: str, trait: Json) -> None:
        required = []
        for item in map(self._item, trait["items"]):
            self._describe(f"{path}::{item['name']}", item)
            kind, inner = variant(item["inner"])
            default = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]
            if not inner[default]:
                required.append(item["name"])
        self._add(path, f"requires only {sorted(required)}")
        if trait["is_dyn_compatible"]:
            self._add(path, "is dyn compatible")
        for item in map(self._item, trait["implementations"]):
            target = item["inner"]["impl"]["for"].get("resolved_path")
            # The crate's own types answer for their implementations.
            if not target or target["id"] not in self.names:
                self._impls(path, [item["id"]])

    def _impls(self, path: str, ids: list[int]) -> None:
        for impl in (self._item(item_id)["inner"]["impl"] for item_id in ids):
            # A blanket implementation follows from the others.
            if impl["blanket_impl"] or impl["is_negative"]:
                continue
            self._path = path
            target, generics = self._type(impl["for"]), self._generics(impl["generics"])
            items = [self._item(item_id) for item_id in impl["items"]]
            self._self_type = target
            if impl["trait"]:
                self._trait_impl(path, impl["trait"], f"impl{generics}", items)
            else:
                context = f" in impl{generics} {target}" if target != path else ""
                for item in items:
                    self._describe(f"{path}::{item['name']}", item, context)
            self._self_type = "Self"

    def _trait_impl(self, path: str, trait: Json, head: str, items: list[Json]) -> None:
        name = self._name(trait["id"]).rpartition("::")[2]
        # Nobody can call `drop`, so losing it breaks nothing.
        if name in UNSTABLE_TRAITS or name == "Drop":
            return
        types = sorted(
            f"{item['name']} = {self._type(item['inner']['assoc_type']['type'])}"
            for item in items
            if "assoc_type" in item["inner"]
        )
        text = f"{head} {self._reference(trait)} for {self._self_type}"
        self._add(path, text + listed(types, " { ", " }"), name)

    def _name(self, item_id: int) -> str:
        if item_id in self.names:
            return self.names[item_id]
        summary = self._crate["paths"][str(item_id)]
        parts: list[str] = summary["path"]
        if summary["crate_id"] == 0:
            return parts[-1]
        if parts[0] in STANDARD_CRATES:
            return "::".join(parts)
        # What lies between is where that crate defines it, which any of its releases may change.
        name = f"{parts[0]}::{parts[-1]}"
        self.foreign.setdefault(name, set()).add(self._path)
        return name

    def _reference(self, path: Json) -> str:
        return self._name(path["id"]) + self._arguments(path["args"])

    def _arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        kind, inner = variant(arguments)
        if kind == "parenthesized":
            return self._call(inner["inputs"], inner["output"])
        parts = [self._term(argument) for argument in inner["args"]]
        for constraint in inner["constraints"]:
            kind, binding = variant(constraint["binding"])
            if kind == "equality":
                parts.append(f"{constraint['name']} = {self._term(binding)}")
            else:
                parts.append(f"{constraint['name']}: {' + '.join(self._bounds(binding))}")
        return listed(parts, "<", ">")

    def _term(self, term: Json) -> str:
        kind, inner = variant(term)
        if kind == "type":
            return self._type(inner)
        return str(inner if kind == "lifetime" else inner["expr"])

    def _call(self, inputs: list[Json], output: Json) -> str:
        result = f" -> {self._type(output)}" if output else ""
        return f"({', '.join(map(self._type, inputs))}){result}"

    def _function(self, function: Json, generics: str) -> str:
        header, signature = function["header"], function["sig"]
        words = "async " * header["is_async"] + "unsafe " * header["is_unsafe"]
        is_method = any(name == "self" for name, _ in signature["inputs"])
        call = self._call([type_ for _, type_ in signature["inputs"]], signature["output"])
        return f"{words}{'method' if is_method else 'fn'}{generics}{call}"

    def _bounds(self, bounds: list[Json]) -> list[str]:
        parts = []
        for kind, inner in map(variant, bounds):
            if kind == "trait_bound":
                parts.append("?" * (inner["modifier"] == "maybe") + self._reference(inner["trait"]))
            elif kind == "use":
                parts.append(f"use<{', '.join(variant(argument)[1] for argument in inner)}>")
            else:
                parts.append(inner)
        return sorted(parts)

    def _generics(self, generics: Json) -> str:
        """Bounds read the same whether they are written in place or in a `where` clause."""
        names: list[str] = []
        bounds: set[str] = set()
        for parameter in generics["params"]:
            name, (kind, inner) = parameter["name"], variant(parameter["kind"])
            if kind == "lifetime":
                names.append(name)
                bounds.update(f"{name}: {other}" for other in inner["outlives"])
            elif kind == "const":
                names.append(f"const {name}: {self._type(inner['type'])}")
            elif not inner["is_synthetic"]:
                names.append(f"{name} = {self._type(inner['default'])}" if inner["default"] else name)
                bounds.update(f"{name}: {bound}" for bound in self._bounds(inner["bounds"]))
        for kind, inner in map(variant, generics["where_predicates"]):
            if kind == "lifetime_predicate":
                bounds.update(f"{inner['lifetime']}: {other}" for other in inner["outlives"])
            else:
                subject = self._type(inner["type"])
                bounds.update(f"{subject}: {bound}" for bound in self._bounds(inner["bounds"]))
        return listed(names, "<", ">") + listed(sorted(bounds), "[", "]")

    def _type(self, type_: Json) -> str:
        kind, inner = variant(type_)
        match kind:
            case "resolved_path":
                return self._reference(inner)
            case "generic" | "primitive":
                return self._self_type if inner == "Self" else str(inner)
            case "tuple":
                return f"({', '.join(map(self._type, inner))}{',' * (len(inner) == 1)})"
            case "slice":
                return f"[{self._type(inner)}]"
            case "array":
                return f"[{self._type(inner['type'])}; {inner['len']}]"
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self._type(inner['type'])}"
            case "raw_pointer":
                return f"*{'mut' if inner['is_mutable'] else 'const'} {self._type(inner['type'])}"
            case "impl_trait":
                return "impl " + " + ".join(self._bounds(inner))
            case "dyn_trait":
                traits = sorted(self._reference(bound["trait"]) for bound in inner["traits"])
                return "dyn " + " + ".join(filter(None, [*traits, inner["lifetime"]]))
            case "function_pointer":
                return self._function(inner, "")
            case "qualified_path":
                trait = f" as {self._reference(inner['trait'])}" if inner["trait"] else ""
                owner = f"<{self._type(inner['self_type'])}{trait}>"
                return f"{owner}::{inner['name']}{self._arguments(inner['args'])}"
        raise NotImplementedError(f"{self._path} uses a type of the kind {kind}")
