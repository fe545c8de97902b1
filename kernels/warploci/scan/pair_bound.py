"""The screen's arithmetic: whether the exact test could report a pair.

Let a and b be centred dosages, x their product, and y the trait under the null model. The exact statistic
rests on x'y after a and b are fitted, and on what is left of x'x then. The screen has x'y to within a known
rounding, and what is left of x'x from exact counts. By Cauchy and Schwarz, fitting a and b moves x'y by at
most the length of x's fit times the length of y's.

The arguments named `a`, `b`, `limits`, `counts` and `moments` are tuples, indexed by the constants below.
"""

from typing import Any

from warploci.device.jit import cell
from warploci.device.lanes import sqrt, vmax, where

# Of a marker. The first four count its minor allele over the called samples.
MEAN, SUM, SQUARES, MISSING, CENTRE, WEIGHTED, EXPLAINED, LOST, SLACK, FIELDS = range(10)
# Of a scan.
SAMPLES, DROPS, LEFT_SCALE, BEND, TOTAL, SHARE, FLOOR, DRIFT, MAX_R2, LIMITS = range(10)
# By Hoeffding's inequality, random rounding errs by more than this many steps times |x| once in 2e10 pairs.
ROUNDING_STEPS = 3.5
# Of a marker in a case-control scan: where its three counts among the cases, its three among the controls,
# and the odds of its three genotypes start. Then, of such a scan.
IN_CASES, IN_CONTROLS, ODDS = 0, 3, 6
CASES, CONTROLS, LEAST_CELL, AT_FOUR_DF, AT_ONE_DF = range(5)


@cell
def count_moments(counts: Any, a: Any, b: Any, limits: Any) -> tuple[Any, ...]:
    """Sums of a^i b^j, from `counts`[3 i + j] of the classes one copy, two copies and missing.

    In the order 00, 10, 01, 20, 02, 11, 21, 12, 22. Where calls are dropped, all are over complete samples.
    """
    a_one, a_two = counts[0] + 2.0 * counts[1], counts[3] + 2.0 * counts[4]
    a_one_square, a_two_square = counts[0] + 4.0 * counts[1], counts[3] + 4.0 * counts[4]
    n = limits[SAMPLES] - a[MISSING] - b[MISSING] + counts[8]
    r10, r20 = a[SUM] - counts[2] - 2.0 * counts[5], a[SQUARES] - counts[2] - 4.0 * counts[5]
    r01, r02 = b[SUM] - counts[6] - 2.0 * counts[7], b[SQUARES] - counts[6] - 4.0 * counts[7]
    r11, r21 = a_one + 2.0 * a_two, a_one + 4.0 * a_two
    r12, r22 = a_one_square + 2.0 * a_two_square, a_one_square + 4.0 * a_two_square
    # Centre b, then a.
    s01, s11, s21 = r01 - b[MEAN] * n, r11 - b[MEAN] * r10, r21 - b[MEAN] * r20
    s02, s12, s22 = r02 - b[MEAN] * (r01 + s01), r12 - b[MEAN] * (r11 + s11), r22 - b[MEAN] * (r21 + s21)
    c10, c11, c12 = r10 - a[MEAN] * n, s11 - a[MEAN] * s01, s12 - a[MEAN] * s02
    c20, c21, c22 = r20 - a[MEAN] * (r10 + c10), s21 - a[MEAN] * (s11 + c11), s22 - a[MEAN] * (s12 + c12)
    drops = limits[DROPS] > 0.0
    return (
        where(drops, n, limits[SAMPLES]),
        where(drops, c10, 0.0),
        where(drops, s01, 0.0),
        where(drops, c20, a[SQUARES] - a[MEAN] * a[SUM]),
        where(drops, s02, b[SQUARES] - b[MEAN] * b[SUM]),
        c11,
        c21,
        c12,
        c22,
    )


@cell
def product_fit(moments: Any) -> tuple[Any, Any]:
    """The sum of squares of x's fit on 1, a and b; and the squared correlation of a and b."""
    per_sample = 1.0 / vmax(moments[0], 1.0)
    mean_a, mean_b, mean_x = moments[1] * per_sample, moments[2] * per_sample, moments[5] * per_sample
    aa, bb = vmax(moments[3] - mean_a * moments[1], 1e-12), vmax(moments[4] - mean_b * moments[2], 1e-12)
    ab, ax, bx = (
        moments[5] - mean_a * moments[2],
        moments[6] - mean_x * moments[1],
        moments[7] - mean_x * moments[2],
    )
    slope = ab / aa
    b_rest, bx_rest = vmax(bb - slope * ab, 1e-6 * bb), bx - slope * ax
    return mean_x * moments[5] + ax * ax / aa + bx_rest * bx_rest / b_rest, slope * ab / bb


