"""The target under normal errors, where coefficients and effects integrate out, and under their scale mixtures."""
