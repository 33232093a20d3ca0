"""Firms as a sample from a population: how investment follows market value (Grunfeld, 1958)."""

from statsmodels.datasets import grunfeld

from bayesformula import blm, noise

years = grunfeld.load_pandas().data
fit = blm("log(invest) ~ log(value) + center(year) + (1 | firm)", years, noise=noise.AR(time="year", by="firm"))
print(fit.summary())
print(fit.group_effects("firm")[["mean", "lower", "upper"]].round(2))

print("\nNext year, for a firm that was seen and for one that was not:")
next_year = {"firm": ["IBM", "another"], "year": [1955, 1955], "value": [1000, 1000]}
print(fit.get_prediction(next_year).summary_frame().round(2))
