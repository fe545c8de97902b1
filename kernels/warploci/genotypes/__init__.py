"""Packed genotypes: quality control, kinship, relationship matrices and principal components."""
