"""Which posterior moments do not exist, though those of the draws always do.

A scale that sets the spread of r directions of the data has a likelihood that falls like scale⁻ʳ. With its
prior's own decay added, that is the order below which it has moments. It matters with very few rows or levels.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.groups import Group
from bayesformula.distributions.sampled import HeavyScale
from bayesformula.numerics.algebra import unit_columns

HIGHEST = 2  # of the moments that are reported
_ROUND_OFF = 1e-9  # in columns of unit length


def heavy_group_scales(groups: Sequence[Group], flat: Floats, x: Callable[[str], Floats]) -> Iterator[HeavyScale]:
    """The group sds that lack a variance, beside the `flat` directions of β. X is built only if needed."""
    for group in groups:
        for effect, (name, sd) in enumerate(zip(group.names, group.sds, strict=True)):
            if group.levels - flat.shape[1] + sd.decay > HIGHEST:
                continue
            mimicked = _mimicked(x(group.predictor) @ flat, group, effect)
            order = group.levels - mimicked.shape[1] + sd.decay
            if order <= HIGHEST:
                yield HeavyScale(order, (group.sd_name(name),), flat @ mimicked)


def _mimicked(columns: Floats, group: Group, effect: int) -> Floats:
    """The combinations of some columns that one of a group's effects can stand in for."""
    z = (group.codes[:, None] == np.arange(group.levels)) * group.values[:, [effect]]
    unit, norms = unit_columns(columns)
    _, singular, right = np.linalg.svd(unit - z @ np.linalg.lstsq(z, unit, rcond=None)[0], full_matrices=False)
    found = right[singular < _ROUND_OFF]
    return np.asarray(np.where(np.abs(found) > _ROUND_OFF, found / norms, 0.0).T)
