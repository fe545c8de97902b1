# What the rules for folds work out from the config.

FOLDS = settings.get("folds", {})


for fold in FOLDS.values():
    from warploci.formats.energy_parameters import read_parameters

    with plain_errors():
        read_parameters(fold["parameters"])
