"""The Gaussian and log-normal families, with σ and the noise models."""
