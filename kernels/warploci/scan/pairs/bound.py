"""The screen's arithmetic: whether the exact test could report a pair.

Let a and b be centred dosages, x their product, and y the trait under the null model. The exact statistic
rests on x'y after a and b are fitted, and on what is left of x'x then. The screen has x'y to within a known
rounding, and the rest from exact counts and each marker's own product with y. Where the model weighs samples
otherwise than the counts do, x keeps some correlation with a and b; by Cauchy and Schwarz, fitting that moves
x'y by at most the length of x's fit times the length of y's.

The arguments named `a`, `b`, `limits`, `counts` and `moments` are tuples, indexed by the constants below.
"""

from typing import Any

from warploci.device.jit import cell
from warploci.device.lanes import sqrt, vmax, where

# Of a marker. It counts its minor allele, over the called samples.
MEAN, SUM, SQUARES, MISSING, SCORE, WEIGHTED, EXPLAINED, LOST, SLACK, FIELDS = range(10)
# Of a scan. DROPS is 0 unless calls are dropped; then it is how far that may move y's fit on 1, a and b.
SAMPLES, DROPS, LEFT_SCALE, BEND, TOTAL, SHARE, FLOOR, DRIFT, MAX_R2, LIMITS = range(10)
# By Hoeffding's inequality, random rounding errs by more than this many steps times |x| once in 2e10 pairs.
ROUNDING_STEPS = 3.5
# Of a marker in a case-control scan: where its three counts among the cases, its three among the controls,
# and the odds of its three genotypes start. Then, of such a scan.
IN_CASES, IN_CONTROLS, ODDS = 0, 3, 6
CASES, CONTROLS, LEAST_CELL, AT_FOUR_DF, AT_ONE_DF, IS_PRODUCT = range(6)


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
def product_fit(moments: Any) -> tuple[Any, ...]:
    """x's fit on 1, a and b: its sum of squares and its slopes on a and on b. Then their r^2."""
    per_sample = 1.0 / vmax(moments[0], 1.0)
    mean_a, mean_b, mean_x = moments[1] * per_sample, moments[2] * per_sample, moments[5] * per_sample
    aa, bb = vmax(moments[3] - mean_a * moments[1], 1e-12), vmax(moments[4] - mean_b * moments[2], 1e-12)
    ab, ax, bx = (
        moments[5] - mean_a * moments[2],
        moments[6] - mean_x * moments[1],
        moments[7] - mean_x * moments[2],
    )
    per_aa = 1.0 / aa
    slope = ab * per_aa
    b_rest, bx_rest = vmax(bb - slope * ab, 1e-6 * bb), bx - slope * ax
    on_a, on_b = ax * per_aa, bx_rest / b_rest
    return mean_x * moments[5] + ax * on_a + bx_rest * on_b, on_a - slope * on_b, on_b, slope * ab / bb


@cell
def screen_calls(weighted: Any, counts: Any, a: Any, b: Any, limits: Any) -> Any:
    """From the integer product `weighted` of (a - 1) y with b.

    FLOOR and DRIFT cover what covariates and relatedness change about x, and BEND a logistic model's curve.
    """
    moments = count_moments(counts, a, b, limits)
    fit, on_a, on_b, r2 = product_fit(moments)
    product = weighted * limits[LEFT_SCALE] - (a[MEAN] - 1.0) * b[WEIGHTED] - b[MEAN] * a[WEIGHTED]
    size = vmax(moments[8], 0.0)
    rest = vmax(size * 0.999 - fit, 0.0)  # 0.999 for float32
    widening = 1.0 / vmax(0.999 - sqrt(r2) - limits[DRIFT], 1e-6)
    fit_of_y = (a[EXPLAINED] + b[EXPLAINED]) * widening
    doubt = ROUNDING_STEPS + limits[DRIFT] * sqrt(fit_of_y) + limits[BEND] * fit_of_y
    reach = abs(product - on_a * a[SCORE] - on_b * b[SCORE]) + doubt * sqrt(size)
    gaps = where(a[MISSING] + b[MISSING] > 0.0, limits[DROPS] * sqrt(vmax(size - rest, 0.0) * widening), 0.0)
    reach = reach + a[SLACK] + b[SLACK] + gaps
    residual = limits[TOTAL] - a[LOST] - b[LOST] - fit_of_y
    varies = (moments[3] > 0.0) & (moments[4] > 0.0)
    return (
        (reach * reach >= limits[SHARE] * limits[FLOOR] * residual * rest) & (r2 <= limits[MAX_R2]) & varies
    )


@cell
def _table(counts: Any, a: Any, b: Any, start: int, samples: Any) -> tuple[Any, ...]:
    """The nine cells, from `counts` as in `count_moments` and the markers' own counts from `start` on."""
    c10, c20 = a[start] - counts[0] - counts[1] - counts[2], a[start + 1] - counts[3] - counts[4] - counts[5]
    c01, c02 = b[start] - counts[0] - counts[3] - counts[6], b[start + 1] - counts[1] - counts[4] - counts[7]
    b_missing = b[start + 2] - counts[2] - counts[5] - counts[8]
    c00 = samples - a[start] - a[start + 1] - a[start + 2] - c01 - c02 - b_missing
    return c00, c01, c02, c10, counts[0], counts[1], c20, counts[3], counts[4]


