"""Multiple imputation by chained equations.

A `chain` visits each variable and draws its gaps from a `regression`. A `compatible` chain also obeys the analyst's
model. `tables` makes the variables, and the completed frames, which remember enough for `blm` to run one later.
"""
