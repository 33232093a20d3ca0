"""Chained equations (van Buuren, 2007): each column with gaps is drawn in turn, given all the others.

A gap takes its value from an observed row of its column, its *source*, so dtypes and bounds are kept. Each step first
draws the parameters of its regression, which makes the imputations proper in Rubin's (1987) sense.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import combinations, permutations

import numpy as np
from scipy import linalg, special
from scipy.sparse import csgraph

from bayesformula.arrays import Booleans, Floats, Integers, log_sum
from bayesformula.imputation.regression import Predictors, Regression
from bayesformula.imputation.skew import log_density
from bayesformula.imputation.tables import Variable, predictors_of

_NEIGHBOURS = 0.1  # the share of the rows, on each side of a gap's fitted value, that may lend it a residual
_FEWEST = 5  # such rows, where the window narrows
_BLUR = 0.3  # the sd of the noise in a lent residual, over that of its neighbours; it fills in the tails
_TIED = 0.6  # the squared correlation above which two columns that are both missing would hold each other in place
_MOST_PATTERNS = 8  # of the gaps in a set of tied columns, as each pattern needs regressions of its own
_MANY_LEVELS = 10  # beside a wide factor, one with more is drawn by Bayes' rule too
_CONCENTRATIONS = np.geomspace(1e-3, 1e4, 15)  # of a Dirichlet prior: from one factor nested in another to no relation
_NESTED = 0.05  # the most that a factor may vary within the levels of a nested one, as a share of what chance gives
_UNLIKELY = 5.0  # the least that chance must give, as it then leaves no variation about once in a thousand tables
_EXCLUDED = -1e3  # the log chance of a level that a nested factor rules out; it is finite, as all levels may be
_SELECTIVE = 2.0  # the rows times the variance of their propensities, below which a wrong regression does little harm
_NEWTON = 3  # draws of a propensity's regression, which bring it to its mode
_INTERACTING = 5  # the most columns whose slopes may change with the propensity
_CHANGING = 0.05  # the p-value under which they are taken to do so
_MOST_PROPENSITY = 0.95  # a quantile of the observed rows, beyond which too few are left to learn from
_JITTER = 1e-6  # is added to correlations, so that exact copies do not break the algebra

Step = tuple[Variable, Integers, frozenset[Variable]]  # a variable, some of its gaps, and the variables to ignore


class Chain:
    """The current `sources` of each variable's rows, with the regressions that redraw them."""

    def __init__(self, variables: Sequence[Variable], rng: np.random.Generator) -> None:
        self.rng = rng
        self.n = len(variables[0].gaps)
        self.sources = {
            one: np.where(one.gaps, rng.choice(one.observed, self.n), np.arange(self.n)) for one in variables
        }
        self.incomplete = [one for one in variables if one.gaps.any()]
        self.steps: list[Step] = [(one, np.flatnonzero(one.gaps), frozenset()) for one in self.incomplete]
        self._regressions: dict[Hashable, Regression] = {}
        self._propensities: dict[Hashable, tuple[Floats, Integers] | None] = {}
        pairs = permutations([one for one in variables if one.levels], 2)
        self._nested = {pair: cells for pair in pairs if (cells := _nesting(*pair)) is not None}

    def cycle(self) -> None:
        """Redraw every gap once."""
        for variable, rows, ignored in self.steps:
            self.sources[variable][rows] = self.redrawn(variable, rows, ignored)

    def redrawn(self, variable: Variable, rows: Integers, ignored: frozenset[Variable]) -> Integers:
        """New sources for some gaps come from a regression on the rows that have a value.

        A regression is never quite right, and errs most in rows unlike those that it was fitted to. So where the gaps
        are such rows, its slopes may change with the propensity to be a gap, which makes it doubly robust.
        """
        others = self._others(variable, ignored)
        seen, predictors = variable.observed, self.predictors(others)
        if propensity := self._propensities.get((variable, ignored)):
            chances = _chances(predictors.x @ propensity[0], seen)
            further = (chances - chances.mean()) / (chances.std() or 1) * predictors.x.T[propensity[1]]
            predictors = self.predictors(others, list(further[..., None]))
        if variable.levels:
            chances = self.log_chances(variable, others, predictors, seen, rows)
            return variable.nearest_donors(draw_index(chances + self.exclusions(variable, rows, ignored), self.rng))
        regression, values = self.regression((variable, ignored), predictors), variable.values[seen].astype(float)
        regression.draw_linear(predictors.take(seen), values, self.rng)
        means = predictors.times(regression.drawn)
        errors = lent(means[seen], values, means[rows], 1, self.rng)
        return variable.nearest_donors(means[rows] + errors[:, 0])

    def _others(self, variable: Variable, ignored: frozenset[Variable]) -> list[Variable]:
        return [one for one in self.sources if one is not variable and one not in ignored]

    def exclusions(self, factor: Variable, rows: Integers, ignored: frozenset[Variable]) -> Floats:
        """Return log chances, shape (rows, levels), that keep nested factors, such as school and district, in step."""
        total = np.zeros((len(rows), factor.levels))
        for (inner, outer), cells in self._nested.items():
            other, possible = (outer, cells.T) if factor is inner else (inner, cells)
            if factor in (inner, outer) and other not in ignored:
                total += _EXCLUDED * ~possible[other.values[self.sources[other][rows]].astype(int)]
        return total

    def untie(self, first: Collection[Variable] = ()) -> None:
        """Arrange the steps so that columns which nearly determine each other are drawn as one block.

        Where a row lacks both a column and its copy, each would only ever repeat the other. So the earlier one is
        drawn without regard to the later one, which then follows it. Those that are named `first` are earlier.
        Each step then learns the propensity of its gaps.
        """
        self.steps = []
        for tied in self._tied_sets():
            tied.sort(key=lambda one: (one not in first, one.levels > 0))
            gaps = np.column_stack([one.gaps for one in tied])
            patterns, which, counts = np.unique(gaps, axis=0, return_inverse=True, return_counts=True)
            patterns[np.argsort(-counts)[_MOST_PATTERNS:]] = False
            for j, variable in enumerate(tied):
                later = patterns[which, j + 1 :]
                for pattern in np.unique(later[variable.gaps], axis=0):
                    rows = np.flatnonzero(variable.gaps & (later == pattern).all(axis=1))
                    self.steps.append((variable, rows, frozenset(tied[j + 1 + k] for k in np.flatnonzero(pattern))))
        for variable, _, ignored in self.steps:
            x = self.predictors(self._others(variable, ignored)).x
            self._propensities[variable, ignored] = _propensity(variable, x, self.rng)

    def _tied_sets(self) -> list[list[Variable]]:
        """Two columns are tied by the same gaps, or by a high canonical correlation, alone or given the others."""
        narrow = [one for one in self.sources if (not one.wide or one in self.incomplete) and one.levels != 1]
        blocks = [one.columns[self.sources[one]] for one in narrow]
        bases = [linalg.orth(block - block.mean(axis=0), _JITTER) for block in blocks]
        owners = np.arange(len(narrow)).repeat([basis.shape[1] for basis in bases])
        whole = np.hstack([np.zeros((self.n, 0)), *bases])
        correlations = whole.T @ whole + _JITTER * np.eye(len(owners))
        # Partial correlations are mostly noise unless the rows far outnumber the columns.
        matrices = [correlations, np.linalg.inv(correlations)] if self.n > 2 * len(owners) else [correlations]
        spans = {one: np.flatnonzero(owners == j) for j, one in enumerate(narrow)}
        tied = np.zeros((len(self.incomplete),) * 2, bool)
        for (i, one), (j, other) in combinations(enumerate(self.incomplete), 2):
            if one in spans and other in spans and (one.gaps & other.gaps).any():
                close = max(_squared_correlation(matrix, spans[one], spans[other]) for matrix in matrices) > _TIED
                tied[i, j] = close or np.array_equal(one.gaps, other.gaps)
        count, sets = csgraph.connected_components(tied)
        return [[self.incomplete[j] for j in np.flatnonzero(sets == number)] for number in range(count)]

    def predictors(self, variables: Iterable[Variable], further: Sequence[Floats] = ()) -> Predictors:
        return predictors_of({one: self.sources[one] for one in variables}, self.n, further)

    def regression(self, key: Hashable, predictors: Predictors) -> Regression:
        """A regression is kept from one cycle to the next under its key."""
        key = key, len(predictors.owners)
        if key not in self._regressions:
            self._regressions[key] = Regression(predictors.owners)
        return self._regressions[key]

    def log_chances(
        self, factor: Variable, others: Sequence[Variable], predictors: Predictors, fitted: Integers, rows: Integers
    ) -> Floats:
        """A regression on the `fitted` rows gives the log chances of each level in some `rows`, less a constant.

        Given the other levels' logits, one level of a multinomial regression is logistic (Holmes and Held, 2006).
        """
        # Bayes' rule assumes more of the other columns, so it serves only where regressions would have few events.
        if factor.wide or (factor.levels > _MANY_LEVELS and any(one.wide for one in others)):
            return self._discriminants(factor, others, fitted, rows)
        seen, unseen, codes = (
            predictors.take(fitted),
            predictors.take(rows),
            factor.values[self.sources[factor][fitted]],
        )
        regressions = [self.regression((factor, *others, level), predictors) for level in range(factor.levels)]
        logits = np.array([seen.times(one.drawn) for one in regressions])
        for level in range(factor.levels <= 2, factor.levels):  # of two levels, the first keeps a logit of zero
            offset = -log_sum(np.delete(logits, level, axis=0))
            regressions[level].draw_logistic(seen, 1.0 * (codes == level), offset, self.rng)
            logits[level] = seen.times(regressions[level].drawn)
        return np.column_stack([unseen.times(one.drawn) for one in regressions])

    def _discriminants(self, factor: Variable, others: Sequence[Variable], fitted: Integers, rows: Integers) -> Floats:
        """Return log p(level) + log p(the other columns | level), shape (rows, levels), at a draw of the parameters.

        As in the general location model (Olkin and Tate, 1961), each other column is a regression on the factor and
        the columns before it. Factors of many levels, and those in which this one is nested, come first and have a
        table of shares instead. A skewed number is described by its normal scores, and comes before the other numbers.
        """
        codes = factor.values[self.sources[factor]].astype(int)
        counts = np.bincount(codes[fitted], minlength=factor.levels)
        total = np.tile(np.log(self.rng.gamma(counts)), (len(rows), 1))
        outer = [one for one in others if (factor, one) in self._nested]
        earlier = [one for one in others if one.levels > _MANY_LEVELS or one in outer]
        for one in earlier:
            theirs = one.values[self.sources[one]].astype(int)
            known = np.flatnonzero(~(factor.gaps | one.gaps)) if one in outer else fitted  # imputed rows would blur it
            table = np.bincount(theirs[known] * factor.levels + codes[known], minlength=one.levels * factor.levels)
            total += _log_shares(table.reshape(one.levels, -1), self.rng)[theirs[rows]]

        def at_each_level(drawn: Floats, predictors: Predictors) -> Floats:
            is_apart = predictors.z.shape[1] == factor.levels
            effects = drawn[-factor.levels :] if is_apart else drawn[1 : 1 + factor.levels]
            return np.asarray((predictors.take(rows).times(drawn) - effects[codes[rows]])[:, None] + effects)

        further: list[Floats] = []
        later = [one for one in others if one not in earlier]
        for one in sorted(later, key=lambda one: (not one.levels, one.normal_scores is None)):
            predictors, values = self.predictors([factor, *earlier], further), one.values[self.sources[one]]
            further.append(one.columns[self.sources[one]])
            if not one.levels:
                regression = self.regression((factor, *others, "column", one), predictors)
                scores = further[-1] if one.normal_scores is None else one.normal_scores[self.sources[one]]
                regression.draw_linear(predictors.take(fitted), scores[fitted, 0], self.rng)
                residuals = (scores[:, 0] - predictors.times(regression.drawn))[fitted]
                errors = scores[rows] - at_each_level(regression.drawn, predictors)
                total += log_density(errors, residuals, residuals, self.rng)
            # Each level of a factor is a logistic regression among the rows that have no earlier level.
            for level in range(one.levels - 1):
                left, events = fitted[values[fitted] >= level], 1.0 * (values == level)
                regression = self.regression((factor, *others, "column", one, level), predictors)
                regression.draw_logistic(predictors.take(left), events[left], np.zeros(len(left)), self.rng)
                logits = at_each_level(regression.drawn, predictors)
                total += (values[rows, None] >= level) * (events[rows, None] * logits - np.logaddexp(0, logits))
        return total


