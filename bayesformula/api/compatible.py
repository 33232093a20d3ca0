"""Completed frames whose gaps are drawn again under the analyst's model, for `impute` and for `blm`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesformula import priors
from bayesformula.arguments import generator
from bayesformula.arrays import Booleans
from bayesformula.design import Design, Spec, build_design
from bayesformula.design.formula import Bar
from bayesformula.design.groups import group_terms
from bayesformula.design.input_table import InputTable
from bayesformula.design.layout import Layout
from bayesformula.engines.laplace.following import Follower
from bayesformula.errors import quoted
from bayesformula.families import Gaussian
from bayesformula.families.base import Family
from bayesformula.families.censored import Censored
from bayesformula.imputation.compatible import CompatibleChain, widened
from bayesformula.imputation.frames import Memory, checksum, filled
from bayesformula.imputation.variables import Variable, usable
from bayesformula.model import Model
from bayesformula.model.groups import group_priors
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior.settings import Settings
from bayesformula.progress import progress_bar

_CYCLES = 20  # for each frame; more than without a model, since a gap may keep its value for several
_FLAT = 100.0  # the sd of absorbed effects, in sds of the response


@dataclass(frozen=True, eq=False)
class Analyst:
    """The model that the imputations must suit. Any noise model is left out of it, and its slopes are ``Weak()``."""

    formula: str
    family: Family
    weights: Any = None

    def design(self, frame: Any) -> Design:
        family = self._plain_family
        return build_design(
            self.formula,
            frame,
            weights=self.weights,
            columns=family.columns,
            side_formulas=family.side_formulas,
            implied_intercept=family.implies_intercept,
            weighing=family.weighing,
        )

    @property
    def _plain_family(self) -> Family:
        return self.family.with_noise(()) if isinstance(self.family, Gaussian) else self.family

    def features(self, spec: Spec, names: Sequence[str]) -> dict[str, str]:
        """The parts of the model that linear regressions among the columns `names` miss, in words under their keys."""

        def plain(label: str) -> bool:
            factor = spec.factors.get(label) or spec.numbers[label]
            subject = factor.recipe.expression.subject
            if subject is None or subject not in names:
                return False
            has_levels = factor.levels is not None and len(factor.levels) > 2
            return not (has_levels and factor.recipe.inputs[subject].kind in ("number", "time"))

        parts = [] if plain(spec.response) else [f"the response {spec.response}"]
        parts += [term.name for term in spec.terms if len(term.factors) > 1 or not plain(term.factors[0])]
        parts += [*spec.offsets, *(term.name for term in spec.groups), *(f"the absorbed {g}" for g in spec.absorbed)]
        found = {f"{spec.response} ~ {part}": part for part in parts}
        if type(self.family) is not Gaussian:  # so that no term acts linearly
            family = self._plain_family
            found |= {f"{spec.response} ~ {x}, {family}": f"the family {family}" for x in ("1", *spec.layout.factors)}
        return found

    def continued(
        self, frames: Sequence[Any], designs: Sequence[Design], settings: Settings
    ) -> tuple[Sequence[Any], str]:
        """The frames that `blm` should fit, with what its summary must say about them."""
        memory = Memory.recalled(frames)
        tables = [InputTable(frame) for frame in frames]
        spec = designs[0].spec
        reads = spec.reads(response=True, noise=True)
        # A column that was added or replaced is new to the imputations. If all have changed, the rows have.
        unchanged = [name for name in reads if memory and checksum(tables[0].column(name)) in memory.checksums]
        known = memory.known if memory and unchanged == reads else []
        features = self.features(spec, unchanged or reads)
        unknown = ", ".join(dict.fromkeys(words for key, words in features.items() if key not in known))
        if not unknown:
            return frames, ""
        names = [name for name in (*(memory.names if memory else ()), *reads) if all(name in t.names for t in tables)]
        checksums = {name: {checksum(table.column(name)) for table in tables} for name in names}
        gaps = {}
        if memory:
            intact = [name for name in memory.gaps if name in checksums and checksums[name] <= set(memory.checksums)]
            gaps = {name: memory.flags(name, len(tables[0].index)) for name in intact}
        names = [name for name in checksums if name in gaps or len(checksums[name]) == 1]
        if foreign := [name for name in reads if name not in names]:
            return frames, (
                f"The values of {quoted(foreign)} differ between the frames, and are not as impute() returned them. "
                f"Unless they were imputed with regard to {unknown}, the estimates may be biased, mostly towards zero. "
                "Filter rows and compute columns before impute(), or in the formula, and pass its list as it is."
            )
        if gaps.keys().isdisjoint(reads):
            return frames, ""
        rng = generator(settings.seed, tuple(sorted({number for name in gaps for number in checksums[name]})))
        note = f"The gaps were drawn again under this model, as the imputations took no account of {unknown}."
        return self.redrawn(frames, names, gaps, rng, settings.progress), note

    def redrawn(
        self,
        frames: Sequence[Any],
        names: Sequence[str],
        gaps: dict[str, Booleans],
        rng: np.random.Generator,
        progress: bool | None,
    ) -> list[Any]:
        """Each frame starts a chain over the columns `names`, and the end of that chain gives a new frame.

        The model does not say how a response of several columns divides among them, so those get their gaps back.
        """
        table = InputTable(frames[0])
        rows = np.arange(len(table.index))
        left = self.design(frames[0]).spec.left.recipe.inputs
        emptied = {name: np.where(gaps[name], -1, rows) for name in left if len(left) > 1 and name in gaps}
        model = self._model(self.design(filled(frames[0], emptied)))
        design, spec, used = model.design, model.spec, model.design.positions
        missing = {name: flags[used] for name, flags in gaps.items()}
        numbers = set(spec.reads(response=False, noise=True)) - set(spec.column_levels)
        read = {**design.rows.columns, **{x: widened(design, x, missing[x]) for x in missing if x in numbers}}
        columns = [read.get(name) or table.column(name).take(used) for name in names]
        variables = [
            Variable.of(column, missing.get(column.name), factor=column.name in spec.column_levels)
            for column in columns
            if column.missing is None
        ]
        further = {name: column.values[design.n :] for name, column in read.items()}
        places = np.concatenate([used, len(rows) + np.arange(max(map(len, further.values())))])
        redrawn: list[Any] = []
        with one_blas_thread(), progress_bar(progress, "Imputing under the model", "frames") as advance:
            chain = CompatibleChain(usable(variables), read, design, Follower(model, rng), rng)
            for frame in frames:
                chain.restart(InputTable(frame))
                if not redrawn:
                    chain.untie(first=chain.read)
                for _ in range(_CYCLES):
                    chain.cycle()
                sources = {one.name: rows.copy() for one in chain.incomplete}
                for one in chain.incomplete:
                    sources[one.name][used] = places[chain.sources[one]]
                redrawn.append(filled(frame, sources | emptied, further))
                advance(1, len(frames))
        return redrawn

    def _model(self, design: Design) -> Model:
        """It has the form that the Laplace engine takes: a density for each row, and no absorbed factors."""
        family = self._plain_family.for_response(design)
        family.check(design)
        family.check_rows(design)
        if isinstance(family, Gaussian):
            family = Censored(family)  # of which no row need be censored
        spec = design.spec
        if not spec.absorbed:
            return Model.of(design, family, priors.Weak(), {})
        bars = (Bar((), True, (name,), True) for name in spec.absorbed)
        groups = tuple(term for bar in bars for term in group_terms(bar, spec.factors, spec.groupings))
        layout = Layout.of(
            [term.factors for term in spec.terms], True, spec.factors, False, spec.layout.implied_margins
        )
        design = replace(design, spec=replace(spec, layout=layout, groups=(*spec.groups, *groups), absorbed=()))
        flat = dict.fromkeys(spec.absorbed, _FLAT * family.bind(design).typical_sd)
        return Model.of(design, family, priors.Weak(), group_priors(flat, design.spec))
