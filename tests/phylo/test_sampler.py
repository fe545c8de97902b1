import logging
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dendropy
import numpy as np
import pytest
from scipy import special, stats
from scipy.signal import lfilter

from phylo import textbook
from phylo.pedigrees import sibships
from warploci.device.select import Device, use
from warploci.errors import InputError
from warploci.formats import checkpoints
from warploci.formats.genotypes import Genotypes
from warploci.phylo import sampler as sampler_module
from warploci.phylo import state
from warploci.phylo.analysis import Options, infer_tree, sample_posterior
from warploci.phylo.diagnostics import effective_size, scale_reduction
from warploci.phylo.engines import Engine, Room
from warploci.phylo.history import FIRST_INTERVAL, History
from warploci.phylo.likelihood import tree_log_likelihood
from warploci.phylo.outputs import read_posterior, write_posterior
from warploci.phylo.priors import parse_priors
from warploci.phylo.problem import read_problem
from warploci.phylo.sampler import Sampler
from warploci.phylo.similarity import chosen_calls, similarity_problem
from warploci.report import tree_plots
from warploci.simulate.sequences import evolve, random_tree, write_phylip

# Samples are thinned until nearly independent, and the seeds are fixed, so a true law rarely scores lower.
SIGNIFICANT = 1e-3


@pytest.fixture
def simulated(tmp_path):
    def write(taxa, sites, model="HKY{4}+G4{0.5}"):
        sequences = evolve(random_tree(taxa, seed=taxa), model, sites, seed=1)
        write_phylip(tmp_path / "data.phy", sequences)
        return tmp_path / "data.phy", sequences

    return write


def history_of(problem, sampler, count, interval):
    history = History(problem, sampler, FIRST_INTERVAL * count)
    history.interval = interval
    with ThreadPoolExecutor(sampler.engine.device.threads) as pool:
        sampler.start(pool)
        history.advance(count * interval, pool)
    return history


def sampled(*arguments):
    return history_of(*arguments).posterior()


def no_data(folder, taxa, sites=4):
    write_phylip(folder / "empty.phy", {f"t{n}": "?" * sites for n in range(taxa)})
    return folder / "empty.phy"


def numbered_tree(newick):
    return dendropy.Tree.get(data=newick + ";", schema="newick")


def topologies(posterior):
    """How often each topology occurs, as the set of its splits' taxa."""
    found, taxa = Counter(), len(posterior.taxa)
    for nodes, sizes in zip(posterior.samples.nodes[0, 50:], posterior.samples.sizes[0, 50:], strict=True):
        clades = (nodes[start : start + size] for start, size in enumerate(sizes))
        found[frozenset(frozenset(clade[clade < taxa].tolist()) for clade in clades)] += 1
    return found


def assert_follows(draws, law):
    assert stats.kstest(draws[..., 50:].ravel(), law.cdf).pvalue > SIGNIFICANT


