"""Link functions, by their inverses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.distributions.draws import Marginals
from bayesformula.errors import BayesFormulaError, suggestion
from bayesformula.families.latent import OF_LINK

_STEP = 1e-5  # of a central difference in η, which then keeps about ten digits


class Link(NamedTuple):
    """How η becomes a value on the scale of the response."""

    name: str
    inverse: Callable[[Floats], Floats]
    of_mean: Callable[[Floats], Floats]  # the link itself

    def slope(self, eta: Floats) -> Floats:
        """The derivative of the inverse comes from a central difference."""
        return (self.inverse(eta + _STEP) - self.inverse(eta - _STEP)) / (2 * _STEP)


@dataclass(frozen=True)
class Linked:
    """m scalars are known on a link's scale, which keeps their intervals within its range.

    Quantiles pass through the inverse exactly. The mean and sd are those of its tangent, as heavy tails leave none.
    """

    on_link: Marginals
    link: Link

    @property
    def mean(self) -> Floats:
        return self.link.inverse(self.on_link.mean)

    @property
    def sd(self) -> Floats:
        return self.link.slope(self.on_link.mean) * self.on_link.sd

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = self.on_link.interval(alpha)
        with np.errstate(over="ignore"):
            return self.link.inverse(lower), self.link.inverse(upper)

    def exceeds(self, value: Floats | float) -> Floats:
        with np.errstate(all="ignore"):
            within = np.clip(value, *self.link.inverse(np.array([-np.inf, np.inf])))
            return self.on_link.exceeds(self.link.of_mean(within))


IDENTITY = Link("identity", np.positive, np.positive)
LOG = Link("log", np.exp, np.log)


def of_probability(name: str) -> Link:
    """``"logit"``, ``"probit"`` or ``"cloglog"``."""
    return Link(name, OF_LINK[name].cdf, OF_LINK[name].quantile)


def require_link(family: str, link: object, links: Sequence[str]) -> None:
    """Refuse a link that a family does not have."""
    if not isinstance(link, str) or link not in links:
        raise BayesFormulaError(f"{family} has no link {link!r}. {suggestion(link, links)}")
