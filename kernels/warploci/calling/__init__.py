"""From reads to a jointly genotyped cohort."""
