"""The language of formulas such as "C(arm) + log(age)".

formulae parses the text, but would run any function that a formula names. Its syntax tree is
therefore evaluated here, with listed functions only.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, combinations, product
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.errors import DataError
from bayeshiv.names import level_name

LONGEST_FORMULA, MOST_COLUMNS = 10_000, 200
# These two keep a formula's tree, which is walked by recursion, well within Python's stack.
MOST_OPERATORS, DEEPEST_BRACKETS = 300, 20
_QUOTED = 300
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": lambda x: x,
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "sqrt", "exp", "abs")},
}
_COMPARISONS = {
    **{"==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"**": operator.pow, **_COMPARISONS},
}
ALLOWED = (
    "Join terms with +, * and :. Terms may use C(x), C(x, ref=level), "
    f"{', '.join(FUNCTIONS)}, and arithmetic inside a function. Put odd names in `backticks`."
)

type Columns = Mapping[str, pd.Series]


@dataclass(frozen=True)
class Value:
    """An expression: how it is written, the columns it reads, and how to compute it."""

    text: str
    reads: tuple[str, ...]
    compute: Callable[[Columns], Any]
    categorical: bool = False
    reference: str | None = None


type Term = tuple[Value, ...]


def _floats(x: Any) -> Any:
    """Integers would overflow in silence, and a sum of truth values would be their "or"."""
    return x.astype(float) if pd.api.types.is_numeric_dtype(x) else x


def symbol_of(node: Any, kind: str) -> str | None:
    return node.operator.lexeme if type(node).__name__ == kind else None


def _applied(text: str, function: Callable[..., Any], *operands: Value) -> Value:
    return Value(
        text,
        tuple(name for operand in operands for name in operand.reads),
        lambda columns: function(*(_floats(operand.compute(columns)) for operand in operands)),
    )


def _binary(left: Any, symbol: str, right: Value) -> Value:
    # formulae reads -x**2 as (-x)**2, and 2**x**2 as (2**x)**2. Neither Python nor R does.
    if symbol == "**" and symbol_of(left, "Unary") == "-":
        power = _binary(left.right, symbol, right)
        return _applied(f"-{power.text}", operator.neg, power)
    if symbol == "**" == symbol_of(left, "Binary"):
        return _binary(left.left, symbol, _binary(left.right, symbol, right))
    if symbol in _COMPARISONS and symbol_of(left, "Binary") in _COMPARISONS:
        raise DataError("it may make one comparison at a time, as in I((a < x) * (x < b))")
    first = value_of(left)
    return _applied(f"{first.text} {symbol} {right.text}", _OPERATORS[symbol], first, right)


def value_of(node: Any) -> Value:
    kind = type(node).__name__
    if kind == "QuotedName" or (kind == "Variable" and node.level is None):
        name = node.name.lexeme if kind == "Variable" else node.expression.lexeme[1:-1]
        return Value(name, (name,), lambda columns: columns[name])
    if kind == "Literal" and isinstance(node.value, str):
        return Value(f"'{node.value}'", (), lambda _: node.value)
    if kind == "Literal":
        # A float overflows at once, where a tower of integer powers would run for ever.
        number = np.float64(node.value)
        text = str(node.value) if isinstance(node.value, bool) else level_name(number)
        return Value(text, (), lambda _: number)
    if kind == "Grouping":
        inner = value_of(node.expression)
        return Value(f"({inner.text})", inner.reads, inner.compute)
    if symbol_of(node, "Unary") == "-":
        inner = value_of(node.right)
        return _applied(f"-{inner.text}", operator.neg, inner)
    if symbol_of(node, "Binary") in _OPERATORS:
        return _binary(node.left, node.operator.lexeme, value_of(node.right))
    if kind == "Call" and node.args:
        name, inner, extra = value_of(node.callee).text, value_of(node.args[0]), node.args[1:]
        text = f"{name}({inner.text})"
        if name in FUNCTIONS and not extra:
            return _applied(text, FUNCTIONS[name], inner)
        keywords = [type(arg).__name__ == "Assign" and value_of(arg.name).text for arg in extra]
        if name == "C" and keywords in ([], ["ref"]):
            reference = value_of(extra[0].value).text.strip("'") if extra else None
            return Value(text, inner.reads, inner.compute, True, reference)
        raise DataError(f"it cannot call {name}() in this way")
    raise DataError("part of it has no meaning here")


def terms_of(node: Any) -> list[Term]:
    kind = type(node).__name__
    if kind == "Grouping":
        return terms_of(node.expression)
    if kind == "Literal" and node.value == 1:
        return []
    if kind != "Binary":
        value = value_of(node)
        if not value.reads:
            raise DataError(f"{value.text} is not a covariate, and the intercept always stays")
        return [(value,)]
    symbol, left, right = node.operator.lexeme, terms_of(node.left), terms_of(node.right)
    if symbol not in ("+", "*", ":"):
        raise DataError(f"terms cannot be joined by {symbol}")
    terms = [] if symbol == ":" else left + right
    if len(terms) + len(left) * len(right) * (symbol != "+") > MOST_COLUMNS:
        raise DataError(f"it has more than {MOST_COLUMNS} terms")
    terms += [] if symbol == "+" else [a + b for a, b in product(left, right)]
    return [tuple({value.text: value for value in term}.values()) for term in terms]


def _check_size(tokens: list[Any]) -> None:
    steps = ((token.kind[:5] == "LEFT_") - (token.kind[:6] == "RIGHT_") for token in tokens)
    if max(accumulate(steps)) > DEEPEST_BRACKETS:
        raise DataError(f"its brackets are more than {DEEPEST_BRACKETS} deep")
    if sum(token.lexeme in (*_OPERATORS, ":", "|") for token in tokens) > MOST_OPERATORS:
        raise DataError(f"it has more than {MOST_OPERATORS} operators")


@contextmanager
def syntax_tree(formula: str, allowed: str = ALLOWED) -> Iterator[Any]:
    """Yield a formula's tree. A `DataError` in the block is reported as the formula's fault."""
    from formulae.parser import ParseError, Parser
    from formulae.scanner import ScanError, Scanner

    if len(formula) > LONGEST_FORMULA:
        raise DataError(f"A formula may have {LONGEST_FORMULA:,} characters, not {len(formula):,}.")
    try:
        _check_size(tokens := Scanner(formula).scan(add_intercept=False))
        parser = Parser(tokens)
        tree = parser.parse()
        if not parser.at_end():
            raise DataError("an operator is missing")
        yield tree
    # formulae lets Python's own errors through, as for an open backtick or a digit such as ².
    except (
        DataError, ParseError, ScanError,
        IndexError, OverflowError, RecursionError, TypeError, ValueError,
    ) as error:  # fmt: skip
        cause = error if isinstance(error, DataError) else "its syntax is wrong"
        quoted = formula[:_QUOTED] + "..." * (len(formula) > _QUOTED)
        raise DataError(f"The formula {quoted!r} cannot be used: {cause}. {allowed}") from None


def distinct_terms(found: Iterable[Term], hierarchical: bool = True) -> list[Term]:
    """Each term once. An interaction needs its main effects, or its coding would be ambiguous."""
    terms = {frozenset(value.text for value in term): term for term in found}
    for names in terms if hierarchical else ():
        for part in combinations(sorted(names), len(names) - 1):
            if part and frozenset(part) not in terms:
                raise DataError(
                    f"it has an interaction without the term {':'.join(part)}. Write * in place "
                    "of : to include it"
                )
    return list(terms.values())


@cache
def parse(formula: str) -> list[Term]:
    with syntax_tree(formula) as tree:
        return distinct_terms(terms_of(tree))


def variables(formula: str) -> list[str]:
    """The columns that a formula reads. This also checks it.

    >>> variables("C(arm) * log(age)")
    ['arm', 'age']
    """
    reads = (name for term in parse(formula) for value in term for name in value.reads)
    return list(dict.fromkeys(reads))
