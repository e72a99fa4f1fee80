"""Fails if the public API breaks the release's in a way that CHANGELOG.md does not name, or if it
exposes another crate's type that is not allowed below."""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from surface import Fact, Json, Surface

RELEASE = "4543d22"
# With the release series of each, since moving to another breaks users. src/lib.rs promises this list.
ALLOWED = {
    "bytes::Bytes": "1",
    "futures_core::Stream": "0.3",
    "prost::Message": "0.14",
    "rustls::ClientConfig": "0.23",
    "serde_core::DeserializeOwned": "1",
    "serde_core::Serialize": "1",
    "serde_json::Value": "1",
}

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
# Only rustdoc gets RUSTC_BOOTSTRAP, which would make cargo check every dependency again.
RUSTDOC = ROOT / ".ci" / "rustdoc-json"


def manifest(tree: Path) -> Json:
    return tomllib.loads((tree / "Cargo.toml").read_text())


def document(tree: Path) -> Json:
    """The crate with the features that its published documentation has."""
    features = manifest(tree)["package"]["metadata"]["docs"]["rs"]["features"]
    output = TARGET / "doc" / "handover.json"
    # Cargo takes both trees for one package, and could pass one's output off as the other's.
    output.unlink(missing_ok=True)
    (TARGET / "doc" / "handover" / "index.html").unlink(missing_ok=True)
    command = ["cargo", "rustdoc", "--quiet", "--locked", "--lib", "--features", ",".join(features)]
    command += ["--target-dir", str(TARGET)]
    if subprocess.run(command, cwd=tree, env=os.environ | {"RUSTDOC": str(RUSTDOC)}).returncode:
        sys.exit(f"The crate in {tree} could not be documented.")
    return json.loads(output.read_text())


def feature_facts(tree: Path) -> set[Fact]:
    features = manifest(tree)["features"]
    facts = {Fact(name, "Cargo feature") for name in features if name != "unstable"}
    return facts | {Fact(name, "is on by default") for name in features["default"]}


def released() -> Surface:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"This clone lacks the release, {RELEASE}. Fetch its history: git fetch --unshallow")
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
        surface = Surface(document(Path(tree)))
        surface.facts |= feature_facts(Path(tree))
    return surface


def named_breaks(changelog: str) -> list[set[str]]:
    """What is in backticks in each paragraph or list item under a heading that starts with "Breaking"."""
    entries = []
    for section in re.split(r"^#+ ", changelog, flags=re.MULTILINE):
        if section.startswith("Breaking"):
            for entry in re.split(r"\n\s*\n|\n[-*] ", section):
                entries.append(set(re.findall(r"`(?:handover::)?([^`]+?)(?:\(\))?`", entry)))
    return entries


def breaks(old: set[Fact], new: set[Fact]) -> list[Fact]:
    """An item that is gone is one break, whatever it contained."""
    gone = {fact.path for fact in old} - {fact.path for fact in new}

    def parent_is_gone(path: str) -> bool:
        return path.rpartition("::")[0] in gone

    def is_only_freed(fact: Fact) -> bool:
        """An implementation that has lost all its bounds still serves every user."""
        return Fact(fact.path, re.sub(r"(impl<[\w, ]+>)\[[^\[\]]*\]", r"\1", fact.text), fact.trait) in new

    changed = [fact for fact in old - new if fact.path not in gone and not is_only_freed(fact)]
    return sorted(changed + [Fact(path, "existed") for path in gone if not parent_is_gone(path)])


def unnamed_breaks(old: set[Fact], new: set[Fact], changelog: str) -> list[str]:
    entries, problems, added = named_breaks(changelog), [], sorted(new - old)
    for fact in breaks(old, new):
        names = [fact.path, fact.trait] if fact.trait else [fact.path]
        if any(entry.issuperset(names) for entry in entries):
            continue
        lines = [f"CHANGELOG.md must name `{'` and `'.join(names)}` under a \"Breaking\" heading"]
        lines.append(f"    before: {fact.text}")
        lines += [f"    now:    {f.text}" for f in added if (f.path, f.trait) == (fact.path, fact.trait)]
        problems.append("\n".join(lines))
    return problems


def leaks(surface: Surface) -> list[str]:
    problems = []
    for name, users in sorted(surface.foreign.items()):
        if name not in ALLOWED:
            problems.append(f"`{name}` is another crate's, and is exposed by {', '.join(sorted(users))}")
    dependencies = {k.replace("-", "_"): v for k, v in manifest(ROOT)["dependencies"].items()}
    for name, series in ALLOWED.items():
        # serde's traits are defined in serde_core, which has the same versions.
        dependency = dependencies[name.partition("::")[0].replace("serde_core", "serde")]
        version = dependency if isinstance(dependency, str) else dependency["version"]
        if not f"{version}.".startswith(f"{series}."):
            problems.append(f"`{name}` is promised from release {series}, and Cargo.toml has {version}")
    return problems


def main() -> int:
    old = released()
    new = Surface(document(ROOT), known=set(old.names.values()))
    new.facts |= feature_facts(ROOT)
    problems = unnamed_breaks(old.facts, new.facts, (ROOT / "CHANGELOG.md").read_text()) + leaks(new)
    for problem in problems:
        print(problem)
    print(f"{len(old.facts)} facts about {RELEASE}'s API, {len(breaks(old.facts, new.facts))} broken.")
    print(f"Other crates' types: {', '.join(sorted(new.foreign))}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
