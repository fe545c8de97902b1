"""From reads to variants, variance components, loci, interactions and trees, on SIMD and GPUs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that a job imports only the stage that it runs.
_EXPORTS = {
    "align.api": ["search_database"],
    "align.families": ["align_files"],
    "align.multiple": ["align_sequences"],
    "align.scores": ["local_scores"],
    "calling.api": ["call_variants"],
    "calling.likelihoods": ["read_likelihoods", "packed_read_likelihoods"],
    "calling.mapping": ["build_index", "map_reads"],
    "calling.packed": ["PackedGroups", "pack_groups"],
    "errors": ["WarplociError", "InputError", "DeviceError"],
    "formats.fasta": ["prepare_database"],
    "formats.genotype_files": ["read_genotypes"],
    "formats.genotypes": ["Genotypes"],
    "formats.reference": ["copy_reference"],
    "genotypes.hardy_weinberg": ["hardy_weinberg"],
    "genotypes.kinship": ["related_pairs"],
    "genotypes.pca": ["principal_components"],
    "genotypes.pruning": ["prune_by_ld"],
    "genotypes.qc": ["quality_control"],
    "genotypes.relationship": ["relationship_matrix"],
    "mixed.api": ["variance_components"],
    "phylo.analysis": ["infer_tree"],
    "phylo.likelihood": ["tree_log_likelihood"],
    "phylo.outputs": ["read_posterior", "write_posterior"],
    "project": ["snakefile"],
    "report.p_values": ["plot_manhattan", "plot_qq"],
    "report.scan_plots": ["plot_scan"],
    "rna.api": ["fold_rna"],
    "rna.files": ["fold_files"],
    "scan.findings.api": ["scan_findings"],
    "scan.cis": ["label_cis_trans"],
    "scan.api": ["scan_markers"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'warploci' has no attribute {name!r}")
    return getattr(import_module(f"warploci.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
