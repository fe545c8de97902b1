"""One entry of the `models` section, checked. Light enough for Snakemake to import while it plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Real
from typing import Any

from warploci.errors import some, suggest
from warploci.mixed.errors import ModelError
from warploci.mixed.expressions import parse_expression
from warploci.mixed.formula import SEX_LINKED, Formula, parse_formula

MOST_JOINT_TRAITS = 20
MOST_DENSE_RECORDS = 30_000  # beyond which a genomic model iterates
REGIONAL = "regional"
MATING_MODELS = ("A", "AD", "ADM", "ADAA", "embryo", "endosperm")
_CHOICES = {
    "method": ("reml", "minque", "minque01", "minque1", "henderson3"),
    "prediction": ("blup", "lup", "aup"),
    "repeats": ("random", "independent"),
    "solver": ("auto", "exact", "iterative"),
    "heterogametic": ("male", "female"),
}
_DESIGN_KEYS = {  # the required ones, and the others
    "mating": (("female", "male"), ("generation", "environment", "block", "omit")),
    REGIONAL: (("variety",), ("year", "location", "block", "check", "omit")),
}
_ESTIMATING = "`method`, `jackknife`, `conditional` and `likelihood_ratios`"
_LIKE = "Write them like {gen: 4, residual: 2}."
_LISTS = ("traits", "jackknife", "residual_by")


def listed(names: Any) -> list[str]:
    return (
        []
        if names is None
        else [str(names)]
        if isinstance(names, str | int | float)
        else list(map(str, names))
    )


def _checked_design(design: Mapping[str, Any]) -> dict[str, Any]:
    models = {name.lower(): name for name in (*MATING_MODELS, REGIONAL)}
    if (model := models.get(str(design.get("model")).lower())) is None:
        problem = f"{design.get('model')!r} is not a design's `model`"
        raise ModelError(problem, suggest(design.get("model"), models.values()), "design")
    required, optional = _DESIGN_KEYS[REGIONAL if model == REGIONAL else "mating"]
    if unknown := [key for key in design if key not in ("model", *required, *optional)]:
        raise ModelError(
            f"the {model} design has no key {unknown[0]!r}",
            suggest(unknown[0], (*required, *optional)),
            "design",
        )
    if lacking := [key for key in required if key not in design]:
        raise ModelError(f"the {model} design lacks {some(lacking)}", "Name its column.", "design")
    if model == REGIONAL and not {"year", "location"} & set(design):
        raise ModelError("a regional trial needs `year`, `location` or both", "Name the column.", "design")
    several = {
        key: listed(design.get(key)) for key in ("environment", "block", "check", "omit") if key in optional
    }
    return {key: str(value) for key, value in design.items()} | several | {"model": model}


@dataclass(frozen=True)
class ModelSettings:
    """config/README.md explains each. `pedigree` only says here whether there is one."""

    traits: Sequence[str]
    formula: str | None = None
    design: Mapping[str, Any] | None = None
    subset: str | None = None
    method: str = "reml"
    priors: Mapping[str, float] = field(default_factory=dict)
    variances: Mapping[str, Any] | None = None
    prediction: str = "blup"
    jackknife: Sequence[str] = ()
    likelihood_ratios: bool = False
    multivariate: bool = False
    conditional: Mapping[str, Sequence[str]] = field(default_factory=dict)
    residual_by: Sequence[str] | None = None
    repeats: str = "random"
    pedigree: bool = False
    selfing: bool = False
    heterogametic: str = "male"
    maternal_covariance: bool = True
    blend: float = 0.05
    solver: str = "auto"
    seed: int = 1

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "ModelSettings":
        """Raises `ModelError`."""
        given, keys = (
            {key: value for key, value in given.items() if value is not None},
            [each.name for each in fields(cls)],
        )
        if unknown := [key for key in given if key not in keys]:
            raise ModelError("is not a setting", suggest(unknown[0], keys), unknown[0])
        for key in _CHOICES.keys() & given.keys():
            if (choice := str(given[key]).lower()) not in _CHOICES[key]:
                raise ModelError(f"{given[key]!r} is not a choice", suggest(choice, _CHOICES[key]), key)
            given[key] = choice
        given |= {key: listed(given[key]) for key in _LISTS if key in given} | {
            "pedigree": "pedigree" in given
        }
        traits = given["traits"] = list(dict.fromkeys(given["traits"]))
        given.setdefault("prediction", "aup" if given.get("method", "").startswith("minque") else "blup")
        if "design" in given:
            given["design"] = _checked_design(given["design"])
        conditional = given.get("conditional", {})
        if conditional == "previous":
            conditional = dict(zip(traits[1:], traits, strict=False))
        if not isinstance(conditional, Mapping):
            raise ModelError(
                "is neither `previous` nor a mapping", "Write it like {yield: [height]}.", "conditional"
            )
        given["conditional"] = {str(key): listed(each) for key, each in conditional.items()}
        settings = cls(**given)
        settings._check()
        return settings

    def _check(self) -> None:
        is_reml, is_given = self.method == "reml", self.variances is not None
        joint = max(
            [len(self.traits) * self.multivariate, *(1 + len(each) for each in self.conditional.values())]
        )
        on_itself = any(key in each or not each for key, each in self.conditional.items())
        estimates = not is_reml or self.jackknife or self.conditional or self.likelihood_ratios
        uses_priors = self.prediction != "blup" or self.method.startswith("minque")
        for key, is_wrong, problem, remedy in (
            ("traits", not self.traits, "is empty", "Name at least one column."),
            ("formula", not (self.formula or self.design), "is missing", "Give a `formula` or a `design`."),
            ("traits", joint > MOST_JOINT_TRAITS, f"more than {MOST_JOINT_TRAITS} are joint", "Split them."),
            ("multivariate", self.multivariate and len(self.traits) < 2, "needs two traits", "List them."),
            ("conditional", on_itself, "needs other traits to be given", "List them."),
            ("likelihood_ratios", self.likelihood_ratios and not is_reml, "need REML", "Use `method: reml`."),
            ("variances", is_given and estimates, "leave nothing to estimate", f"Drop {_ESTIMATING}."),
            ("priors", self.priors and not uses_priors, "are not used", "Use `method: minque`."),
            (
                "priors",
                not all(isinstance(each, Real) for each in self.priors.values()),
                "must be numbers",
                _LIKE,
            ),
            ("blend", not 0 < self.blend <= 1, "must be above 0 and at most 1", "0.05 is usual."),
        ):
            if is_wrong:
                raise ModelError(problem, remedy, key)
        for key, parse in (
            ("subset", lambda: self.subset is None or parse_expression(self.subset, condition=True)),
            ("formula", lambda: self.parsed),
        ):
            try:
                parse()
            except ModelError as error:
                raise ModelError(*error.args, key) from None
        if self.pedigree and not self.parsed.needs_pedigree:
            raise ModelError("no term uses it", "Add (1|pedigree) to the formula.", "pedigree")

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula or "1", self.pedigree)

    @property
    def needs_sex(self) -> bool:
        return any(name == SEX_LINKED for name, _ in self.parsed.related)
