"""The sampler of latent Gaussian models: one driver, and a target for each kind of likelihood."""