@cell
def may_be_reported(product: Any, moments: Any, a: Any, b: Any, limits: Any) -> Any:
    """`product` is x'y. FLOOR and DRIFT cover what covariates and relatedness change about x."""
    fit, r2 = product_fit(moments)
    size = vmax(moments[8], 0.0)
    length, rest = sqrt(size), vmax(size * 0.999 - fit, 0.0)  # 0.999 for float32
    fit_of_y = (a[EXPLAINED] + b[EXPLAINED]) / vmax(0.999 - sqrt(r2) - limits[DRIFT], 1e-6)
    shift = (sqrt(vmax(size - rest, 0.0)) + limits[DRIFT] * length) * sqrt(fit_of_y)
    reach = abs(product) + shift + (ROUNDING_STEPS + limits[BEND] * fit_of_y) * length + a[SLACK] + b[SLACK]
    residual = limits[TOTAL] - a[LOST] - b[LOST] - fit_of_y
    varies = (moments[3] > 0.0) & (moments[4] > 0.0)
    return (
        (reach * reach >= limits[SHARE] * residual * limits[FLOOR] * rest) & (r2 <= limits[MAX_R2]) & varies
    )


@cell
def screen_calls(weighted: Any, counts: Any, a: Any, b: Any, limits: Any) -> Any:
    """For hard calls, from the integer product `weighted` of (a - 1) y with b."""
    product = weighted * limits[LEFT_SCALE] - a[CENTRE] * b[WEIGHTED] - b[CENTRE] * a[WEIGHTED]
    return may_be_reported(product, count_moments(counts, a, b, limits), a, b, limits)


@cell
def _table(counts: Any, a: Any, b: Any, start: int, samples: Any) -> tuple[Any, ...]:
    """The nine cells, from `counts` as in `count_moments` and the markers' own counts from `start` on."""
    c10, c20 = a[start] - counts[0] - counts[1] - counts[2], a[start + 1] - counts[3] - counts[4] - counts[5]
    c01, c02 = b[start] - counts[0] - counts[3] - counts[6], b[start + 1] - counts[1] - counts[4] - counts[7]
    b_missing = b[start + 2] - counts[2] - counts[5] - counts[8]
    c00 = samples - a[start] - a[start + 1] - a[start + 2] - c01 - c02 - b_missing
    return c00, c01, c02, c10, counts[0], counts[1], c20, counts[3], counts[4]


@cell
def _add_cell(sums: Any, cases: Any, controls: Any, odds: Any, least_cell: Any) -> tuple[Any, Any]:
    """Add a bound on one cell's deviance at these odds; or count the cell as small.

    An outcome seen e (1 + u) times adds 2 e ((1 + u) log(1 + u) - u). That is at most Pearson's e u^2 if
    u >= 0, and by its series at most e u^2 (1 + |u| / 3 + 2 u^2 / 3) otherwise.
    """
    samples, excess = cases + controls, cases - odds * controls
    relative = excess / (samples * odds)
    shortfall, counted = vmax(-relative, relative * odds), samples >= least_cell
    deviance = excess * relative * (1.0 + shortfall * (0.334 + 0.667 * shortfall))
    return where(counted, sums[0] + deviance, sums[0]), where(counted, sums[1], sums[1] + 1.0)


@cell
def screen_case_control(in_cases: Any, in_controls: Any, a: Any, b: Any, limits: Any) -> Any:
    """The likelihood ratio is the least deviance of any model without interaction, so each one bounds it.

    Here, the one that multiplies the markers' own odds. A small cell takes at most one degree of freedom.
    """
    p = _table(in_cases, a, b, IN_CASES, limits[CASES])
    q = _table(in_controls, a, b, IN_CONTROLS, limits[CONTROLS])
    least, zero = limits[LEAST_CELL], 0.0 * limits[LEAST_CELL]
    sums = _add_cell((zero, zero), p[0], q[0], a[ODDS] * b[ODDS], least)
    sums = _add_cell(sums, p[1], q[1], a[ODDS] * b[ODDS + 1], least)
    sums = _add_cell(sums, p[2], q[2], a[ODDS] * b[ODDS + 2], least)
    sums = _add_cell(sums, p[3], q[3], a[ODDS + 1] * b[ODDS], least)
    sums = _add_cell(sums, p[4], q[4], a[ODDS + 1] * b[ODDS + 1], least)
    sums = _add_cell(sums, p[5], q[5], a[ODDS + 1] * b[ODDS + 2], least)
    sums = _add_cell(sums, p[6], q[6], a[ODDS + 2] * b[ODDS], least)
    sums = _add_cell(sums, p[7], q[7], a[ODDS + 2] * b[ODDS + 1], least)
    deviance, small = _add_cell(sums, p[8], q[8], a[ODDS + 2] * b[ODDS + 2], least)
    # The critical value is concave in the degrees of freedom, so it lies above this line.
    step = (limits[AT_FOUR_DF] - limits[AT_ONE_DF]) * 0.334
    return deviance >= vmax(limits[AT_FOUR_DF] - small * step, limits[AT_ONE_DF])