@pytest.mark.parametrize(
    "weights",
    [
        {state.NNI: 1},
        {state.SPR: 1},
        {state.TBR: 1},
        {state.GUIDED_SPR: 4, state.BRANCH: 1},
        {state.SHIFT: 8, state.NNI: 1},
        {state.SLIDE: 4, state.NNI: 1, state.TREE_LENGTH: 1},  # a slide keeps the length
        {state.TREE_LENGTH: 1, state.NNI: 2},
        {state.JUMP: 8, state.NNI: 1, state.BRANCH: 1},
        {state.ALL_BRANCHES: 8, state.NNI: 1, state.BRANCH: 1},
    ],
    ids=["NNI", "SPR", "TBR", "guided SPR", "shift", "slide", "tree length", "jump", "all branches"],
)
def test_each_move_keeps_the_prior(simulated, tmp_path, weights):
    """The moves that are guided, by parsimony or an atlas, are so by data that the likelihood leaves out."""
    guide, priors = read_problem(simulated(6, 25)[0], "JC"), parse_priors("exponential(10)")
    guided = Sampler(guide, priors, 1, 1, 2, [Device()])
    problem = read_problem(no_data(tmp_path, 6), "JC")
    sampler = Sampler(problem, priors, 1, 1, 1, [Device()], weights=weights)
    sampler.scratch = guided.scratch
    sampler.learn(history_of(guide, guided, 300, 30).samples)

    posterior = sampled(problem, sampler, 4000, 1200)

    assert all(sampler.chains.tunings["accepted"][0, 0, kind, 0] > 10_000 for kind in weights)
    counts = topologies(posterior)
    assert len(counts) == 105
    assert stats.chisquare(list(counts.values())).pvalue > SIGNIFICANT
    with_three_cherries = sum(n for splits, n in counts.items() if all(len(side) != 3 for side in splits))
    assert stats.binomtest(with_three_cherries, counts.total(), 15 / 105).pvalue > SIGNIFICANT
    assert_follows(posterior.traces["TL"], stats.gamma(9, scale=0.1))
    lengths, is_tip = posterior.samples.lengths[0], np.isin(posterior.samples.sizes[0], (1, 9))
    assert_follows(lengths[is_tip], stats.expon(scale=0.1))
    assert_follows(lengths[~is_tip], stats.expon(scale=0.1))


def test_no_data_gives_the_default_priors(tmp_path):
    posterior = infer_tree(no_data(tmp_path, 5), "GTR+I+G2", generations=1_200_000, chains=1, device="cpu")

    traces = {name: trace[:, ::12] for name, trace in posterior.traces.items()}
    assert_follows(traces["TL"], stats.expon(scale=10))
    assert_follows(traces["alpha"], stats.expon())
    assert_follows(traces["pinvar"], stats.uniform())
    assert_follows(traces["r(A<->G)"], stats.beta(1, 5))
    assert_follows(traces["pi(T)"], stats.beta(1, 3))
    assert_follows(posterior.samples.lengths[:, ::12, 0] / traces["TL"], stats.beta(1, 6))
    assert list(posterior.splits.values()) == pytest.approx([0.2] * 10, abs=0.03)


SET_PRIORS = {
    "alpha": "gamma(3, 2)",
    "pinvar": "uniform(0.3, 0.6)",
    "kappa": "beta(4, 2)",
    "rates": "dirichlet(1, 3, 1, 1, 3, 2)",
    "frequencies": "dirichlet(2)",
    "partition_rates": "dirichlet(3)",
}


@pytest.mark.parametrize(
    ("kind", "model", "name", "law"),
    [
        (state.SHAPE, "JC+G2", "alpha{2}", stats.gamma(3, scale=0.5)),
        (state.INVARIANT_SHARE, "JC+I", "pinvar{1}", stats.uniform(0.3, 0.3)),
        (state.PARTITION_RATE, "JC", "m{3}", stats.beta(3, 6, scale=2)),
        (state.RATE, "K80", "kappa{3}", stats.betaprime(4, 2)),
        (state.RATE, "SYM", "r(G<->T){1}", stats.beta(2, 9)),
        (state.FREQUENCY, "F81", "pi(C){2}", stats.beta(2, 6)),
    ],
)
def test_each_move_of_parameters_keeps_the_prior_that_was_set(tmp_path, kind, model, name, law):
    (tmp_path / "parts.txt").write_text("DNA, a = 1\nDNA, b = 2-3\nDNA, c = 4-6\n")
    problem = read_problem(no_data(tmp_path, 4, 6), model, tmp_path / "parts.txt")
    sampler = Sampler(problem, parse_priors(others=SET_PRIORS), 1, 1, 1, [Device()], weights={kind: 1})
    assert_follows(sampled(problem, sampler, 1500, 80).traces[name], law)


