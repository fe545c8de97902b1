"""Tree likelihoods and Bayesian phylogenetics."""
