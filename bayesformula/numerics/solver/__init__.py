"""The normal distribution of all coefficients and effects given their scales.

A point x holds D dense unknowns and then the effects of each latent term, level by level. Its log likelihood is
bᵀx − xᵀHx/2, and its prior is normal. `plan` decides the order of elimination. `nested` eliminates the effects that
cause no fill-in, and `dense` factorises what is left. `crossed` takes over where that would be too large, and
`whitening` turns a factorisation into a map from standard normal values.
"""