@pytest.mark.parametrize(
    ("prior", "total", "first_share"),
    [
        ("gamma_dirichlet(4, 2, 3, 0.5)", stats.gamma(4, scale=0.5), stats.beta(3, 10.5)),
        ("uniform(0, 0.01)", stats.irwinhall(5, scale=0.01), None),
    ],
)
def test_other_priors_of_the_branches(tmp_path, prior, total, first_share):
    posterior = infer_tree(no_data(tmp_path, 4), "JC", branch_prior=prior, generations=300_000, chains=1)
    lengths = posterior.samples.lengths[:, ::10]
    assert_follows(lengths.sum(axis=-1), total)
    assert_follows(
        lengths[..., 0] / (lengths.sum(axis=-1) if first_share else 0.01), first_share or stats.uniform()
    )


@pytest.mark.parametrize("partitions", [1, 3])
def test_the_move_of_all_parameters_keeps_the_prior(tmp_path, partitions):
    """With what was learnt under other priors. They are wider, as this move is slow in far tails."""
    (tmp_path / "parts.txt").write_text(
        "DNA, a = 1-6" if partitions == 1 else "DNA, a = 1\nDNA, b = 2-3\nDNA, c = 4-6"
    )
    problem = read_problem(no_data(tmp_path, 4, 6), "HKY+I+G2", tmp_path / "parts.txt")
    priors, wider = parse_priors("exponential(10)", SET_PRIORS), parse_priors("gamma_dirichlet(2, 3)")
    sampler = Sampler(problem, priors, 1, 1, 1, [Device()], weights={state.ALL_PARAMETERS: 1, state.NNI: 1})
    sampler.learn(history_of(problem, Sampler(problem, wider, 1, 1, 2, [Device()]), 300, 1000).samples)

    traces = sampled(problem, sampler, 2000, 400).traces

    assert_follows(traces["TL"], stats.gamma(5, scale=0.1))
    laws = {
        "alpha": stats.gamma(3, scale=0.5),
        "pinvar": stats.uniform(0.3, 0.3),
        "kappa": stats.betaprime(4, 2),
    }
    laws |= {"pi(G)": stats.beta(2, 6)} | ({"m": stats.beta(3, 6, scale=3)} if partitions > 1 else {})
    for name, law in laws.items():
        assert_follows(traces[name + "{2}" * (partitions > 1)], law)


def test_matrices_are_sampled_by_their_likelihoods(simulated, tmp_path):
    path, _ = simulated(4, 12, "WAG")
    problem = read_problem(path, "mixed{LG, WAG, JTT}")
    posterior = sampled(
        problem,
        Sampler(problem, parse_priors(), 1, 1, 1, [Device()], weights={state.PROTEIN_MATRIX: 1}),
        4000,
        3,
    )
    (tmp_path / "tree.nwk").write_text(re.sub(r"([(,])(\d):", r"\1taxon\2:", next(posterior.trees(0))) + ";")
    names = ["LG", "WAG", "JTT"]
    expected = special.softmax([tree_log_likelihood(path, tmp_path / "tree.nwk", name) for name in names])
    assert np.sort(expected)[1] > 0.05
    assert [posterior.traces[f"aamodel({name})"].mean() for name in names] == pytest.approx(
        expected, abs=0.025
    )


def test_heated_chains_sample_a_posterior_that_is_known_exactly(tmp_path):
    """With two sites and independent branches, each quartet's evidence is a product of small matrices."""
    sequences = {"a": "AC", "b": "AC", "c": "GC", "d": "GT"}
    write_phylip(tmp_path / "data.phy", sequences)
    nodes, weights = np.polynomial.laguerre.laggauss(30)
    change = 0.25 + (np.eye(4) - 0.25) * np.exp(-4 / 3 * nodes / 2)[:, None, None]
    both_sites = np.einsum("n,nij,nkl->ikjl", weights, change, change).reshape(16, 16)
    a, b, c, d = (both_sites["ACGT".index(x) * 4 + "ACGT".index(y)] for x, y in sequences.values())
    evidence = np.array(
        [(a * b) @ both_sites @ (c * d), (a * c) @ both_sites @ (b * d), (a * d) @ both_sites @ (b * c)]
    )

    posterior = infer_tree(tmp_path / "data.phy", "JC", branch_prior="exponential(2)", device="cpu")

    assert posterior.converged
    found = [posterior.splits[tuple(side)] for side in ("cd", "bd", "bc")]
    assert found == pytest.approx(evidence / evidence.sum(), abs=0.03)  # three of the errors that it stops at


