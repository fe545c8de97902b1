"""Splitting a formula into fixed and random parts, with every column and function call taken out.

What is left holds only operators and placeholders (v0, v1, ...), so formulaic expands it without ever
evaluating a user's text. This module is light enough for Snakemake to import while it plans.
"""

from dataclasses import dataclass, field

from warploci.errors import suggest
from warploci.mixed.errors import ModelError
from warploci.mixed.expressions import FUNCTIONS, Expression, Token, parse_expression, tokenize

GENOMIC, DOMINANCE, EPISTASIS = GENOMIC_TERMS = "genomic", "genomic_dominance", "genomic_epistasis"
# Without a pedigree, these are column names like any other.
PEDIGREE, SINGLE_STEP, MATERNAL, MATERNAL_ENVIRONMENT, SEX_LINKED = PEDIGREE_TERMS = (
    "pedigree",
    "single_step",
    "maternal",
    "maternal_environment",
    "sex_linked",
)
_FACTOR_FUNCTIONS = ("C", "factor", "as.factor")
_OPERATORS = ("+", "-", "*", "/", ":", "^", "**", "(", ")")
_EXAMPLE = "Write it like '0 + env + log(age) + (1|gen) + (1|gen:loc)'."


@dataclass(frozen=True)
class Variable:
    """A `column`, perhaps declared a factor, or else an `expression`. `label` is as the user wrote it."""

    label: str
    column: str = ""
    is_factor: bool = False
    expression: Expression | None = field(default=None, compare=False)


@dataclass
class Formula:
    """`fixed` and each of `groups` are in formulaic's syntax, over the keys of `variables`.

    `related` lists the terms with relationships, each with the keys of the factors that it is crossed with.
    """

    keywords: tuple[str, ...] = GENOMIC_TERMS
    fixed: str = ""
    groups: list[str] = field(default_factory=list)
    related: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)

    @property
    def needs_genotypes(self) -> bool:
        return any(name in (*GENOMIC_TERMS, SINGLE_STEP) for name, _ in self.related)

    @property
    def needs_pedigree(self) -> bool:
        return any(name in PEDIGREE_TERMS for name, _ in self.related)

    def placeholder(self, variable: Variable) -> str:
        known = {each: key for key, each in self.variables.items()}
        key = known.get(variable, f"v{len(known)}")
        self.variables[key] = variable
        return key


def _is(token: Token, *symbols: str) -> bool:
    return token.kind == "symbol" and token.text in symbols


def _closing(tokens: list[Token], opening: int) -> int:
    depth = 0
    for at in range(opening, len(tokens)):
        depth += _is(tokens[at], "(") - _is(tokens[at], ")")
        if not depth:
            return at
    raise ModelError("a bracket in the formula is not closed", _EXAMPLE)


def _call(tokens: list[Token], label: str) -> Variable:
    function, inside = tokens[0].text, tokens[2:-1]
    if function in FUNCTIONS:
        return Variable(label, expression=parse_expression(label))
    if function not in _FACTOR_FUNCTIONS:
        choices = [*_FACTOR_FUNCTIONS, *FUNCTIONS]
        raise ModelError(f"there is no function {function!r}", suggest(function, choices))
    if [token.kind for token in inside] != ["name"]:
        raise ModelError(
            f"{label!r} must hold one column and nothing else", f"Write it like '{function}(herd)'."
        )
    return Variable(label, inside[0].text, is_factor=True)


def _add_random(formula: Formula, tokens: list[Token], text: str) -> None:
    """`tokens` are those of one (1|...), brackets included."""
    label, group = text[tokens[0].start : tokens[-1].end].strip(), tokens[3:-1]
    if tokens[1].text != "1" or not _is(tokens[2], "|") or not group:
        raise ModelError(f"the term {label!r} is not a random intercept", "Write it like '(1|gen)'.")
    keywords = [token.text for token in group if token.text in formula.keywords]
    if not keywords:
        formula.groups.append(_rewrite(formula, group, text, grouping=True))
        return
    names = group[::2]
    if (
        len(keywords) > 1
        or len(group) % 2 == 0
        or any(each.kind != "name" for each in names)
        or not all(_is(each, ":") for each in group[1::2])
    ):
        remedy = f"Write '(1|{keywords[0]})' on its own, or crossed with columns: '(1|{keywords[0]}:env)'."
        raise ModelError(f"the term {label!r} cannot be read", remedy)
    keys = tuple(
        formula.placeholder(Variable(each.text, each.text, True))
        for each in names
        if each.text != keywords[0]
    )
    if (keywords[0], keys) not in formula.related:
        formula.related.append((keywords[0], keys))


def _rewrite(formula: Formula, tokens: list[Token], text: str, grouping: bool = False) -> str:
    """The tokens with placeholders for variables. Random terms go to `formula`."""
    words: list[str] = []
    at = 0
    while at < len(tokens):
        token, end = tokens[at], at
        if token.kind == "name":
            variable = Variable(token.text, token.text)
            if at + 1 < len(tokens) and _is(tokens[at + 1], "("):
                end = _closing(tokens, at + 1)
                variable = _call(tokens[at : end + 1], text[token.start : tokens[end].end].strip())
            if grouping and variable.expression:
                raise ModelError(f"{variable.label!r} cannot group records", "Group them by a column.")
            words.append(
                formula.placeholder(
                    Variable(variable.column, variable.column, True) if grouping else variable
                )
            )
        elif _is(token, "(") and any(_is(each, "|", "||") for each in tokens[at : _closing(tokens, at)]):
            end = _closing(tokens, at)
            added = words[-1:] in ([], ["+"]) and all(
                _is(each, "+", "-") for each in tokens[end + 1 : end + 2]
            )
            if grouping or not added or words.count("(") != words.count(")"):
                raise ModelError("a random term can only be added to the rest of the formula", _EXAMPLE)
            _add_random(formula, tokens[at : end + 1], text)
            del words[-1:]
        elif _is(token, *_OPERATORS) or (token.kind == "number" and not grouping and len(token.text) == 1):
            words.append(token.text)
        elif _is(token, "~"):
            raise ModelError("the formula has a '~'", "Give only its right side, and the left as `traits`.")
        else:
            remedy = f"{_EXAMPLE} Put an unusual column name between backticks."
            raise ModelError(f"the formula cannot hold {token.text!r}", remedy)
        at = end + 1
    return " ".join(words)


def parse_formula(text: str, has_pedigree: bool = False) -> Formula:
    """Read a formula such as "0 + env + (1|gen) + (1|genomic)"."""
    formula = Formula(GENOMIC_TERMS + PEDIGREE_TERMS * has_pedigree)
    formula.fixed = _rewrite(formula, tokenize(text), text).removeprefix("+") or "1"
    return formula
