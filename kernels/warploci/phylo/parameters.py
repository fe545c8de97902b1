"""A partition's parameters as one vector: where each lies, how it starts, its prior and its name."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.phylo.models import Model
from warploci.phylo.priors import Density, Law, scalar_density, share_density
from warploci.phylo.problem import Problem

# INVARIANT and VARIABLE sum to 1, as do the rates, the frequencies, and the partitions' shares of change.
ALPHA, INVARIANT, VARIABLE, MATRIX, SHARE, RATES = range(6)
FREQUENCIES = RATES + 6
# The groups of parameters that change together, by where each begins.
GROUPS = (ALPHA, INVARIANT, SHARE, RATES, FREQUENCIES, MATRIX)
POWER, RATE, LOWER, UPPER = range(4)


class Parameters(NamedTuple):
    """By partition."""

    start: NDArray  # [partition, parameter]
    sizes: NDArray  # [partition, group]: how many of its parameters are sampled, or matrices are chosen from
    densities: NDArray  # [partition, POWER to UPPER, parameter], as in `Density`
    log_constant: float


def site_shares(problem: Problem) -> NDArray:
    sites = np.array([part.sites for part in problem.partitions], float)
    return sites / sites.sum()


def _weights(priors: Mapping[str, Law], key: str, count: int) -> NDArray:
    if len(priors[key].numbers) not in (1, count):
        raise InputError(f"priors.{key}", f"has {len(priors[key].numbers)} numbers", f"Give 1 or {count}.")
    return np.broadcast_to(priors[key].numbers, count)


def _densities(model: Model, priors: Mapping[str, Law]) -> dict[int, Density]:
    """Of the groups that are sampled, other than SHARE and MATRIX."""
    found = {}
    if model.alpha is None:
        found[ALPHA] = scalar_density(priors["alpha"])
    if model.invariant is None:
        name, numbers = priors["pinvar"]
        found[INVARIANT] = share_density(np.array(numbers if name == "beta" else [1.0, 1.0]))
        if name == "uniform":
            found[INVARIANT] = found[INVARIANT]._replace(log_constant=-math.log(numbers[1] - numbers[0]))
    if model.rates is None:
        classes = model.rate_classes[np.triu_indices(model.states, 1)]
        weights = np.bincount(classes, _weights(priors, "rates", len(classes))) / np.bincount(classes)
        found[RATES] = share_density(
            np.array(priors["kappa"].numbers[::-1]) if len(weights) == 2 else weights
        )
    if model.frequencies is None and not model.follows_matrix:
        found[FREQUENCIES] = share_density(_weights(priors, "frequencies", model.states))
    return found


def _start(model: Model, share: float) -> NDArray:
    """The given values, and a neutral start for the others."""
    values = np.zeros(FREQUENCIES + model.states)
    rates = np.ones(model.rate_classes.max() + 1) if model.rates is None else model.rates
    invariant = 0.1 if model.invariant is None else model.invariant
    values[:RATES] = model.alpha or 1.0, invariant, 1 - invariant, 0, share
    values[RATES : RATES + len(rates)] = rates / rates.sum()
    values[FREQUENCIES:] = 1 / model.states if model.frequencies is None else model.frequencies
    if model.follows_matrix:
        values[FREQUENCIES:] = model.matrices[0].frequencies
    return values


def set_up_parameters(problem: Problem, priors: Mapping[str, Law]) -> Parameters:
    models = [part.model for part in problem.partitions]
    start = np.array(list(map(_start, models, site_shares(problem))))
    sizes, constant = np.zeros((len(models), len(GROUPS)), np.int64), 0.0
    densities = np.zeros((len(models), 4, start.shape[1]))
    densities[:, UPPER] = np.inf
    for number, model in enumerate(models):
        sizes[number, GROUPS.index(MATRIX)] = len(model.matrices) * (len(model.matrices) > 1)
        constant -= math.log(len(model.matrices))
        for first, (powers, *rest, log_constant) in _densities(model, priors).items():
            sizes[number, GROUPS.index(first)], constant = len(powers), constant + log_constant
            densities[number, :, first : first + len(powers)] = np.broadcast_arrays(powers, *rest)
        if model.invariant is None and priors["pinvar"].name == "uniform":
            densities[number, LOWER:, INVARIANT] = priors["pinvar"].numbers
    if len(models) > 1 and priors["partition_rates"].name != "fixed":
        powers, *rest, log_constant = share_density(_weights(priors, "partition_rates", len(models)))
        densities[:, :, SHARE], constant = (
            np.stack(np.broadcast_arrays(powers, *rest), 1),
            constant + log_constant,
        )
        densities[:, LOWER:, SHARE] = 0, np.inf  # a move leaves them to be brought back to a sum of 1
        sizes[:, GROUPS.index(SHARE)] = 1
    is_outside = (start < densities[:, LOWER]) | (start > densities[:, UPPER])
    start[is_outside] = densities[:, LOWER:].mean(axis=1)[is_outside]
    start[:, VARIABLE] = 1 - start[:, INVARIANT]
    return Parameters(start, sizes, densities, constant)


def _named(model: Model, letters: str, values: NDArray) -> dict[str, NDArray]:
    traces = {}
    if model.rates is None and model.rate_classes.max() == 1:
        traces["kappa"] = values[RATES + 1] / values[RATES]
    elif model.rates is None:
        pairs = np.triu_indices(model.states, 1)
        rates = values[RATES + model.rate_classes[pairs]]
        for i, j, rate in zip(*pairs, rates / rates.sum(axis=0), strict=True):
            traces[f"r({letters[i]}<->{letters[j]})"] = rate
    if model.frequencies is None and not model.follows_matrix:
        traces |= {f"pi({letter})": values[FREQUENCIES + i] for i, letter in enumerate(letters)}
    if model.alpha is None:
        traces["alpha"] = values[ALPHA]
    if model.invariant is None:
        traces["pinvar"] = values[INVARIANT]
    for number, matrix in enumerate(model.matrices if len(model.matrices) > 1 else ()):
        traces[f"aamodel({matrix.name})"] = (values[MATRIX] == number).astype(float)
    return traces


def named_traces(problem: Problem, parameters: Parameters, values: NDArray) -> dict[str, NDArray]:
    """The sampled parameters as MrBayes names them, from `values` [run, sample, partition, parameter]."""
    traces: dict[str, NDArray] = {}
    shares = site_shares(problem)
    for number, part in enumerate(problem.partitions):
        own, suffix = np.moveaxis(values[:, :, number], -1, 0), f"{{{number + 1}}}" * (len(shares) > 1)
        traces |= {
            name + suffix: trace for name, trace in _named(part.model, problem.alphabet.letters, own).items()
        }
        if parameters.sizes[number, GROUPS.index(SHARE)]:
            traces[f"m{suffix}"] = own[SHARE] / shares[number]
    return traces