@pytest.fixture
def three_genes(simulated, tmp_path):
    path, sequences = simulated(11, 150)
    (tmp_path / "parts.txt").write_text("GTR+I+G3, a = 1-70\nJC, b = 71-150\\2\nHKY+G3, c = 72-150\\2\n")
    return path, tmp_path / "parts.txt", sequences


@pytest.mark.parametrize("cards", [1, 2])
def test_kept_likelihoods_are_those_of_the_sampled_states(three_genes, device, cards):
    """A stale message, or a rejection that is not fully undone, would show here."""
    path, partitions, sequences = three_genes
    problem = read_problem(path, None, partitions)
    with use(device, 1) as chosen:
        sampler = Sampler(problem, parse_priors(), 1, 2, 3, [chosen] * cards)
        sampler.learn(
            history_of(problem, Sampler(problem, parse_priors(), 1, 1, 4, [chosen]), 99, 30).samples
        )
        posterior = sampled(problem, sampler, 8, 150)

    def log_likelihood(newick, number, sites, at):
        value = {
            name[:-3]: trace[0, at]
            for name, trace in posterior.traces.items()
            if name.endswith(f"{{{number}}}")
        }
        tree, kappa = numbered_tree(newick), value.get("kappa", 1)
        tree.scale_edges(float(value["m"]))
        rates = [rate for name, rate in value.items() if name[0] == "r"] or [1, kappa, 1, 1, kappa, 1]
        rows = {str(n): row[sites] for n, row in enumerate(sequences.values(), 1)}
        frequencies, gamma = (
            [float(value.get(f"pi({base})", 0.25)) for base in "ACGT"],
            (float(value["alpha"]), 3) if "alpha" in value else (1, 1),
        )
        return textbook.site_logs(
            tree, rows, textbook.symmetric(rates), frequencies, *gamma, float(value.get("pinvar", 0))
        ).sum()

    genes = [slice(70), slice(70, None, 2), slice(71, None, 2)]
    for at, newick in enumerate(posterior.trees(0)):
        expected = sum(log_likelihood(newick, number, sites, at) for number, sites in enumerate(genes, 1))
        assert posterior.traces["lnLike"][0, at] == pytest.approx(expected, rel=1e-6)


def assert_same(one, other):
    np.testing.assert_array_equal(one.generations, other.generations)
    for a, b in zip(
        [*one.samples, *one.traces.values()], [*other.samples, *other.traces.values()], strict=True
    ):
        np.testing.assert_array_equal(a, b)


def test_samples_depend_on_the_seed_and_not_on_threads(simulated, monkeypatch):
    path, _ = simulated(16, 900)

    def samples(threads, seed=5):
        return infer_tree(path, "HKY+G4", generations=1500, seed=seed, device="cpu", threads=threads)

    alone, by_runs = samples(1), samples(2)
    monkeypatch.setattr(sampler_module, "_WAKING_SECONDS", 0)
    for other in (
        by_runs,
        samples(3),
        samples(4),
    ):  # with more threads than runs, patterns or chains are shared
        assert_same(alone, other)
    assert not np.array_equal(alone.traces["TL"], samples(1, seed=6).traces["TL"])


@pytest.mark.parametrize("room", [Room(4, 2), Room(8, 1), Room(4, 1)])
def test_saving_memory_does_not_change_the_samples(three_genes, monkeypatch, device, room):
    def samples():
        return infer_tree(
            three_genes[0], partitions=three_genes[1], generations=3000, chains=4, device=device
        )

    roomy = samples()
    monkeypatch.setattr(Engine, "_fit", lambda *_: room)
    assert_same(roomy, samples())


