"""Which of five measures go with a US state's murder rate in 2009? All 32 models, averaged."""

from statsmodels.datasets import statecrime

from bayesformula import bma

states = statecrime.load_pandas().data.drop("District of Columbia")
average = bma("murder ~ hs_grad + poverty + single + white + urban", states)
print(average.summary())
