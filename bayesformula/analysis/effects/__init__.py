"""Effects on the scale of the question: contrasts, and means and slopes over a reference grid."""

from bayesformula.analysis.effects.means import contrast, effect_curve, marginal_means, pairwise, slopes

__all__ = ["contrast", "effect_curve", "marginal_means", "pairwise", "slopes"]
