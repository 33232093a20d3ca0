"""Time the main calls through pandas, polars, Dask and scikit-learn, on few rows, on many, and on ten times as many."""

from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import pandas as pd
from timing import seconds
from workloads import factor_model

from bayesformula import blm, bma

SIZES = (1000, 200_000, 2_000_000)
FORMULA, BINARY = "y ~ x1 + x2 + x3 + x4 + x5 + g", "high ~ x1 + x2 + x3 + x4 + x5 + g"

Calls = dict[str, Callable[[], object]]


def table_calls(table: Any, finish: Callable[[Any], object] = lambda result: result) -> Calls:
    """The calls on a table of any library. `finish` computes a lazy result."""
    fit, logistic = blm(FORMULA, table), blm(BINARY, table, family="binomial")
    begun = blm(FORMULA, table.tail(200))
    return {
        "`blm` and summary": lambda: str(blm(FORMULA, table).summary()),
        "`blm` and summary, binomial": lambda: str(blm(BINARY, table, family="binomial").summary()),
        "`bma` and summary": lambda: str(bma(FORMULA, table).summary()),
        "`update`": lambda: begun.update(table),
        "`predict`": lambda: finish(fit.predict(table)),
        "`predict`, binomial": lambda: finish(logistic.predict(table)),
        "`get_prediction`": lambda: finish(fit.get_prediction(table).summary_frame()),
        "`avg_slopes`": lambda: str(fit.avg_slopes("x1")),
    }


def polars_calls(data: pd.DataFrame) -> Calls:
    import polars

    return table_calls(polars.from_pandas(data))


def dask_calls(data: pd.DataFrame) -> Calls:
    import dask.dataframe

    return table_calls(dask.dataframe.from_pandas(data, npartitions=4).persist(), lambda result: result.compute())


def sklearn_calls(data: pd.DataFrame) -> Calls:
    from bayesformula.sklearn import BayesianClassifier, BayesianRegressor

    x = data.drop(columns=["y", "high"])
    regressor, classifier = BayesianRegressor().fit(x, data["y"]), BayesianClassifier().fit(x, data["high"])
    return {
        "`fit`": lambda: BayesianRegressor().fit(x, data["y"]),
        "`fit`, classifier": lambda: BayesianClassifier().fit(x, data["high"]),
        "`predict`": lambda: regressor.predict(x),
        "`predict(return_std=True)`": lambda: regressor.predict(x, return_std=True),
        "`predict_proba`": lambda: classifier.predict_proba(x),
    }


INTERFACES = {"pandas": table_calls, "polars": polars_calls, "dask": dask_calls, "sklearn": sklearn_calls}


def rows(names: Iterable[str]) -> Iterator[list[str]]:
    """The interface, the call, and its time at each size."""
    frames = [factor_model(n, 5, 8)[1] for n in SIZES]
    frames = [data.assign(high=1 * (data["y"] + 3 * data["x1"].to_numpy()[::-1] > 0)) for data in frames]
    for name in filter(find_spec, names):
        times = [{call: seconds(run) for call, run in INTERFACES[name](data).items()} for data in frames]
        for call in times[0]:
            yield [name, call, *(f"{found[call]:.2g} s" for found in times)]
