"""Prints the reply guard's table, made from the message definitions in Kafka's client jar.

Usage: layouts.py KAFKA_CLIENTS_JAR VERSIONS_RS
"""

import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

NEVER = 32767
HEADER = """\
//! The layout of every reply that the client reads, at the versions that it speaks.
//!
//! `protocol-tests/python/layouts.py` makes this file from Apache Kafka's message definitions.

use kafka_protocol::messages::ApiKey;

use super::{Field, Kind, Layout};

layouts! {
    REPLIES:"""


def span(text: str) -> range:
    if text == "none":
        return range(NEVER, NEVER)
    first, _, last = text.rstrip("+").partition("-")
    return range(int(first), NEVER if text.endswith("+") else int(last or first) + 1)


def structure(fields: list[Any], shared: dict[str, Any], spoken: range, indent: str) -> str:
    lines = []
    for field in fields:
        versions = span(field["versions"])
        first, stop = max(versions.start, spoken.start), min(versions.stop, spoken.stop)
        if first >= stop:
            continue
        if "flexibleVersions" in field:
            sys.exit(f"the guard cannot describe {field['name']}, which has its own encoding")
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", field["name"]).lower()
        if stop < spoken.stop:
            name += f"({first}..={stop - 1})"
        elif first > spoken.start:
            name += f"({first}..)"
        if "tag" in field:
            name += f" @{field['tag']}"
        is_array, kind = field["type"].startswith("[]"), field["type"].removeprefix("[]")
        if inner := field.get("fields") or shared.get(kind):
            kind = structure(inner, shared, spoken, indent + "    ")
            if not is_array and "nullableVersions" in field:
                kind = f"({kind})"
        else:
            kind = {"records": "Bytes"}.get(kind, kind.capitalize())
        lines.append(f"{indent}    {name}: {f'[{kind}]' if is_array else kind},\n")
    return "{\n" + "".join(lines) + indent + "}"


def main() -> None:
    jar = zipfile.ZipFile(sys.argv[1])
    apis = re.findall(r"^    \w+Request \w+Response (\w+) (\d+)\.\.=(\d+)", Path(sys.argv[2]).read_text(), re.M)
    print(HEADER)
    for api, first, last in apis:
        text = jar.read(f"common/message/{api}Response.json").decode()
        message = json.loads(re.sub(r"^\s*//.*$", "", text, flags=re.M))
        shared = {it["name"]: it["fields"] for it in message.get("commonStructs", [])}
        body = structure(message["fields"], shared, range(int(first), int(last) + 1), "    ")
        flexible = span(message["flexibleVersions"]).start
        print(f"    {api}({first}..={last}, flexible {flexible}) {body}")
    print("}")


main()
