"""Multiple imputation by chained equations.

A `chain` visits each of the `variables` and draws its gaps from a `regression`. A `compatible` chain also obeys the
analyst's model, and the `frames` remember enough for `blm` to run one later.
"""
