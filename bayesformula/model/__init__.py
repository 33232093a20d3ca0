"""A design, a prior and a noise model put together, and sent down the route that suits them."""

from bayesformula.model.model import Model, compressed
from bayesformula.model.settings import Settings

__all__ = ["Model", "Settings", "compressed"]
