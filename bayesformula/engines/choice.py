"""The one place where an engine is chosen."""

from dataclasses import dataclass, replace

from bayesformula.engines.base import Engine
from bayesformula.engines.conjugate.posterior import ConjugateEngine
from bayesformula.engines.latent.engine import LatentEngine
from bayesformula.engines.latent.gaussian.guards import require_normal_tails
from bayesformula.engines.latent.restricted import Restricted
from bayesformula.engines.sandwich.engine import SandwichEngine
from bayesformula.engines.variational.engine import VariationalEngine
from bayesformula.errors import BayesFormulaError, suggestion
from bayesformula.families.base import Family
from bayesformula.model import Model
from bayesformula.model.fingerprint import fingerprint
from bayesformula.model.refusals import refusing_improper
from bayesformula.posterior import Cost, Posterior
from bayesformula.posterior.settings import Settings

#: ``method="auto"`` takes the first that applies.
ENGINES: tuple[Engine, ...] = (
    ConjugateEngine(),
    LatentEngine("gibbs"),
    VariationalEngine(),
    LatentEngine("laplace"),
    LatentEngine("importance"),
    LatentEngine("hmc"),
    SandwichEngine(),
)


@dataclass(frozen=True)
class Chooser:
    """The `Fitter` that chooses among `ENGINES`."""

    settings: Settings

    def __post_init__(self) -> None:
        methods = ["auto", *(method for engine in ENGINES for method in engine.methods)]
        if not isinstance(self.settings.method, str) or self.settings.method not in methods:
            asked = self.settings.method
            raise BayesFormulaError(f"There is no method {asked!r}. {suggestion(asked, methods)}")

    def require_partitionable(self, family: Family) -> None:
        """Refuse a Dask frame that no engine could fit, before a pass over it is wasted."""
        family.require_partitionable()
        if self.settings.method != "variational":
            require_normal_tails(family)

    def fit(self, model: Model) -> Posterior:
        with refusing_improper(model):
            return self._engine(model).fit(model, self)

    def own(self, model: Model) -> "Chooser":
        return Chooser(replace(self.settings, stream=(fingerprint(model),)))

    def usual(self) -> "Chooser":
        return Chooser(replace(self.settings, seed=Settings.seed, draws=Settings.draws, chains=Settings.chains))

    def related(self, *stream: int, method: str = "auto", brief: bool = False, draws: int | None = None) -> "Chooser":
        own = self.settings
        return Chooser(
            replace(own, method=method, draws=draws or own.draws, stream=(*own.stream, *stream), brief=brief)
        )

    def cost(self, model: Model) -> Cost:
        return self._engine(model).cost(model, self)

    def integrator(self, posterior: Posterior) -> Restricted | None:
        return Restricted.of(posterior)

    def _engine(self, model: Model) -> Engine:
        asked = self.settings.method
        able = {method: engine for engine in ENGINES if engine.takes(model) and (method := engine.applies(model))}
        if asked == "auto":
            return next(iter(able.values()))
        if asked not in able:
            raise BayesFormulaError(
                f"method={asked!r} does not apply to this model. Use {next(iter(able))!r}, or 'auto'."
            )
        return able[asked]
