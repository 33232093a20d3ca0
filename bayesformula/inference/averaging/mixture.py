"""The averaged posterior as an explicit mixture, with one t part for each model and value of g."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import BLOCK_CELLS, Floats, Integers, blocks
from bayesformula.inference.averaging.problem import Models, Problem
from bayesformula.inference.averaging.spiked import Spiked

MOST_PARTS = 1 << 15
_LIGHT = 1e-6  # parts below this weight are thinned even where there is room


class Thinned(NamedTuple):
    kept: Integers
    weight: Floats
    variance: float  # as if each were drawn on its own: of the mean of anything that lies between 0 and 1


def thin(weight: Floats, most: int) -> Thinned:
    """At most about `most` weights that stand for all, by Fearnhead and Clifford's rule.

    Those above a threshold stay as they are. The rest are laid end to end and read at even steps of that
    size, so that neighbours, which are alike, pool their weight.
    """
    threshold = _LIGHT
    if np.minimum(weight, threshold).sum() > most * threshold:
        heaviest = np.sort(np.partition(weight, -most)[-most:])[::-1]
        candidates = (weight.sum() - heaviest.cumsum() + heaviest) / np.arange(most, 0, -1)
        threshold = max(candidates[np.argmax(heaviest <= candidates)], _LIGHT)
    is_heavy = weight >= threshold
    light = np.where(is_heavy, 0.0, weight)
    running = light.cumsum()
    count = round(running[-1] / threshold)
    step = running[-1] / max(count, 1)
    read = running.searchsorted((np.arange(count) + 0.5) * step)
    kept, where = np.unique(np.concatenate([np.flatnonzero(is_heavy), read]), return_inverse=True)
    pooled = np.bincount(where, np.concatenate([weight[is_heavy], np.full(count, step)]))
    return Thinned(kept, pooled / pooled.sum(), float(light @ (threshold - light)) / 4)


class _Group(NamedTuple):
    """Models with the same number k of slopes."""

    columns: Integers  # (K, k)
    estimate: Floats  # (K, k): by least squares
    q: Floats  # (K,)
    inverse: Floats | None  # (K, k, k): of the triangular factors, where there is room to keep them


@dataclass(frozen=True)
class ModelMixture:
    """Given a part's model and s = g/(1 + g), the slopes are t about s times their least-squares values."""

    problem: Problem
    groups: tuple[_Group, ...]
    model: Integers  # for each part, counted through the groups
    weight: Floats
    shrinkage: Floats  # s
    sigma_squared: Floats  # the squared scale of the t errors
    error: float  # about the most by which thinning has changed a probability

    @classmethod
    def of(cls, problem: Problem, models: Models) -> "ModelMixture":
        """Thin the models, spread each over g, and thin again."""
        chosen = thin(models.weight, MOST_PARTS)
        present = problem.space.columns(models.included(chosen.kept, len(problem.space)))
        sizes = present.sum(axis=1)
        roomy, groups, parts, first = sizes @ sizes <= 8 * BLOCK_CELLS, [], [], 0
        for k in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == k)
            for block in blocks(len(alike), len(problem.root) * (k + 1) + 200):
                members = alike[block]
                columns = present[members].nonzero()[1].reshape(len(members), k)
                response, inverse = _factors(problem.root, columns)
                estimate, q = np.einsum("aij,aj->ai", inverse, response[:, :k]), response[:, k] ** 2
                groups.append(_Group(columns, estimate, q, inverse if roomy else None))
                log_g, given = problem.evidence.nodes(k, q)
                joint = given * chosen.weight[members, None]
                model, node = np.nonzero(joint > 1e-6 * _LIGHT)
                parts.append((model + first, log_g[node], joint[model, node]))
                first += len(members)
        model, log_g, weight = map(np.concatenate, zip(*parts, strict=True))
        final = thin(weight, MOST_PARTS)
        model, log_g = model[final.kept], log_g[final.kept]
        q = np.concatenate([group.q for group in groups])[model]
        sigma_squared = (q + special.expit(-log_g) * (1 - q)) / problem.evidence.df
        error = np.sqrt(chosen.variance + final.variance)
        return cls(problem, tuple(groups), model, final.weight, special.expit(log_g), sigma_squared, error)

    def mean(self) -> Floats:
        """Of the slopes."""
        sizes = [len(group.q) for group in self.groups]
        factors = np.split(
            np.bincount(self.model, self.weight * self.shrinkage, sum(sizes)), np.cumsum(sizes)
        )
        total = np.zeros(self.problem.root.shape[1] - 1)
        for group, factor in zip(self.groups, factors, strict=False):
            np.add.at(total, group.columns, group.estimate * factor[:, None])
        return total

    def linear(self, matrix: Floats, shift: Floats, noise: Floats) -> Spiked:
        """Of ``matrix @ slopes + shift``, plus independent errors of variance σ²·`noise`."""
        centres, leverages = [], []
        for group in self.groups:
            inverse = (
                _factors(self.problem.root, group.columns)[1] if group.inverse is None else group.inverse
            )
            loadings = matrix.T[group.columns]  # (K, k, m)
            whitened = inverse.swapaxes(1, 2) @ loadings
            centres.append(np.einsum("ak,akm->am", group.estimate, loadings))
            leverages.append(np.einsum("akm,akm->am", whitened, whitened))
        centre, leverage = np.concatenate(centres)[self.model], np.concatenate(leverages)[self.model]
        part, owner = np.nonzero(spread := (leverage > 0) | (noise > 0))
        shrinkage, df = self.shrinkage[part], self.problem.evidence.df
        scale = np.sqrt(self.sigma_squared[part] * (shrinkage * leverage[spread] + noise[owner]))
        return Spiked(shift, owner, self.weight[part], shrinkage * centre[spread], scale, df)


def _factors(root: Floats, columns: Integers) -> tuple[Floats, Floats]:
    """Of each model's triangular factor: the response's column, and the inverse of the rest."""
    with_response = np.column_stack([columns, np.full(len(columns), -1)])
    upper = np.asarray(np.linalg.qr(root.T[with_response].swapaxes(1, 2), mode="r"))
    return upper[:, :, -1], np.linalg.inv(upper[:, :-1, :-1])
