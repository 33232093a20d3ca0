"""Effects on the scale of the question: contrasts, and means and slopes over a reference grid or the rows."""
