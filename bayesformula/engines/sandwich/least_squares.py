"""The sandwich under normal errors."""

from collections.abc import Iterator

import numpy as np

from bayesformula.arrays import Floats, placed
from bayesformula.distributions.marginals import SigmaMixture
from bayesformula.engines.sandwich.estimate import Sandwich, clusters_of
from bayesformula.engines.sandwich.leverage import corrected
from bayesformula.engines.sandwich.working import WorkingRows
from bayesformula.errors import ImproperPosteriorError
from bayesformula.model import Model
from bayesformula.noise.sampling import Sampling
from bayesformula.normal.solution import Spectrum
from bayesformula.numerics.algebra import solve_upper
from bayesformula.priors import Reference

_FEWEST_DF = 3  # of σ, which then has a mean and an sd


def least_squares_sandwich(model: Model, sampling: Sampling) -> Sandwich:
    """With z = (y − Xβ)√w/σ, a row's scores are z·√w·x/σ for β and z² − mean z² for log σ."""
    design = model.design
    statistics = model.statistics
    p = len(model.spec.names)
    model.regressors.require_independent(statistics.x, model.spec.names, str(sampling))
    spectrum = Spectrum.of(statistics, model.under(Reference()).bound)
    if spectrum.df < 1 or not spectrum.rss:
        raise ImproperPosteriorError(
            f"The model fits the response perfectly, which leaves {sampling} no residuals. Remove terms or add rows."
        )
    centre, directions = spectrum.axes
    sigma = np.sqrt(spectrum.rss / spectrum.df)
    clusters = clusters_of(model)

    def scores() -> Iterator[tuple[slice, Floats]]:
        for rows, (x, y, weights) in placed(model.rows()):
            residuals = (y - x @ centre) / sigma
            # A row counts in σ by its sampling weight. Its precision weight only rescales its residual.
            counts = 1.0 if design.sampling_weights is None else weights
            of_sigma = weights * residuals**2 - counts * spectrum.df / design.n
            yield rows, np.column_stack([(weights * residuals)[:, None] * (x @ directions), of_sigma])

    variance = clusters.variance(scores(), p + 1)
    variance *= sampling.least_squares_factor(design, clusters, statistics.absorbed_rank)
    of_log_sigma = variance[p, p] / (2 * spectrum.df) ** 2 * clusters.df / max(clusters.df - 2, 1)
    # σ² is scaled inverse χ² with that variance of log σ, which is 1/(2·df), but no surer than under the model.
    df = max(1 / max(2 * of_log_sigma, 1 / spectrum.df), _FEWEST_DF)
    whitener = solve_upper(directions, np.eye(p)) / sigma
    scale = SigmaMixture(np.ones(1), np.array([sigma]), df)
    if not sampling.corrects_leverage or not p:
        return Sandwich(centre, whitener, variance[:p, :p], clusters, clusters.df, scale)
    variance, leverages = corrected(WorkingRows.of(model, centre, whitener, sigma), clusters)
    return Sandwich(centre, whitener, variance, clusters, clusters.df, scale, leverages=leverages)
