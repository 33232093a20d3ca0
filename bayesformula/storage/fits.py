"""The record of a whole fit: what the user said, the rows or what stands for them, and the posterior."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bayesformula import priors
from bayesformula.analysis import estimates, smooths
from bayesformula.analysis.estimates import typical_variance
from bayesformula.analysis.transforms import notes_to_store
from bayesformula.design import Design, Spec
from bayesformula.design.batches import Memory
from bayesformula.design.spec import SamplingColumns
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.files import destination, installed_version
from bayesformula.model import Model
from bayesformula.model.absorbed import WithinStatistics, projection_of
from bayesformula.model.fingerprint import fingerprint
from bayesformula.model.groups import group_priors
from bayesformula.model.model import weighing_of
from bayesformula.noise.base import chosen
from bayesformula.noise.sampling import sampling_in
from bayesformula.numerics.sufficient import Ends, SufficientStatistics
from bayesformula.posterior import Posterior
from bayesformula.posterior.settings import Settings
from bayesformula.posterior.stored import findings, posterior_record
from bayesformula.presentation.summary import cautions
from bayesformula.priors.base import shared_ends
from bayesformula.storage import archive, designs, format_1
from bayesformula.storage.expressions import Permission, computed_record, gives_fitted_values
from bayesformula.storage.without_rows import cells_record, restored_cells, spec_without_rows

Record = Mapping[str, Any]

#: Makes a posterior from its record, model, settings and findings, and the posteriors that it mixes.
Restore = Callable[[Record, Model, Settings, Record, list[Posterior]], Posterior]

_LIBRARIES = ("bayesformula", "formulaic", "numpy", "pandas", "scipy")
_SPARE_GAPS = 1_000_000
_GAPS_A_ROW = 100


def save(posterior: Posterior, path: object, rows: bool) -> None:
    target = destination(path, "model.fit")
    model = posterior.model
    if rows:
        model.design.require_in_memory("save(rows=True)", "Pass rows=False, which keeps estimates and predictions.")
    spec = model.spec if rows else spec_without_rows(model.design)
    frames = [part for part in posterior.parts if part is not posterior]
    archive.write(
        target,
        {
            "saved_by": {library: installed_version(library) for library in _LIBRARIES},
            "model": _model_record(model, rows),
            "design": designs.spec_record(spec),
            "findings": _findings(posterior, rows),
            "posterior": posterior_record(posterior),
            "frames": [posterior_record(frame) for frame in frames],
            "data": [_data_record(part, spec, rows) for part in posterior.parts],
        },
    )


def restored(record: Record, permission: Permission, restore: Restore) -> Posterior:
    """The spec comes first, so that the whole formula is judged before any of it meets a row."""
    weighing = weighing_of(record["model"]["family"], sampling_in(record["model"]["noise"]))
    if "further" not in record["design"]:
        record = format_1.with_named_formulas(record)
    spec = replace(designs.restored_spec(record["design"], permission), weighing=weighing)
    models = [_model(record, spec, data, permission) for data in record["data"]]
    frames = [
        restore(format_1.with_stacked_sandwich(frame, model), model, _settings(frame, model), {}, [])
        for frame, model in zip(record["frames"], models if record["frames"] else [], strict=True)
    ]
    whole = format_1.with_stacked_sandwich(record["posterior"], models[0])
    posterior = restore(whole, models[0], _settings(whole, models[0]), record["findings"], frames)
    if posterior.centre.shape != (models[0].width,):
        raise ValueError("its posterior is not one of its coefficients")
    return posterior


# What the user said


def _model_record(model: Model, rows: bool) -> Record:
    family = model.family.stated
    noise = family.noise if model.sampling is None else [model.sampling]
    return {
        "family": family,
        "noise": [one if rows else one.without_rows() for one in noise],
        "prior": model.stated_prior,
        "default_prior": model.stated_default,
        "group_prior": {":".join(sorted(key)): prior for key, prior in model.group_priors.items()},
    }


def _model(record: Record, spec: Spec, data: Record, permission: Permission) -> Model:
    try:
        design = designs.restored_design(spec, data["rows"])
    except BayesFormulaError as refusal:
        if not permission.functions:
            raise
        raise _changed(permission, f"cannot be read ({str(refusal).rstrip('.')})") from refusal
    said = record["model"]
    if record["format"] == 1:
        said, data = format_1.explicit(said, design), format_1.with_ends(data, design)
    prior = priors.chosen(said["prior"])
    family = said["family"].for_prior(prior)
    if sampling := sampling_in(said["noise"]):
        design = design.with_spec(sampling=SamplingColumns(sampling.columns, sampling.weighs))
    elif said["noise"]:
        family = family.with_noise(chosen(said["noise"]))
        if design.in_memory and any(one.stage == "correlation" for one in said["noise"]):
            _require_few_gaps(design)
    if any(
        name not in spec.further or text not in (None, spec.further[name].formula)
        for name, text in family.formulas.items()
    ):
        raise ValueError("its family has a formula that its design lacks")
    family = family.for_response(design)
    if family.formulas.keys() != spec.further.keys():
        raise ValueError("its design has a formula that its family lacks")
    design = family.laid_out(design)
    ends = {label: Ends(*map(float, one)) for label, one in data["ends"].items()}
    statistics = replace(_statistics(data["statistics"], design), ends=ends)
    if permission.functions and design.in_memory and not gives_fitted_values(design, family, statistics, data):
        raise _changed(permission, "give other values than were fitted")
    of_groups = group_priors(said["group_prior"] or None, design.spec)
    default = said["default_prior"] and priors.chosen(said["default_prior"])
    return Model(design, family, prior, of_groups, statistics, sampling, prior, stated_default=default).under(prior)


def _require_few_gaps(design: Design) -> None:
    """A series has a step for every input row, and a file can claim any number of those in a few bytes."""
    if (gaps := len(design.rows.input_index) - design.n) > _SPARE_GAPS + _GAPS_A_ROW * design.n:
        raise ValueError(f"it claims {gaps:,} gaps in a series of {design.n:,} rows")


def _changed(permission: Permission, symptom: str) -> archive.Declined:
    return archive.Declined(
        f"With the functions {quoted(permission.functions)}, the stored rows {symptom}. Pass the functions as they "
        "were when the model was fitted."
    )


# The data


def _data_record(posterior: Posterior, spec: Spec, rows: bool) -> Record:
    design = posterior.model.design
    statistics = _statistics_record(posterior.model.statistics)
    ends = posterior.model.statistics.ends
    if rows:
        kept = {"rows": designs.rows_record(design), "computed": computed_record(design)}
    else:
        kept = {"rows": designs.withheld_record(design, spec, _learned(posterior))}
        ends = shared_ends(ends)
        if absorbed := posterior.model.absorbed:
            statistics |= cells_record(absorbed.projection, design.emptied().rows.weighted)
    return {**kept, "statistics": statistics, "ends": {label: list(one) for label, one in ends.items()}}


def _learned(posterior: Posterior) -> Record:
    """All that a model without rows will ask of `Design.learned`, found by asking it of this one."""
    memory = posterior.model.design.memory or Memory({})
    model = replace(posterior.model, design=replace(posterior.model.design, memory=memory))
    with suppress(BayesFormulaError):  # as where a model average has no one prior, or the rows are gone already
        _ = model.bound
    _ = model.further, model.groups, model.design.default_weights, model.regressors.response_sd()
    model.likelihood.remember()
    if model.spec.has_process:
        model.family.stated.for_response(model.design)
    typical_variance(model)
    return memory.facts


def _statistics_record(statistics: SufficientStatistics) -> dict[str, Any]:
    record = {"root": statistics.root, "n": statistics.n, "log_weights": 2 * statistics.log_det}
    if isinstance(statistics, WithinStatistics):
        record |= {"before_absorbing": _statistics_record(statistics.raw), "on_levels": statistics.on_levels}
    return record


def _statistics(record: Record, design: Design) -> SufficientStatistics:
    if record["root"].shape[1] != len(design.spec.names) + 2:
        raise ValueError("its cross-products are not those of its coefficients")
    plain = record["root"], record["n"], record["log_weights"] / 2
    if "on_levels" not in record:
        return SufficientStatistics(*plain)
    projection = projection_of(design) if design.in_memory else restored_cells(record, design.spec)
    return WithinStatistics(*plain, _statistics(record["before_absorbing"], design), projection, record["on_levels"])


# What was learned


def _settings(record: Record, model: Model) -> Settings:
    """Version 0.2.0 gave every fit the same empty stream. Only a fit whose draws are stored has to keep it."""
    stream = tuple(record["settings"]["stream"])
    if not stream and record["form"] in ("mixture", "sandwich"):
        stream = (fingerprint(model),)
    return Settings(**record["settings"] | {"stream": stream})


def _findings(posterior: Posterior, rows: bool) -> Record:
    """What a summary reads from the rows; see `posterior.stored.findings`."""
    shares = estimates.r_squared(posterior)
    return {
        "r_squared": shares and list(shares),
        "sizes": findings(posterior).get("sizes") or estimates.sample_sizes(posterior.model),
        "edf": smooths.effective_df(posterior).tolist(),
        "basis_notes": [note.text for note in smooths.basis_notes(posterior)],
        "missed_means": [] if rows else [note.text for note in notes_to_store(posterior)],
        "cautions": cautions(posterior, estimates.summary_frame(posterior, 0.05)),
    }
