"""Reading a formula with formulaic, whatever its columns are called."""

import keyword
import re
from collections.abc import Sequence
from typing import Any
from unicodedata import is_normalized

import formulaic
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term


class Aliases:
    """Plain stand-ins for the names that Python or formulaic would read as something else."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def of(self, name: str) -> str:
        if name.isidentifier() and not keyword.iskeyword(name) and is_normalized("NFKC", name):
            return name
        self._names += [name] * (name not in self._names)
        return f"jaxols_column_{self._names.index(name)}"

    def column(self, alias: str) -> str:
        found = re.fullmatch(r"jaxols_column_(\d+)", alias)
        return self._names[int(found[1])] if found else alias

    def restore(self, text: str) -> str:
        """The name of a term or a column, with backticks only inside an expression."""
        text = re.sub(r"(?<![^:])jaxols_column_\d+(?=$|[:[])", lambda m: self.column(m[0]), text)
        return re.sub(r"jaxols_column_\d+", lambda m: f"`{self.column(m[0])}`", text)


def parse(text: str, others: Sequence[Any]) -> tuple[list[Term], list[Term], Aliases]:
    """The outcomes and the predictors. A `.` stands for the `others`."""
    if not isinstance(text, str):
        raise TypeError(f'formula must be a string such as "y ~ x", got {type(text).__name__}')
    aliases = Aliases()
    plain = re.sub("`([^`]*)`", lambda quoted: aliases.of(quoted[1]), text)
    # Formulaic also takes a name such as `a.b` without backticks.
    bare = set(re.findall(r"[^\W\d][\w.]*", plain))
    available = [name if name in bare else aliases.of(str(name)) for name in others]
    try:
        parsed = formulaic.Formula(plain, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {aliases.restore(str(error))}") from None
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, SimpleFormula) for side in sides) or not sides[0]:
        raise ValueError(f'formula must be "outcomes ~ predictors", in two parts; got {text!r}')
    left, right = ([*(side or ())] for side in sides)
    if any(len(term.factors) != 1 or not term.degree for term in left):
        raise ValueError(f"Outcomes must be columns or expressions joined by +; got {text!r}")
    return left, right, aliases


def factors_of(terms: list[Term]) -> list[Factor]:
    every = (factor for term in terms for factor in term.factors)
    return [f for f in dict.fromkeys(every) if f.eval_method is not Factor.EvalMethod.LITERAL]