def _propensity(variable: Variable, x: Floats, rng: np.random.Generator) -> tuple[Floats, Integers] | None:
    """Regress the gaps on x, and pick its columns that best predict the values, whose slopes may then change.

    That widens the intervals, so it gives None if gaps are spread evenly or a number shows no such change.
    """
    (n, p), seen = x.shape, variable.observed
    predictors = Predictors(x, np.zeros((n, 0)), np.arange(p))
    regression = Regression(predictors.owners)
    for _ in range(_NEWTON):
        regression.draw_logistic(predictors, 1.0 * variable.gaps, np.zeros(n), rng)
    chances, values = _chances(x @ regression.mode, seen), variable.columns[seen]
    if n * chances.var() <= _SELECTIVE + p * variable.gaps.var():
        return None
    picked = np.append(0, 1 + np.argsort(-np.abs(x[seen, 1:].T @ values).max(axis=1))[:_INTERACTING])
    bases = (linalg.orth(columns[seen]) for columns in (x, np.hstack([x, chances[:, None] * x[:, picked]])))
    before, after = (np.var(values - basis @ (basis.T @ values)) + _JITTER for basis in bases)
    changes = special.chdtrc(len(picked), (len(seen) - p) * np.log(before / after)) < _CHANGING
    return (regression.mode, picked) if variable.levels or changes else None


