"""Both forms of the engine against the textbook formulas, on matrices of any design."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from warploci.device.select import Device, use
from warploci.mixed import absorption, elimination, reml
from warploci.mixed.engine import Model
from warploci.mixed.equations import Equations, Layout
from warploci.mixed.errors import ModelError
from warploci.mixed.model import Component
from warploci.mixed.record_space import RecordSpace
from warploci.mixed.start import lone_start

CPU = Device()


def textbook(x, components, y, variances):
    """Everything that is reported, from explicit inverses of V (Searle, Casella and McCulloch)."""
    zs = [each.coefficients.toarray() for each in components]
    ks = [np.eye(len(each.levels)) if each.relationship is None else each.relationship for each in components]
    parts = [z @ k @ z.T for z, k in zip(zs, ks, strict=True)] + [np.eye(len(y))]
    v = sum(s * part for s, part in zip(variances, parts, strict=True))
    w = np.linalg.inv(v)
    fixed_covariance = np.linalg.inv(x.T @ w @ x)
    p = w - w @ x @ fixed_covariance @ x.T @ w
    gs = [s * k for s, k in zip(variances, ks, strict=False)]
    determinants = np.linalg.slogdet(v)[1] - np.linalg.slogdet(fixed_covariance)[1]
    return {
        "criterion": determinants + y @ p @ y + (len(y) - x.shape[1]) * np.log(2 * np.pi),
        "gradient": np.array([(y @ p @ a @ p @ y - np.trace(p @ a)) / 2 for a in parts]),
        "information": np.array(
            [[y @ p @ a @ p @ b @ p @ y - np.trace(p @ a @ p @ b) / 2 for a in parts] for b in parts]
        ),
        "fixed": fixed_covariance @ x.T @ w @ y,
        "fixed_errors": np.sqrt(np.diag(fixed_covariance)),
        "random": [g @ z.T @ p @ y for g, z in zip(gs, zs, strict=True)],
        "random_errors": [
            np.sqrt(abs(np.diag(g - g @ z.T @ p @ z @ g))) for g, z in zip(gs, zs, strict=True)
        ],
    }


def grouping(name, codes, relationship=None):
    levels = codes.max() + 1 if relationship is None else len(relationship)
    return Component(name, sparse.csr_array(np.eye(levels)[codes]), np.arange(levels), relationship)


def simulate(seed, records=120, variances=(1.0, 0.5, 2.0, 1.5, 1.0)):
    """Crossed and nested groups, two parents a record, and a singular matrix with unrecorded samples."""
    rng = np.random.default_rng(seed)
    herd, markers = rng.integers(0, 8, records), rng.standard_normal((30, 14))
    parents = sparse.csr_array(np.eye(25)[rng.integers(0, 25, (2, records))].sum(axis=0))
    components = [
        grouping("herd", herd),
        grouping("herd:pen", 6 * herd + rng.integers(0, 6, records)),
        Component("parents", parents, np.arange(25)),
        grouping("genomic", rng.integers(5, 25, records), markers @ markers.T / 14),
    ]
    x = np.column_stack([np.ones(records), rng.normal(50, 9, records), rng.integers(0, 2, records)])
    effects = [rng.standard_normal(len(each.levels)) for each in components[:3]]
    effects.append(markers @ rng.standard_normal(14) / np.sqrt(14))
    y = x @ [10, 0.1, -1] + np.sqrt(variances[-1]) * rng.standard_normal(records)
    for each, effect, variance in zip(components, effects, variances, strict=False):
        y += np.sqrt(variance) * (each.coefficients @ effect)
    return x, components, y


def form_of(kind, model, device):
    if kind == "records":
        return RecordSpace(model.basis.matrix, model.components, device)
    with pytest.MonkeyPatch.context() as patch:
        if kind == "sparse equations":
            patch.setattr(elimination, "SMALL_SYSTEM", 0)
            patch.setattr(elimination, "_ROUND_COST", 1e-9)
            patch.setattr(elimination, "_SPARSE_DEGREE_SHARE", 0.9)
        layout = Layout(model.basis.matrix, model.components)
    assert (layout.plan.head > 0) == (kind == "sparse equations")
    return Equations(layout, device)


KINDS = ["records", "dense equations", "sparse equations"]


def fit(kind, x, components, y, device=CPU, start=None):
    model = Model(sparse.csc_array(x), components)
    return model.fit(form_of(kind, model, device), y, start)


def assert_is_textbook_optimum(result, x, components, y):
    expected, free = textbook(x, components, y, result.variances), result.variances > 0
    errors = np.sqrt(np.diag(np.linalg.inv(expected["information"][np.ix_(free, free)])))
    assert np.abs(expected["gradient"][free] * errors).max() < 1e-4
    assert (expected["gradient"][~free] <= 0).all()
    # The equations get their curvature from differences with a step of 1e-5.
    np.testing.assert_allclose(result.variance_errors[free], errors, rtol=1e-3)
    assert np.isnan(result.variance_errors[~free]).all()
    assert result.criterion == pytest.approx(expected["criterion"], abs=1e-6)
    for name in ("fixed", "fixed_errors", "random", "random_errors"):
        np.testing.assert_allclose(np.hstack(getattr(result, name)), np.hstack(expected[name]), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variances", [(1, 0.5, 2, 1.5, 1), (0, 0, 1, 0, 1)])
def test_every_form_gives_the_textbook_answer(kind, variances, device):
    problem = simulate(1, variances=variances)
    with use(device) as chosen:
        result = fit(kind, *problem, chosen)
    assert_is_textbook_optimum(result, *problem)
    assert (result.variances == 0).any() == (0 in variances)


@given(
    st.integers(0, 10**6),
    st.sampled_from(KINDS),
    st.lists(st.sampled_from([0, 0.1, 1, 30]), min_size=4, max_size=4),
)
def test_any_variances_reach_an_optimum(seed, kind, variances):
    problem = simulate(seed, 70, (*variances, 1))
    result = fit(kind, *problem)
    if result.variances[-1] > 0:
        assert_is_textbook_optimum(result, *problem)


@pytest.mark.parametrize("products", [0, 1e9])
def test_absorbed_lines_give_the_textbook_answer(products, device, monkeypatch):
    monkeypatch.setattr(absorption, "_MOST_PRODUCTS", products)
    monkeypatch.setattr(elimination, "SMALL_SYSTEM", 0)
    x, (herd, pen, *_), y = simulate(8)
    model = Model(sparse.csc_array(x), [herd, pen])
    with use(device) as chosen:
        form = model.form(chosen)
        assert form.layout.plan.head > 0
        assert (form.kernels is absorption) == bool(products)
        assert_is_textbook_optimum(model.fit(form, y), x, [herd, pen], y)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("lone", range(4))
def test_a_lone_component_gives_the_textbook_answer(kind, lone, device):
    x, components, y = simulate(9)
    with use(device) as chosen:
        result = fit(kind, x, [components[lone]], y, chosen)
    assert_is_textbook_optimum(result, x, [components[lone]], y)


def test_a_general_optimiser_finds_nothing_better():
    x, components, y = simulate(2, 60)
    best = optimize.minimize(
        lambda s: textbook(x, components, y, s)["criterion"], np.ones(5), bounds=[(1e-9, None)] * 5
    )
    assert fit("records", x, components, y).criterion <= best.fun + 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", [[0, 0, 0, 0, 1], [1e6, 1, 1e-6, 1, 1], [1, 1, 1, 1, 1e-8]])
def test_poor_starts_reach_the_same_optimum(kind, start):
    problem = simulate(3)
    expected = fit(kind, *problem).variances
    np.testing.assert_allclose(fit(kind, *problem, start=np.array(start)).variances, expected, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_offsets_do_not_matter(kind, unit):
    x, components, y = simulate(4)
    plain = fit(kind, x, components, y)
    moved = fit(kind, (x + np.array([0, 2e8, 0])) * [1, 1 / unit, 1], components, (y + 1e6) * unit)
    np.testing.assert_allclose(moved.variances, plain.variances * unit**2, rtol=1e-5)
    np.testing.assert_allclose(moved.fixed[1:], plain.fixed[1:] * [unit**2, unit], rtol=1e-5)
    np.testing.assert_allclose(moved.fixed_errors[1:], plain.fixed_errors[1:] * [unit**2, unit], rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("ratio", [0.3, 1e5])
def test_balanced_groups_give_the_anova_estimates(kind, ratio):
    rng, codes = np.random.default_rng(5), np.repeat(np.arange(40), 5)
    y = np.sqrt(ratio) * rng.standard_normal(40)[codes] + rng.standard_normal(200)
    within, between = (
        y.reshape(40, 5).var(axis=1, ddof=1).mean(),
        5 * y.reshape(40, 5).mean(axis=1).var(ddof=1),
    )
    result = fit(kind, np.ones((200, 1)), [grouping("group", codes)], y)
    np.testing.assert_allclose(result.variances, [(between - within) / 5, within], rtol=1e-5)
    assert result.variance_errors[1] == pytest.approx(within * np.sqrt(2 / 160), rel=1e-3)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_groups_with_identical_means_have_no_variance(kind):
    result = fit(kind, np.ones((12, 1)), [grouping("group", np.arange(12) // 2)], np.tile([1.0, -1.0], 6))
    np.testing.assert_allclose(result.variances, [0, 12 / 11], rtol=1e-7)


def test_a_wholly_heritable_trait_has_no_residual(device):
    rng = np.random.default_rng(6)
    markers = rng.standard_normal((80, 200))
    markers -= markers.mean(axis=0)
    matrix = (markers @ markers.T / 200).astype(np.float32).astype(float)
    with use(device) as chosen:
        genomic = [grouping("genomic", np.arange(80), matrix)]
        result = fit("records", np.ones((80, 1)), genomic, matrix @ rng.standard_normal(80), chosen)
    np.testing.assert_array_equal(result.proportions, [1, 0])


@pytest.mark.parametrize("markers", [5, 600])
def test_the_lanczos_start_is_within_a_standard_error(markers):
    rng = np.random.default_rng(10)
    calls = rng.standard_normal((400, markers))
    genomic = grouping("genomic", np.arange(400), calls @ calls.T)
    y = calls @ rng.normal(0, markers**-0.5, markers) + rng.normal(7, 1.5, 400)
    model = Model(sparse.csc_array(np.ones((400, 1))), [genomic])
    result, start = model.fit(model.form(CPU), y), lone_start(model.basis, genomic, y - y.mean())
    assert abs(start[0] * result.variances[1] - result.variances[0]) < result.variance_errors[0]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_duplicated_records_are_not_taken_for_a_perfect_fit(kind):
    codes = np.arange(60) // 2
    y = np.random.default_rng(11).standard_normal(30)[codes]
    with pytest.raises(ModelError, match="explain the records exactly"):
        fit(kind, np.ones((60, 1)), [grouping("group", codes)], y)


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.permutations([0, 0, 1e-2, 1e4]))
def test_variances_of_very_different_sizes_converge(seed, kind, variances):
    problem = simulate(seed, 100, (*variances, 1))
    result = fit(kind, *problem)
    assert result.criterion <= textbook(*problem, (*variances, 1))["criterion"]


def test_a_fit_that_does_not_converge_fails(monkeypatch):
    monkeypatch.setattr(reml, "MOST_STEPS", 2)
    with pytest.raises(ModelError, match="did not converge for 'herd'"):
        fit("records", *simulate(1))


def test_the_form_follows_the_shape():
    rng = np.random.default_rng(7)
    markers = rng.standard_normal((100, 300))
    related = markers @ markers.T
    once = Model(sparse.csc_array(np.ones((100, 1))), [grouping("genomic", np.arange(100), related)])
    often = Model(sparse.csc_array(np.ones((900, 1))), [grouping("genomic", np.arange(900) % 100, related)])
    assert isinstance(once.form(CPU), RecordSpace)
    assert isinstance(often.form(CPU), Equations)


def test_a_fit_that_cannot_fit_in_memory_is_refused(monkeypatch):
    x, components, _ = simulate(1)
    monkeypatch.setattr(Device, "free_bytes", lambda self: 1000)
    with pytest.raises(ModelError, match="GB free"):
        Model(sparse.csc_array(x), components).form(CPU)