def test_a_killed_or_extended_run_is_an_unbroken_one(three_genes, tmp_path, monkeypatch, caplog, device):
    def samples(generations, **options):
        return infer_tree(
            three_genes[0],
            "K80",
            partitions=three_genes[1],
            generations=generations,
            chains=2,
            device=device,
            **options,
        )

    unbroken, path = samples(42_000), tmp_path / "checkpoint.npz"
    samples(1250, checkpoint=path)
    samples(7003, checkpoint=path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "SAVE_SECONDS", 0)
        patch.setattr(checkpoints, "_LEAST_WORK_A_SAVE", 0)
        begin = History.begin_stage

        def begin_or_die(history):
            if history.sampler.generation == 40_000:
                raise KeyboardInterrupt
            begin(history)

        patch.setattr(History, "begin_stage", begin_or_die)
        samples(42_000, checkpoint=path)
    with caplog.at_level(logging.INFO):
        assert_same(unbroken, samples(42_000, checkpoint=path))
    assert "Going on from generation 40000" in caplog.text


def test_a_foreign_or_damaged_checkpoint_is_not_used(simulated, tmp_path, caplog):
    path, saved = simulated(6, 40)[0], tmp_path / "checkpoint.npz"
    fresh = infer_tree(path, "JC", generations=500)
    for model, options in [("K80", {}), ("JC", {"seed": 2}), ("JC", {"branch_prior": "exponential(9)"})]:
        infer_tree(path, model, generations=200, checkpoint=saved, **options)
        assert_same(fresh, infer_tree(path, "JC", generations=500, checkpoint=saved))
    content = saved.read_bytes()
    saved.write_bytes(content[:-4000] + bytes(50 * [7]) + content[-3950:])
    assert_same(fresh, infer_tree(path, "JC", generations=500, checkpoint=saved))
    assert "is damaged" in caplog.text


def test_reaching_the_limit_is_reported(simulated, caplog, tmp_path):
    with caplog.at_level(logging.WARNING):
        posterior = infer_tree(simulated(20, 50)[0], max_generations=200, device="cpu")
    write_posterior(posterior, tmp_path)

    assert not posterior.converged
    assert "has not converged in 200 generations" in caplog.text
    assert "have not converged" in (tmp_path / "consensus.nex").read_text()


def test_a_start_that_is_ruled_out_is_an_error(tmp_path):
    write_phylip(tmp_path / "snps.phy", {"a": "AC", "b": "AG", "c": "TG"})
    with pytest.raises(InputError, match="probability of 0"):
        infer_tree(
            tmp_path / "snps.phy", "JC+ASC", branch_prior="uniform(0, 1e-5)", generations=100, device="cpu"
        )


@pytest.mark.parametrize(("outgroup", "is_clade"), [(1, True), ([1, "2"], True), ([1, 3], False)])
def test_the_picture_says_whether_the_outgroup_is_a_clade(tmp_path, monkeypatch, outgroup, is_clade):
    from matplotlib.axes import Axes

    write_phylip(
        tmp_path / "a.phy", {name: base * 9 + "ACGT" * 9 for name, base in zip("1234", "AACC", strict=True)}
    )
    titles = []
    monkeypatch.setattr(Axes, "set_title", lambda _, title, **__: titles.append(title))

    write_posterior(
        infer_tree(tmp_path / "a.phy", "JC", generations=1e3, device="cpu"), tmp_path, outgroup=outgroup
    )

    assert ("rooted on the outgroup" if is_clade else "the outgroup is no clade") in titles[0]


def test_an_unresolved_outgroup_roots_the_picture_on_one_of_its_own():
    star = np.eye(6, dtype=bool)
    star[0] = ~star[0]
    assert tree_plots._root_branch(star, [3, 4]) in (3, 4)


