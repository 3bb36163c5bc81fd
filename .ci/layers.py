#!/usr/bin/env python3
"""Checks that crates depend only on lower layers, and that no modules of a crate form a cycle.

The compiler refuses a cycle between crates, but not one between modules, nor a dependency between
two crates of one layer.
"""

import graphlib
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# From the bottom up, as in docs/architecture.md.
LAYERS = [
    {"skein-catalog", "skein-sql"},
    {"skein-base"},
    {"skein-files", "skein-functions", "skein-ingest", "skein-storage"},
    {"skein-planner", "skein-promql", "skein-query"},
    {"skein-engine"},
    {"skein-db"},
]
LAYER_OF = {crate: level for level, crates in enumerate(LAYERS) for crate in crates}


def crate_faults() -> Iterator[str]:
    paths = [ROOT / "Cargo.toml", ROOT / "catalog/Cargo.toml", ROOT / "sql/Cargo.toml"]
    manifests = [tomllib.loads(p.read_text()) for p in [*paths, *ROOT.glob("src/*/Cargo.toml")]]
    unused = set(manifests[0]["workspace"]["dependencies"])
    for manifest in manifests:
        crate = manifest["package"]["name"]
        used = {*manifest.get("dependencies", ()), *manifest.get("dev-dependencies", ())}
        unused -= used
        if crate not in LAYER_OF:
            yield f"{crate} is in no layer"
            continue
        for other in sorted(used & LAYER_OF.keys()):
            if LAYER_OF[other] >= LAYER_OF[crate]:
                yield f"{crate} depends on {other}, which is not in a lower layer"
    for name in sorted(unused):
        yield f"no crate uses the workspace's dependency {name}"


def root_names(file: Path, source: Path) -> Iterator[str]:
    """The names at the crate's root that a file refers to, by `crate::` or by `super::`."""
    depth = len(file.relative_to(source).parts) - (file.name == "mod.rs")
    code = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
    to_root = "crate::|" + "super::" * depth
    for one, several in re.findall(rf"(?<![\w:])(?:{to_root})(?:(\w+)|\{{([^;]*)\}})", code):
        yield from [one] if one else re.findall(r"(?:^|,)\s*(\w+)", several)


def module_faults(source: Path) -> Iterator[str]:
    modules = {path.stem for path in source.iterdir()} - {"lib", "main"}
    root = source / ("lib.rs" if (source / "lib.rs").exists() else "main.rs")
    module_of = {module: module for module in modules}
    for module, names in re.findall(r"use (\w+)::([^;]*);", root.read_text()):
        if module in modules:
            module_of = dict.fromkeys(re.findall(r"\w+", names), module) | module_of
    imports: dict[str, set[str]] = {module: set() for module in modules}
    for file in source.rglob("*.rs"):
        module = Path(file.relative_to(source).parts[0]).stem
        if module in modules:
            used = {module_of[name] for name in root_names(file, source) if name in module_of}
            imports[module] |= used - {module}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"{source.relative_to(ROOT)} has a cycle: {' -> '.join(reversed(error.args[1]))}"


def main() -> int:
    faults = list(crate_faults())
    for source in sorted(ROOT.glob("src/*/src")):
        faults += module_faults(source)
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
