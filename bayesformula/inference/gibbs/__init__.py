"""The sampled route: one sweep for every prior, noise model and group term."""