@cell
def _over_pearson(shortfall: Any) -> Any:
    """A cell's deviance is at most this many times its Pearson term.

    An outcome seen e (1 + u) times adds 2 e ((1 + u) log(1 + u) - u). That is at most Pearson's e u^2 if
    u >= 0, and by its series at most e u^2 (1 + |u| / 3 + 2 u^2 / 3) down to u = -1.
    """
    return 1.0 + shortfall * (0.334 + 0.667 * shortfall)


@cell
def _deviance_bound(cases: Any, controls: Any, a: Any, b: Any, least_cell: Any) -> tuple[Any, Any]:
    """Of the model that multiplies the markers' own odds, over all but the small cells; and their number."""
    deviance = small = 0.0 * least_cell
    for n in range(9):
        odds, samples = a[ODDS + n // 3] * b[ODDS + n % 3], cases[n] + controls[n]
        excess = cases[n] - odds * controls[n]
        relative, counted = excess / (samples * odds), samples >= least_cell
        term = excess * relative * _over_pearson(vmax(-relative, relative * odds))
        deviance, small = where(counted, deviance + term, deviance), where(counted, small, small + 1.0)
    return deviance, small


@cell
def screen_genotypic(in_cases: Any, in_controls: Any, a: Any, b: Any, limits: Any) -> Any:
    """The likelihood ratio is the least deviance of any model without interaction, so each one bounds it.

    A small cell takes at most one degree of freedom, in which the critical value is concave.
    """
    cases = _table(in_cases, a, b, IN_CASES, limits[CASES])
    controls = _table(in_controls, a, b, IN_CONTROLS, limits[CONTROLS])
    deviance, small = _deviance_bound(cases, controls, a, b, limits[LEAST_CELL])
    step = (limits[AT_FOUR_DF] - limits[AT_ONE_DF]) * 0.334
    return deviance >= vmax(limits[AT_FOUR_DF] - small * step, limits[AT_ONE_DF])


@cell
def _newton_step(cases: Any, controls: Any, a: Any, b: Any) -> tuple[Any, ...]:
    """For 1, a, b and ab, from the product of the markers' own odds; and whether float32 can be trusted."""
    w00 = w10 = w01 = w11 = w20 = w02 = w21 = w12 = w22 = s0 = s1 = s2 = s3 = 0.0 * cases[0]
    for n in range(9):
        i, j, odds = float(n // 3), float(n % 3), a[ODDS + n // 3] * b[ODDS + n % 3]
        well = 1.0 / (1.0 + odds)
        w, s = (cases[n] + controls[n]) * odds * well * well, (cases[n] - odds * controls[n]) * well
        w00, s0 = w00 + w, s0 + s
        if i:
            w10, w20, s1 = w10 + i * w, w20 + i * i * w, s1 + i * s
        if j:
            w01, w02, s2 = w01 + j * w, w02 + j * j * w, s2 + j * s
        if i * j:
            w11, w21, w12 = w11 + i * j * w, w21 + i * i * j * w, w12 + i * j * j * w
            w22, s3 = w22 + i * i * j * j * w, s3 + i * j * s
    per_weight = 1.0 / w00
    ma, mb, mx = w10 * per_weight, w01 * per_weight, w11 * per_weight
    aa, ab, ax, sa = w20 - ma * w10, w11 - ma * w01, w21 - ma * w11, s1 - ma * s0
    b_on_a, x_on_a = ab / aa, ax / aa
    bb, bx, sb = w02 - mb * w01 - b_on_a * ab, w12 - mb * w11 - b_on_a * ax, s2 - mb * s0 - b_on_a * sa
    x_on_b = bx / bb
    xx = w22 - mx * w11 - x_on_a * ax - x_on_b * bx
    of_x = (s3 - mx * s0 - x_on_a * sa - x_on_b * sb) / xx
    of_b = sb / bb - x_on_b * of_x
    of_a = sa / aa - b_on_a * of_b - x_on_a * of_x
    is_sound = (aa > 0.01 * w20) & (bb > 0.01 * w02) & (xx > 0.01 * w22)
    return s0 * per_weight - ma * of_a - mb * of_b - mx * of_x, of_a, of_b, of_x, is_sound


@cell
def screen_product(in_cases: Any, in_controls: Any, a: Any, b: Any, limits: Any) -> Any:
    """The likelihood ratio is the same for any table with the same sums of y, ay, by and aby.

    So it is at most the deviance of such a table from any model without interaction. The proportions that one
    Newton step predicts are such a table, and a close one, if they lie between 0 and 1. If not, the table
    itself must serve.
    """
    cases = _table(in_cases, a, b, IN_CASES, limits[CASES])
    controls = _table(in_controls, a, b, IN_CONTROLS, limits[CONTROLS])
    constant, of_a, of_b, of_x, is_sound = _newton_step(cases, controls, a, b)
    close = worst = 0.0 * cases[0]
    for n in range(9):
        i, j, odds = float(n // 3), float(n % 3), a[ODDS + n // 3] * b[ODDS + n % 3]
        move = (constant + i * of_a + j * (of_b + i * of_x)) * (1.0 / (1.0 + odds))
        samples, shortfall = cases[n] + controls[n], vmax(-move, move * odds)
        close = close + samples * odds * move * move * _over_pearson(shortfall)
        worst = where(samples > 0.0, vmax(worst, shortfall), worst)
    loose = _deviance_bound(cases, controls, a, b, limits[LEAST_CELL])[0]
    return where(is_sound & (worst < 0.99), close, loose) >= limits[AT_ONE_DF]
