# What the rules for folds work out from the config.

FOLDS = settings.get("folds", {})


def fold_memory(fold):
    """For the results, and the two matrices of the longest sequence."""

    def request(wildcards, input, attempt):
        from warploci.formats.rna_records import longest_record

        with plain_errors():
            length = longest_record(fold["sequences"])
        span = min(fold.get("max_span", length), length)
        return growing(2000 + (8 * span * (length - span / 2) + 500 * length) / 0.75e6, 12)(
            wildcards, input, attempt
        )

    return request


for fold in FOLDS.values():
    from warploci.formats.energy_parameters import read_parameters

    with plain_errors():
        read_parameters(fold["parameters"])
