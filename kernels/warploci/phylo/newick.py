"""Sampled and summary trees as Newick, with tips numbered from 1."""

from collections.abc import Iterable

from numpy.typing import NDArray

from warploci.phylo.splits import Branch


def sampled_tree(nodes: NDArray, lengths: NDArray | None = None) -> str:
    """From branches in preorder."""
    taxa, stack = (len(nodes) + 3) // 2, []  # type: ignore[var-annotated]
    suffixes = [""] * len(nodes) if lengths is None else [f":{length:.6e}" for length in lengths.tolist()]
    for node, suffix in zip(nodes[:0:-1].tolist(), suffixes[:0:-1], strict=True):
        stack.append(f"{node + 1}{suffix}" if node < taxa else f"({stack.pop()},{stack.pop()}){suffix}")
    return f"(1{suffixes[0]},{stack[1]},{stack[0]})"


def summary_tree(branches: Iterable[Branch]) -> str:
    """From branches that fit together, with comments that FigTree shows."""

    def annotated(subtree: str, branch: Branch) -> str:
        _, probability, deviation, mean, median, lower, upper = branch
        return (
            f"{subtree}[&prob={probability:.4f},prob_stddev={deviation:.4f}]:{median:.6e}"
            f"[&length_mean={mean:.6e},length_median={median:.6e},length_95%HPD={{{lower:.6e},{upper:.6e}}}]"
        )

    *inner, of_first_taxon = sorted(branches, key=lambda branch: len(branch.members))
    subtrees = {0: annotated("1", of_first_taxon)}  # the largest so far, by their first taxon
    for branch in inner:
        parts = [subtrees.pop(taxon) for taxon in branch.members if taxon in subtrees]
        subtrees[branch.members[0]] = annotated(
            f"({','.join(parts)})" if parts else str(branch.members[0] + 1), branch
        )
    return f"({','.join(subtrees[taxon] for taxon in sorted(subtrees))})"
