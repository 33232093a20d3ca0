"""t errors against normal ones, on Brownlee's (1965) 21 days of a chemical plant."""

from statsmodels.datasets import stackloss

from bayesformula import blm, noise, summary_table

days, formula = stackloss.load_pandas().data, "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC"
fits = {"normal": blm(formula, days), "t(3)": blm(formula, days, noise=noise.StudentT(3))}
print(summary_table(fits))

print("\nThe days that count least:")
print(fits["t(3)"].row_weights.nsmallest(4).round(2))