def _chances(logits: Floats, seen: Integers) -> Floats:
    return np.asarray(special.expit(logits.clip(max=np.quantile(logits[seen], _MOST_PROPENSITY))))


def _nesting(inner: Variable, outer: Variable) -> Booleans | None:
    """Flag the pairs of levels that may go together, if one factor has gaps and all but determines the other.

    Variation is measured by Gini's sum of squares. A level that was never seen with the other factor may go with any.
    """
    both = np.flatnonzero(~(inner.gaps | outer.gaps))
    if not 0 < len(both) < len(inner.gaps):
        return None
    pairs = inner.values[both] * outer.levels + outer.values[both]
    table = np.bincount(pairs, minlength=inner.levels * outer.levels).reshape(inner.levels, -1)
    sizes = table.sum(axis=1, keepdims=True)
    within = len(both) - np.sum(table**2 / sizes.clip(1))
    by_chance = (len(both) - np.count_nonzero(sizes)) * (1 - np.sum((table.sum(axis=0) / len(both)) ** 2))
    return (table > 0) | (sizes == 0) if by_chance > _UNLIKELY and within < _NESTED * by_chance else None


def _log_shares(table: Integers, rng: np.random.Generator) -> Floats:
    """Draw the log shares within each column of a table of counts, under a Dirichlet prior about the overall shares.

    Its concentration is drawn from the Dirichlet-multinomial likelihood, so a sparse table is taken to show only as
    much association as chance would not.
    """
    overall = (table.sum(axis=1) + 0.5) / (table.sum() + 0.5 * len(table))
    filled, _ = cells = table.nonzero()
    grid = _CONCENTRATIONS[:, None]
    of_cells = special.gammaln(grid * overall[filled] + table[cells]) - special.gammaln(grid * overall)[:, filled]
    of_totals = special.gammaln(grid) - special.gammaln(grid + table.sum(axis=0))
    shapes = table + _CONCENTRATIONS[draw_index(of_cells.sum(axis=1) + of_totals.sum(axis=1), rng)] * overall[:, None]
    # Gamma(a) is Gamma(a + 1)·U^(1/a), whose logarithm cannot underflow.
    logs = np.log(rng.gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
    return np.asarray(logs - log_sum(logs))


def lent(
    fitted: Floats, values: Floats, means: Floats, count: int, rng: np.random.Generator, logged: bool = False
) -> Floats:
    """Each of some gaps' `means` gets `count` residuals of rows with a similar mean (Schenker and Taylor, 1996).

    So the errors need be neither normal nor equally spread. The rows that lend residuals are a bootstrap sample, as
    the distribution of the errors is uncertain too. Where the values are `logged`, or nearly so, a mean that is too
    high at one end would throw gaps far out, so the windows narrow towards the ends.
    """
    n = len(values)
    lenders = rng.integers(n, size=n)
    lenders = lenders[fitted[lenders].argsort()]
    residuals = (values - fitted)[lenders]
    # A gap is placed anywhere among equal means, lest a few rows serve a whole cell of some factors.
    first, last = (fitted[lenders].searchsorted(means[:, None], side) for side in ("left", "right"))
    places = rng.integers(first, last, size=(len(means), count), endpoint=True)
    widest = int(np.ceil(max(_NEIGHBOURS * n, np.sqrt(n))))
    reach = np.minimum(places, n - places).clip(_FEWEST, widest) if logged else widest
    main, one, other = residuals[
        rng.integers((places - reach).clip(0), (places + reach).clip(max=n), (3, *places.shape))
    ]
    return np.asarray(np.sqrt(1 - _BLUR**2) * main + _BLUR * (one - other) / np.sqrt(2))


def nearest(among: Floats, targets: Floats) -> Integers:
    """Each target gets the position of the nearest value."""
    order = among.argsort(kind="stable")
    return np.asarray(order[((among[order[1:]] + among[order[:-1]]) / 2).searchsorted(targets)])


def draw_index(log_weights: Floats, rng: np.random.Generator) -> Integers:
    """The largest of some Gumbel variables draws a position along the last axis."""
    return np.asarray(np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=-1))


def _squared_correlation(matrix: Floats, one: Integers, other: Integers) -> float:
    """It is the largest canonical one between two sets of columns. An inverse covariance gives the partial one."""
    cross = matrix[np.ix_(one, other)]
    product = np.linalg.solve(matrix[np.ix_(one, one)], cross) @ np.linalg.solve(matrix[np.ix_(other, other)], cross.T)
    return float(np.linalg.eigvals(product).real.max(initial=0))