def test_summaries_agree_with_dendropy_on_the_written_samples(tmp_path):
    names = ["O'Brien", "Homo sapiens", "x(1):[2];", "7", "under_score", "été", "g"]
    rows = evolve(random_tree(7, seed=2), "JC", 40, seed=2).values()
    matrix = dendropy.DnaCharacterMatrix.from_dict(dict(zip(names, rows, strict=True)))
    matrix.write(path=tmp_path / "data.nex", schema="nexus", preserve_spaces=True)
    posterior = infer_tree(tmp_path / "data.nex", "JC", generations=1995, device="cpu")
    write_posterior(posterior, tmp_path)

    options = {"schema": "nexus", "preserve_underscores": True}
    trees = dendropy.TreeList()
    for run in (1, 2):
        trees.read(path=tmp_path / f"run{run}.t", tree_offset=100, **options)
    taxa, frequencies = trees.taxon_namespace, trees.split_distribution()
    assert [taxon.label for taxon in taxa] == names
    for side, probability in posterior.splits.items():
        assert frequencies[taxa.taxa_bitmask(labels=side)] == pytest.approx(probability)
    assert posterior.parameters["mean"][0] == pytest.approx(
        np.mean([tree.length() for tree in trees]), rel=1e-5
    )
    credible = dendropy.Tree.get(path=tmp_path / "most_credible.nex", taxon_namespace=taxa, **options)
    assert (
        dendropy.calculate.treecompare.symmetric_difference(
            credible, trees.maximum_product_of_split_support_tree()
        )
        == 0
    )
    assert read_posterior([tmp_path / "run1.t", tmp_path / "run2.t"]).splits == posterior.splits
    consensus = dendropy.Tree.get(path=tmp_path / "consensus.nex", taxon_namespace=taxa, **options)
    assert (
        dendropy.calculate.treecompare.symmetric_difference(consensus, trees.consensus(min_freq=0.501)) == 0
    )


def test_diagnostics_of_an_autoregression():
    draws = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(4, 20_000, 1)), axis=1)
    assert effective_size(draws)[0] == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)
    assert scale_reduction(draws)[0] < 1.002
    draws[0] += 2
    assert effective_size(draws)[0] < 50
    assert scale_reduction(draws)[0] > 1.1


def problem_of_cohort(genotypes):
    return similarity_problem(genotypes.samples, chosen_calls(genotypes))


def test_genotype_likelihood_is_that_of_two_alleles_given_both_homozygotes():
    dosages = np.array([[0, 2, 1, 1], [2, 0, 0, 2], [1, 1, 0, 0], [1, 1, 2, 0], [1, np.nan, 1, 1]])
    problem = problem_of_cohort(Genotypes.from_array(dosages))
    posterior = sample_posterior(problem, Options(generations=100), "cpu")

    every = np.indices([3] * 4).reshape(4, -1)
    columns = {str(n + 1): "".join("AST"[call] for call in calls) for n, calls in enumerate(every)}
    tree = numbered_tree(list(posterior.trees(0))[-1])
    logs = textbook.site_logs(tree, columns, textbook.symmetric([1, 1, 0, 0, 1, 1]), [0.25] * 4)
    observable = np.exp(logs[(every == 0).any(axis=0) & (every == 2).any(axis=0)]).sum()
    calls = np.select(
        [problem.partitions[0].patterns.codes == 0, problem.partitions[0].patterns.codes == 3], [0, 2], 1
    )
    assert 1 <= calls.shape[1] <= 3
    expected = (logs[np.ravel_multi_index(calls, [3] * 4)] - np.log(observable)).sum()
    assert posterior.traces["lnLike"][0, -1] == pytest.approx(expected, abs=1e-4)


def test_three_samples_make_a_tree(tmp_path):
    problem = problem_of_cohort(Genotypes.from_array([[0, 2, 1], [2, 1, 0]]))
    posterior = sample_posterior(problem, Options(generations=1000), "cpu")
    assert np.isfinite(posterior.traces["lnLike"]).all()
    write_posterior(posterior, tmp_path)
    assert (tmp_path / "splits.tsv").read_text().count("\n") == 1


def test_families_are_clades():
    names, dosages = sibships(12, 5, 600, seed=1)
    problem = problem_of_cohort(Genotypes.from_array(dosages, names))
    posterior = sample_posterior(problem, Options(generations=10_000), "cpu")
    for start in range(5, 60, 5):
        assert posterior.splits[tuple(names[start : start + 5])] > 0.9
