"""Models of the errors, for ``noise=``. One of each kind may be combined in a list."""

from bayesformula.namespace import show_public_names
from bayesformula.noise.ar import AR
from bayesformula.noise.base import Noise
from bayesformula.noise.covariance import Covariance
from bayesformula.noise.heteroscedastic import Heteroscedastic
from bayesformula.noise.sampling import Clustered, Survey
from bayesformula.noise.student import StudentT
from bayesformula.noise.unstructured import Unstructured

__all__ = ["AR", "Clustered", "Covariance", "Heteroscedastic", "Noise", "StudentT", "Survey", "Unstructured"]
show_public_names(__name__)
