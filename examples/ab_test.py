"""An experiment that is read as its rows arrive: does a deductible change how often people see a doctor?

The data are from the RAND Health Insurance Experiment. They carry no dates, so they arrive in random order.
"""

from statsmodels.datasets import randhie

from bayesformula import blm

people = randhie.load_pandas().data.sample(frac=1, random_state=0).rename(columns={"idp": "deductible"})

fit = blm("log1p(mdvis) ~ deductible + disea", people[:100])
print(" rows  effect       95% interval  log Bayes factor")
for end in (200, 400, 800, 1600, 3200, 6400):
    fit = fit.update(people[fit.nobs : end])
    effect, evidence = fit.summary_frame().loc["deductible"], fit.bayes_factor(drop="deductible")
    print(f"{fit.nobs:5} {effect['mean']:7.3f} {effect['lower']:9.3f} {effect['upper']:8.3f} {evidence.log:17.1f}")
