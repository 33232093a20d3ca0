"""The target under any family whose rows are independent given their linear predictors."""
