"""Fit, summarise, test and plot: investment by eleven US firms, 1935-1954 (Grunfeld, 1958).

The plots go to the folder output/.
"""

from pathlib import Path

from statsmodels.datasets import grunfeld

from bayesformula import blm

fit = blm("invest ~ value + C(firm)", grunfeld.load_pandas().data)
print(fit.summary())

print("\nDo the firms differ, given their market value?")
print(fit.bayes_factor("invest ~ value"))

print("\nDo the errors look as the model assumes?")
checks = fit.ppc()
print(checks.drop(columns="note").round(3), *filter(None, checks["note"]), sep="\n")

output = Path("output")
output.mkdir(exist_ok=True)
fit.plot.residuals().savefig(output / "residuals.png")
fit.plot.ppc().savefig(output / "ppc.png")
print(f"\nThe plots are in {output.resolve()}")
