"""A row's density given the others and a draw of the scales, with coefficients and effects integrated out.

Importance sampling fails when a row has much say in what is conditioned on, such as the effect of its
own small group. Given the scales those are normal, so only the scales need be reweighted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from bayesformula.analysis.loo.rows import given_others
from bayesformula.analysis.regression import location
from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.inference.algebra import cholesky
from bayesformula.inference.gibbs.products import indicator
from bayesformula.inference.gibbs.run import merged
from bayesformula.inference.gibbs.tiling import Tiling, rotate
from bayesformula.model import Model
from bayesformula.posterior import Draws


@dataclass(frozen=True)
class Integrated:
    """With `everything`, all coefficients and effects go; otherwise only the effects local to a cell of rows.

    Heavy tails are normal given the other rows' precisions, but only if errors are uncorrelated.
    """

    model: Model
    everything: bool

    @cached_property
    def cost(self) -> float:
        """Roughly the element-wise operations for one draw; BLAS does about 20 in the time of one."""
        n, errors, (b, c) = self.model.design.n, self.model.errors, self._widths
        whitening = 4 if errors.correlation.series is None else 30 if errors.correlation.size else n / 4
        algebra = n * (c + 3 * n) / 20 + n * whitening if self._wide else (b + c) * (3 * b + c / 8) + c**3 / n / 10
        return n * ((b + c) * whitening + algebra + (500 if errors.tails.heavy else 20))

    def states(self, which: Integers) -> tuple[Floats, Floats]:
        """θ and the prior's locals, for some of the joint draws."""
        run = self.model.run
        return merged(run.theta[:, run.joint_sweeps])[which], merged(run.local[:, run.joint_sweeps])[which]

    def log_densities(self, which: Integers, rng: np.random.Generator) -> Iterator[Floats]:
        """For some of the joint draws, in chunks of shape (draws, n)."""
        errors, (theta, local) = self.model.errors, self.states(which)
        for part in self._chunks(len(which)):
            draws = self.model.run.posterior.joint.take(which[part])
            columns = self._columns(theta[part], local[part])
            precisions: Floats = np.ones((1, 1))
            if not self.everything:
                columns[:, -1] = self._errors(draws, [place.term for place in self._tiling.local])
            if errors.tails.heavy:
                white = errors.whiten(draws.thetas, self._errors(draws, [])[:, None])[0][:, 0]
                precisions = errors.tails.draw_precisions(draws.thetas["tails"], white / draws.sigma[:, None], rng)
            yield self._log_density(theta[part], columns, precisions)

    def at(self, theta: Floats, local: Floats) -> Iterator[Floats]:
        """The same for any states, given normal errors and `everything`."""
        for part in self._chunks(len(theta)):
            yield self._log_density(theta[part], self._columns(theta[part], local[part]), np.ones((1, 1)))

    def _chunks(self, draws: int) -> Iterator[slice]:
        b, c = self._widths
        return chunks(draws, self.model.design.n * (b + c) * (2 + b) + c**2 * (not self._wide))

    def _log_density(self, theta: Floats, columns: Floats, precisions: Floats) -> Floats:
        errors, problem = self.model.errors, self.model.run.problem
        thetas, sigma = problem.split(theta), problem.sigma(theta)[:, None]
        white = errors.whiten(thetas, columns)[0]
        if errors.tails.heavy:
            white *= np.sqrt(precisions)[:, None]
        solve = self._by_rows if self._wide else self._by_columns
        residual, unexplained, log_root = solve(thetas["correlation"], white)
        unexplained = np.clip(unexplained, 1e-14, 1.0)
        gap = residual / (unexplained * sigma * np.sqrt(precisions))
        log_density = errors.tails.log_convolved(thetas["tails"], gap, (1 / unexplained - 1) / precisions)
        return np.asarray(log_density + log_root - np.log(sigma) - errors.log_sd(thetas))

    # The columns: b local effects, then c others: shared effects, proper and flat coordinates, the response.

    @property
    def _tiling(self) -> Tiling:
        return self.model.run.problem.columns.tiling

    @cached_property
    def _widths(self) -> tuple[int, int]:
        tiling = self._tiling
        others = tiling.width(tiling.shared) + len(self.model.spec.names) if self.everything else 0
        return tiling.width(tiling.local), others + 1

    @property
    def _flat(self) -> int:
        return int(self.model.bound.flat.shape[1]) if self.everything else 0

    @property
    def _wide(self) -> bool:
        return not self._widths[0] and self._widths[1] > self.model.design.n

    @cached_property
    def _unscaled(self) -> Floats:
        design, prior, tiling = self.model.design, self.model.bound, self._tiling
        places = (tiling.local, tiling.shared) if self.everything else (tiling.local,)
        columns = [tiling.columns(some, slice(None)) for some in places if some]
        if not self.everything:
            return np.vstack([*columns, np.zeros(design.n)])
        # Taking the flat columns out of the others changes no prediction, and keeps digits.
        x, root = design.x(), np.sqrt(design.weights)[:, None]
        flat = np.linalg.qr(x @ prior.flat * root)[0]
        others = np.column_stack([x @ prior.basis, design.y - design.offset - x @ prior.centre]) * root
        others -= flat @ (flat.T @ others)
        return np.vstack([*columns, (np.hstack([others[:, :-1], flat, others[:, -1:]]) / root).T])

    def _columns(self, theta: Floats, local: Floats) -> Floats:
        """Scaled so that every coefficient that is not flat is N(0, σ²); shape (S, b + c, n)."""
        problem, tiling, b = self.model.run.problem, self._tiling, self._widths[0]
        columns, roots = np.repeat(self._unscaled[None], len(theta), axis=0), problem.roots(theta)
        rotate(columns, -2, tiling.local, roots)
        if self.everything:
            rotate(columns[:, b:], -2, tiling.shared, roots)
            first = b + tiling.width(tiling.shared)
            columns[:, first : -1 - self._flat] *= problem.scales(theta, local)[..., None]
        return columns

    def _errors(self, draws: Draws, kept: list[int]) -> Floats:
        """y less its location, with the effects of the `kept` terms left in."""
        effects = [values * (term not in kept) for term, values in enumerate(draws.effects)]
        return self.model.design.y - location(self.model.design, draws.coefficients, effects)

    # Two ways to each row's residual, 1 − leverage and log Jacobian, all given the other rows' errors

    def _by_columns(self, theta: Floats, white: Floats) -> tuple[Floats, Floats, Floats]:
        (b, c), leverage = self._widths, np.zeros(white.shape[::2])
        rows, log_root = given_others(self.model.errors.correlation, theta, white)
        gram, rows = white[:, b:] @ white[:, b:].swapaxes(1, 2), rows.copy()
        if b:
            # A Cholesky elimination of the local effects, in all cells at once.
            products = np.stack([self._cell_sums(white[:, j, None] * white) for j in range(b)], axis=1)
            for j in range(b):
                pivot = np.sqrt(1 + products[:, j, j])
                factor = products[:, j, j + 1 :] / pivot[:, None]
                products[:, j + 1 :, j + 1 :] -= factor[:, : b - j - 1, None] * factor[:, None]
                gram -= factor[:, -c:] @ factor[:, -c:].swapaxes(1, 2)
                unit = rows[:, j] / pivot[:, self._tiling.cell]
                rows[:, j + 1 :] -= unit[:, None] * factor[..., self._tiling.cell]
                leverage += unit**2
        proper = np.arange(c - 1 - self._flat)
        gram[:, proper, proper] += 1
        inverse = np.linalg.inv(cholesky(gram[:, :-1, :-1]))
        units, signal = inverse @ rows[:, b:-1], inverse @ gram[:, :-1, -1:]
        leverage += np.einsum("scn,scn->sn", units, units)
        return rows[:, -1] - (signal.swapaxes(1, 2) @ units)[:, 0], 1 - leverage, log_root

    def _by_rows(self, theta: Floats, white: Floats) -> tuple[Floats, Floats, Floats]:
        """From a root B of the rows' precision matrix, with the flat directions projected out."""
        proper, identity = white[:, : -1 - self._flat], np.eye(white.shape[-1])
        lower = cholesky(proper.swapaxes(1, 2) @ proper + identity)
        root = np.stack([linalg.lapack.dtrtri(one, lower=True)[0] for one in lower])
        flat = np.linalg.qr(root @ white[:, -1 - self._flat : -1].swapaxes(1, 2))[0]
        root -= flat @ (flat.swapaxes(1, 2) @ root)
        units, log_root = given_others(self.model.errors.correlation, theta, root)
        residual = (white[:, -1:] @ root.swapaxes(1, 2) @ units)[:, 0]
        return residual, np.einsum("scn,scn->sn", units, units), log_root

    def _cell_sums(self, values: Floats) -> Floats:
        sums = self._indicator @ values.reshape(-1, values.shape[-1]).T
        return np.asarray(sums.T.reshape(*values.shape[:-1], -1))

    @cached_property
    def _indicator(self) -> sparse.csr_array:
        return indicator(self._tiling.cell, self._tiling.cells)
