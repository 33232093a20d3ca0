"""Approximate posteriors, for the two cases in which sampling is too slow. Each ends as a `Run` of draws."""
