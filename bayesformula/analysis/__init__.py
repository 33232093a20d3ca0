"""Questions asked of a fitted `Model`: estimates, predictions, checks and tests."""
