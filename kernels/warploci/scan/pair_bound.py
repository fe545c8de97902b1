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
SAMPLES, DROPS, LEFT_SCALE, ROUNDING, TOTAL, SHARE, FLOOR, DRIFT, MAX_R2, LIMITS = range(10)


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
    reach = abs(product) + shift + limits[ROUNDING] * length + a[SLACK] + b[SLACK]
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
