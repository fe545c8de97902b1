"""Reading a tree, and writing trees and samples in the formats of MrBayes."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, some
from warploci.formats.nexus import quoted, read_with_dendropy
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.text import open_text

# The parent of each node, and the length of the branch to it. The last node has three children and no entry;
# the others have two, as polytomies are resolved by branches of length 0.
Branches = tuple[NDArray, NDArray]


def taxon_numbers(names: Iterable[str], taxa: Sequence[str]) -> list[int]:
    """-1 for a stranger. As in Newick, an underscore may stand for a blank."""
    numbers = {name.replace(" ", "_"): n for n, name in enumerate(taxa)}
    numbers |= {name: n for n, name in enumerate(taxa)}
    return [numbers.get(name, numbers.get(name.replace(" ", "_"), -1)) for name in names]


def _tip_numbers(path: StrPath, tree: Any, taxa: Sequence[str]) -> dict[Any, int]:
    labels = {leaf: leaf.taxon.label if leaf.taxon else "" for leaf in tree.leaf_node_iter()}
    tips = dict(zip(labels, taxon_numbers(labels.values(), taxa), strict=True))
    remedy = "The tree and the alignment must have the same names, once each."
    if strangers := [labels[leaf] for leaf, number in tips.items() if number < 0]:
        raise InputError(path, f"has tips that are not in the alignment: {some(strangers)}", remedy)
    if absent := sorted(set(range(len(taxa))) - set(tips.values())):
        raise InputError(path, f"lacks the sequences {some(taxa[number] for number in absent)}", remedy)
    if len(tips) > len(taxa):
        raise InputError(path, "names a sequence twice", remedy)
    return tips


def _read_trees(path: StrPath) -> list[Any]:
    with open_text(path) as file:
        text = file.read()
    data = read_with_dendropy(path, text, "nexus" if text.lstrip()[:6].upper() == "#NEXUS" else "newick")
    return [tree for block in data.tree_lists for tree in block]


def read_tree(path: StrPath, taxa: Sequence[str]) -> Branches:
    """The one tree of a Newick or NEXUS file. Tips are numbered as in `taxa`."""
    if len(trees := _read_trees(path)) != 1:
        raise InputError(path, f"holds {len(trees)} trees", "Give a file with one tree.")
    return _branches(path, trees[0], taxa)


def read_sampled_trees(path: StrPath, taxa: list[str] | None) -> tuple[list[str], list[Branches]]:
    """The taxa, which are the file's own unless given, and all its trees."""
    if not (trees := _read_trees(path)):
        raise InputError(path, "holds no trees", "Give the .t file of a run.")
    taxa = taxa or [taxon.label for taxon in trees[0].taxon_namespace]
    return taxa, [_branches(path, tree, taxa) for tree in trees]


def _branches(path: StrPath, tree: Any, taxa: Sequence[str]) -> Branches:
    numbers = _tip_numbers(path, tree, taxa)
    parents, lengths = np.zeros(2 * len(taxa) - 1, int), np.zeros(2 * len(taxa) - 1)
    joined = len(taxa) - 1
    for node in tree.postorder_node_iter():
        if children := [numbers[child] for child in node.child_nodes()]:
            numbers[node] = children[0]
            for child in children[1:]:
                joined += 1
                parents[[numbers[node], child]] = numbers[node] = joined
        if node is not tree.seed_node:
            if node.edge.length is None or not 0 <= node.edge.length < math.inf:
                place = f"the branch above {next(node.leaf_iter()).taxon.label!r} or a clade of it"
                problem = "has no length" if node.edge.length is None else f"has length {node.edge.length}"
                raise InputError(path, problem, "Every branch needs a length of 0 or more.", place)
            lengths[numbers[node]] += node.edge.length
    # The root's two branches become one, and its child that was joined last takes its place.
    other, last = np.flatnonzero(parents == joined)
    parents[other], lengths[other] = last, lengths[other] + lengths[last]
    return parents[:last], lengths[:last]


def write_trees(path: StrPath, taxa: Sequence[str], trees: Iterable[tuple[str, str]], note: str = "") -> None:
    """Write named, unrooted Newick strings whose tips are numbered from 1."""
    names = list(map(quoted, taxa))
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f"#NEXUS\n[{note}]\n" if note else "#NEXUS\n")
        file.write(f"begin taxa;\n  dimensions ntax={len(names)};\n  taxlabels\n")
        file.writelines(f"    {name}\n" for name in names)
        file.write("  ;\nend;\nbegin trees;\n  translate\n")
        file.write(",\n".join(f"    {number} {name}" for number, name in enumerate(names, 1)) + ";\n")
        file.writelines(f"  tree {name} = [&U] {newick};\n" for name, newick in trees)
        file.write("end;\n")


def read_note(path: StrPath) -> str:
    """The note that `write_trees` was given. MrBayes has its run's ID in that place."""
    with open_text(path) as file:
        found = re.match(r"#NEXUS\n\[(?!ID:)(.*)\]\nbegin taxa;", "".join(islice(file, 3)))
    return found[1] if found else ""


def write_trace(path: StrPath, run_id: int, generations: NDArray, columns: Mapping[str, NDArray]) -> None:
    """Write a `.p` file, which Tracer opens."""
    header = f"[ID: {run_id}]\n" + "\t".join(["Gen", *columns])
    rows, formats = np.column_stack([generations, *columns.values()]), ["%d"] + ["%.9e"] * len(columns)
    with atomic_path(path) as partial:
        np.savetxt(partial, rows, formats, "\t", header=header, comments="")


def read_trace(path: StrPath) -> dict[str, NDArray]:
    """The columns of a `.p` file."""
    with open_text(path) as file:
        header, *rows = [line.split() for line in file if line.strip() and not line.startswith("[")] or [[]]
    try:
        columns = dict(zip(header, np.array(rows, float).T, strict=True))
    except ValueError:
        columns = {}
    if "Gen" not in columns:
        raise InputError(path, "is no table of samples, or is cut short", "Give the whole .p file of a run.")
    return {{"LnL": "lnLike", "LnPr": "lnPrior"}.get(name, name): column for name, column in columns.items()}
