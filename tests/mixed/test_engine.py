"""Every form of the engine against the textbook formulas, on matrices of any design."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from mixed import textbook
from warploci.device.select import Device, use
from warploci.formats.pedigree import Pedigree
from warploci.mixed import fixed, reml
from warploci.mixed.designs.descent import Descent, single_step
from warploci.mixed.engine import Model
from warploci.mixed.errors import ModelError
from warploci.mixed.forms import absorption, elimination
from warploci.mixed.forms.equations import Equations
from warploci.mixed.forms.iterative import EquationIteration, RecordIteration
from warploci.mixed.forms.layout import Layout
from warploci.mixed.forms.record_space import RecordSpace
from warploci.mixed.matrices import Matrices
from warploci.mixed.prediction import Predictor
from warploci.mixed.relationships import dense
from warploci.mixed.start import lone_start
from warploci.mixed.structure import Component, Structure, residual_term

CPU = Device()
KINDS = ["records", "dense equations", "sparse equations"]


def grouping(name, codes, matrix=None, device=CPU):
    levels, related = (codes.max() + 1, None) if matrix is None else (len(matrix), dense(matrix, device))
    return Component(name, sparse.csr_array(np.eye(levels)[codes]), np.arange(levels), related)


def plain(*components):
    records = components[0].coefficients.shape[0]
    return Structure([(each,) for each in components], [residual_term("residual", np.ones(records, bool))])


def explicit(structure):
    def matrix(member):
        units = np.eye(len(member.levels))
        return units if member.relationship is None else member.relationship.times(units)

    return [([each.coefficients.toarray() for each in term], matrix(term[0])) for term in structure.every]


def simulate(seed, records=120, variances=(1.0, 0.5, 2.0, 1.5, 1.0), device=CPU):
    """Crossed and nested groups, two parents a record, and a singular matrix with unrecorded samples."""
    rng = np.random.default_rng(seed)
    herd, markers = rng.integers(0, 8, records), rng.standard_normal((30, 14))
    parents = sparse.csr_array(np.eye(25)[rng.integers(0, 25, (2, records))].sum(axis=0))
    components = [
        grouping("herd", herd),
        grouping("herd:pen", 6 * herd + rng.integers(0, 6, records)),
        Component("parents", parents, np.arange(25)),
        grouping("genomic", rng.integers(5, 25, records), markers @ markers.T / 14, device),
    ]
    x = np.column_stack([np.ones(records), rng.normal(50, 9, records), rng.integers(0, 2, records)])
    effects = [rng.standard_normal(len(each.levels)) for each in components[:3]]
    effects.append(markers @ rng.standard_normal(14) / np.sqrt(14))
    y = x @ [10, 0.1, -1] + np.sqrt(variances[-1]) * rng.standard_normal(records)
    for each, effect, variance in zip(components, effects, variances, strict=False):
        y += np.sqrt(variance) * (each.coefficients @ effect)
    return x, plain(*components), y


def two_traits(seed, kind, device=CPU, strength=1.0):
    """Each with gaps, on a pedigree with maternal effects or genotypes, and with two groups of residuals."""
    rng, animals, records = np.random.default_rng(seed), 90, 140
    young = np.arange(12, animals)[:, None]
    parents = np.vstack([np.full((12, 2), -1), 2 * rng.integers(0, young // 4, (len(young), 2)) + [0, 1]])
    pedigree = Pedigree(np.arange(animals), parents.astype(np.int32), np.zeros(animals), "")
    related, own = Descent(pedigree).autosomal(), rng.integers(12, animals, records)
    markers = rng.standard_normal((animals, 25))
    if kind == "single step":
        related = single_step(related, np.arange(40, 80, 2), markers[:20] @ markers[:20].T, 0.2)
    members = [("direct", own), ("maternal", parents[own, 1])][: 1 + (kind == "maternal")]
    if kind == "genomic":
        related, members = dense(markers @ markers.T / 25, device), [("direct", own % 30)]
    term = tuple(
        Component(name, sparse.csr_array(np.eye(animals)[codes]), np.arange(animals), related)
        for name, codes in members
    )
    site, x = np.arange(records) % 2 == 0, np.column_stack([np.ones(records), rng.normal(size=records)])
    residuals = [residual_term("residual:a", site), residual_term("residual:b", ~site)]
    herds = (grouping("herd", rng.integers(0, 15, records)),)
    matrices = Matrices(sparse.csc_array(x), [], [], [term, herds], residuals)
    x, structure = matrices.stacked(rng.random((records, 2)) < 0.85)
    sizes = np.where(structure.first < len(structure.random), strength, 1)
    parameters = np.where(structure.is_variance, 1, 0.3) * sizes
    v = np.tensordot(parameters, textbook.matrices(explicit(structure)), 1)
    return x.toarray(), structure, np.linalg.cholesky(v) @ rng.standard_normal(len(v)), parameters


def form_of(kind, model, device):
    if kind == "records":
        return RecordSpace(model.basis.matrix, model.structure, device)
    if kind == "iterated records":
        return RecordIteration(model.basis, model.structure, 1)
    if kind == "iterated equations":
        return EquationIteration(model.basis, model.structure, 1, CPU)
    with pytest.MonkeyPatch.context() as patch:
        if kind == "sparse equations":
            patch.setattr(elimination, "SMALL_SYSTEM", 0)
            patch.setattr(elimination, "_ROUND_COST", 1e-9)
            patch.setattr(elimination, "_SPARSE_DEGREE_SHARE", 0.9)
        layout = Layout(model.basis.matrix, model.structure)
        plan = layout.complete_plan()
    assert (plan.head > 0) == (kind == "sparse equations")
    return Equations(layout, plan, device)


def fit(kind, x, structure, y, device=CPU, start=None):
    model = Model(sparse.csc_array(x), structure)
    form = model.form(device) if kind is None else form_of(kind, model, device)
    residuals = model.basis.regress(y)[1]
    unit = residuals.std()
    found = model.maximise(form, residuals / unit, start)
    predictor = Predictor(model, found.factored, found.weights, y[:, None] / unit, found.parameters[None])
    return SimpleNamespace(
        form=form,
        parameters=unit**2 * found.parameters,
        errors=unit**2 * np.sqrt(found.covariance.diagonal()),
        criterion=found.criterion + 2 * form.degrees_of_freedom * np.log(unit) + model.basis.log_scale,
        fixed=unit * predictor.fixed[:, 0],
        fixed_variances=unit**2 * found.scale * predictor.best_fixed_variances(),
        random=unit * np.vstack(predictor.random)[:, 0],
        random_variances=unit**2 * found.scale * np.hstack(found.factored.error_variances()),
    )


def assert_is_textbook_solution(result, x, structure, y):
    expected, count = textbook.solved(x, explicit(structure), y, result.parameters), len(structure.random)
    assert result.criterion == pytest.approx(expected["criterion"], abs=1e-6)
    np.testing.assert_allclose(result.fixed, expected["fixed"], atol=1e-6)
    np.testing.assert_allclose(result.fixed_variances, expected["fixed_covariance"].diagonal(), rtol=1e-6)
    np.testing.assert_allclose(result.random, np.hstack(expected["random"][:count]), atol=1e-6)
    np.testing.assert_allclose(result.random_variances, np.hstack(expected["errors"][:count]), atol=1e-6)
    return expected


def assert_is_textbook_optimum(result, x, structure, y):
    expected, free = assert_is_textbook_solution(result, x, structure, y), result.parameters > 0
    observed = 2 * expected["average"] - expected["expected"]
    errors = np.sqrt(np.diag(np.linalg.inv(observed[np.ix_(free, free)])))
    assert np.abs(expected["gradient"][free] * errors).max() < 1e-4
    assert (expected["gradient"][~free] <= 0).all()
    # The equations get their curvature from differences with a step of 1e-5.
    np.testing.assert_allclose(result.errors[free], errors, rtol=1e-3)
    assert not result.errors[~free].any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variances", [(1, 0.5, 2, 1.5, 1), (0, 0, 1, 0, 1)])
def test_every_form_gives_the_textbook_answer(kind, variances, device):
    with use(device) as chosen:
        problem = simulate(1, variances=variances, device=chosen)
        result = fit(kind, *problem, chosen)
        assert_is_textbook_optimum(result, *problem)
    assert (result.parameters == 0).any() == (0 in variances)


@given(
    st.integers(0, 10**6),
    st.sampled_from(KINDS),
    st.lists(st.sampled_from([0, 0.1, 1, 30]), min_size=4, max_size=4),
)
def test_any_variances_reach_an_optimum(seed, kind, variances):
    problem = simulate(seed, 70, (*variances, 1))
    result = fit(kind, *problem)
    if result.parameters[-1] > 0:
        assert_is_textbook_optimum(result, *problem)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("related", ["maternal", "single step", "genomic"])
def test_covariances_at_given_parameters(kind, related, device):
    with use(device) as chosen:
        x, structure, y, parameters = two_traits(1, related, chosen)
        model, expected = (
            Model(sparse.csc_array(x), structure),
            textbook.solved(x, explicit(structure), y, parameters),
        )
        factored = form_of(kind, model, chosen).factor(parameters)
        projected = factored.project(y[:, None])
        gradient = (structure.products(projected, projected)[:, 0] - factored.traces()) / 2
        np.testing.assert_allclose(gradient, expected["gradient"], atol=1e-8)
        np.testing.assert_allclose(factored.trace_products(True) / 2, expected["expected"], atol=1e-6)
        errors = np.hstack(expected["errors"][: len(structure.random)])
        np.testing.assert_allclose(np.hstack(factored.error_variances()), errors, atol=1e-9)


@pytest.mark.parametrize("seed", range(18))
def test_covariances_reach_an_optimum_on_the_boundary_too(seed):
    """There, each G and its gradient are semidefinite, with opposite signs and no direction in common."""
    related, kind = ["maternal", "single step", "genomic"][seed % 3], KINDS[seed // 3 % 3]
    x, structure, y, _ = two_traits(seed, related, strength=[1, 0.05][seed // 9])
    result, terms = fit(kind, x, structure, y), explicit(structure)
    expected = textbook.solved(x, terms, y, result.parameters)
    assert result.criterion == pytest.approx(expected["criterion"], abs=1e-4)
    slopes = textbook.blocks(terms, expected["gradient"] / (2 - structure.is_variance))
    for g, slope in zip(textbook.blocks(terms, result.parameters), slopes, strict=True):
        assert np.linalg.eigvalsh(g)[0] > -1e-12
        assert np.linalg.eigvalsh(slope)[-1] < 1e-3
        assert np.abs(g @ slope).max() < 1e-3


@pytest.mark.parametrize(
    ("kind", "related"),
    [
        ("iterated records", "genomic"),
        ("iterated equations", "maternal"),
        ("iterated equations", "single step"),
    ],
)
def test_iteration_solves_the_same_equations(kind, related):
    x, structure, y, parameters = two_traits(2, related)
    model, expected = (
        Model(sparse.csc_array(x), structure),
        textbook.solved(x, explicit(structure), y, parameters),
    )
    predictor = Predictor(
        model, form_of(kind, model, CPU).factor(parameters), parameters, y[:, None], parameters[None]
    )
    # The residuals' tolerance is 1e-4 or less.
    np.testing.assert_allclose(predictor.fixed[:, 0], expected["fixed"], atol=2e-3)
    np.testing.assert_allclose(
        np.vstack(predictor.random)[:, 0], np.hstack(expected["random"][: len(structure.random)]), atol=2e-3
    )
    covariance = np.tensordot(parameters, predictor.covariance_parts(np.arange(4)), 1)
    np.testing.assert_allclose(covariance, expected["fixed_covariance"], atol=2e-3)


@pytest.mark.parametrize("products", [0, 1e9])
def test_absorbed_lines_give_the_textbook_answer(products, device, monkeypatch):
    monkeypatch.setattr(absorption, "_MOST_PRODUCTS", products)
    monkeypatch.setattr(elimination, "SMALL_SYSTEM", 0)
    x, structure, y = simulate(8)
    structure = plain(*structure.random[:2])
    with use(device) as chosen:
        result = fit(None, x, structure, y, chosen)
    assert result.form.plan.head > 0
    assert (result.form.kernels is absorption) == bool(products)
    assert_is_textbook_optimum(result, x, structure, y)


def test_a_levels_traits_are_one_supernode():
    x, structure, _, _ = two_traits(1, "maternal")
    sizes = np.diff(form_of("sparse equations", Model(sparse.csc_array(x), structure), CPU).plan.firsts)
    assert np.median(sizes) == 4


def test_a_large_fixed_factor_is_absorbed(monkeypatch):
    monkeypatch.setattr(fixed, "_FEWEST_TO_ABSORB", 0)
    x, structure, y = simulate(5)
    x = np.column_stack([x + np.array([0, 1e5, 0]), np.eye(20)[np.arange(120) % 20][:, 1:]])
    result = fit("records", x, structure, y)
    assert Model(sparse.csc_array(x), structure).basis.mixed == 1
    x[:, 1] -= 1e5  # which the textbook needs
    expected = textbook.solved(x, explicit(structure), y, result.parameters)
    assert result.criterion == pytest.approx(expected["criterion"], abs=1e-6)
    np.testing.assert_allclose(result.fixed[1:], expected["fixed"][1:], atol=1e-6)
    np.testing.assert_allclose(
        result.fixed_variances[1:], expected["fixed_covariance"].diagonal()[1:], rtol=1e-6
    )


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("lone", range(4))
def test_a_lone_component_gives_the_textbook_answer(kind, lone, device):
    with use(device) as chosen:
        x, structure, y = simulate(9, device=chosen)
        structure = plain(structure.random[lone])
        assert_is_textbook_optimum(fit(kind, x, structure, y, chosen), x, structure, y)


def test_a_general_optimiser_finds_nothing_better():
    x, structure, y = simulate(2, 60)
    terms = explicit(structure)
    best = optimize.minimize(
        lambda s: textbook.solved(x, terms, y, s)["criterion"], np.ones(5), bounds=[(1e-9, None)] * 5
    )
    assert fit("records", x, structure, y).criterion <= best.fun + 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", [[0, 0, 0, 0, 1], [1e6, 1, 1e-6, 1, 1], [1, 1, 1, 1, 1e-8]])
def test_poor_starts_reach_the_same_optimum(kind, start):
    problem = simulate(3)
    expected = fit(kind, *problem).parameters
    np.testing.assert_allclose(fit(kind, *problem, start=np.array(start)).parameters, expected, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_offsets_do_not_matter(kind, unit):
    x, structure, y = simulate(4)
    usual = fit(kind, x, structure, y)
    moved = fit(kind, (x + np.array([0, 2e8, 0])) * [1, 1 / unit, 1], structure, (y + 1e6) * unit)
    np.testing.assert_allclose(moved.parameters, usual.parameters * unit**2, rtol=1e-5)
    np.testing.assert_allclose(moved.fixed[1:], usual.fixed[1:] * [unit**2, unit], rtol=1e-5)
    np.testing.assert_allclose(
        moved.fixed_variances[1:] ** 0.5, usual.fixed_variances[1:] ** 0.5 * [unit**2, unit], rtol=1e-5
    )


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("ratio", [0.3, 1e5])
def test_balanced_groups_give_the_anova_estimates(kind, ratio):
    rng, codes = np.random.default_rng(5), np.repeat(np.arange(40), 5)
    y = np.sqrt(ratio) * rng.standard_normal(40)[codes] + rng.standard_normal(200)
    within, between = (
        y.reshape(40, 5).var(axis=1, ddof=1).mean(),
        5 * y.reshape(40, 5).mean(axis=1).var(ddof=1),
    )
    result = fit(kind, np.ones((200, 1)), plain(grouping("group", codes)), y)
    np.testing.assert_allclose(result.parameters, [(between - within) / 5, within], rtol=1e-5)
    assert result.errors[1] == pytest.approx(within * np.sqrt(2 / 160), rel=1e-3)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_groups_with_identical_means_have_no_variance(kind):
    result = fit(
        kind, np.ones((12, 1)), plain(grouping("group", np.arange(12) // 2)), np.tile([1.0, -1.0], 6)
    )
    np.testing.assert_allclose(result.parameters, [0, 12 / 11], rtol=1e-7)


def test_a_wholly_heritable_trait_has_no_residual(device):
    rng = np.random.default_rng(6)
    markers = rng.standard_normal((80, 200))
    markers -= markers.mean(axis=0)
    matrix = (markers @ markers.T / 200).astype(np.float32).astype(float)
    with use(device) as chosen:
        genomic = plain(grouping("genomic", np.arange(80), matrix, chosen))
        result = fit("records", np.ones((80, 1)), genomic, matrix @ rng.standard_normal(80), chosen)
    assert result.parameters[0] > 0 == result.parameters[1]


@pytest.mark.parametrize("markers", [5, 600])
def test_the_lanczos_start_is_within_a_standard_error(markers):
    rng = np.random.default_rng(10)
    calls, x = rng.standard_normal((400, markers)), np.ones((400, 1))
    genomic = plain(grouping("genomic", np.arange(400), calls @ calls.T))
    y = calls @ rng.normal(0, markers**-0.5, markers) + rng.normal(7, 1.5, 400)
    result = fit(None, x, genomic, y)
    start = lone_start(Model(sparse.csc_array(x), genomic).basis, genomic, y - y.mean())
    assert abs(start[0] * result.parameters[1] - result.parameters[0]) < result.errors[0]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_duplicated_records_are_not_taken_for_a_perfect_fit(kind):
    codes = np.arange(60) // 2
    y = np.random.default_rng(11).standard_normal(30)[codes]
    with pytest.raises(ModelError, match="explain the records exactly"):
        fit(kind, np.ones((60, 1)), plain(grouping("group", codes)), y)


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.permutations([0, 0, 1e-2, 1e4]))
def test_variances_of_very_different_sizes_converge(seed, kind, variances):
    x, structure, y = simulate(seed, 100, (*variances, 1))
    at_truth = textbook.solved(x, explicit(structure), y, (*variances, 1))["criterion"]
    assert fit(kind, x, structure, y).criterion <= at_truth


def test_a_fit_that_does_not_converge_fails(monkeypatch):
    monkeypatch.setattr(reml, "MOST_STEPS", 2)
    with pytest.raises(ModelError, match="did not converge for 'herd'"):
        fit("records", *simulate(1))


def test_the_form_follows_the_shape_and_the_memory(monkeypatch):
    markers = np.random.default_rng(7).standard_normal((100, 300))

    def form(records, solver="auto"):
        genomic = plain(grouping("genomic", np.arange(records) % 100, markers @ markers.T))
        return Model(sparse.csc_array(np.ones((records, 1))), genomic, solver).form(CPU)

    assert isinstance(form(100), RecordSpace)
    assert isinstance(form(900), Equations)
    monkeypatch.setattr(Device, "free_bytes", lambda self: 1000)
    assert isinstance(form(100), RecordIteration)
    with pytest.raises(ModelError, match="GB free"):
        form(100, "exact")
