# Time an R call with its printed summary on each data set, and print a line of figures.
# Usage: Rscript r_peers.R PACKAGES CALL DATA...
# PACKAGES are joined by commas. CALL and each DATA are R code, and CALL may use `data` and `seed`.
# A figure is seconds, or for rstanarm the least bulk ESS per second. The status is 3 if a package is not installed.
args <- commandArgs(TRUE)
for (package in strsplit(args[1], ",")[[1]]) if (!require(package, character.only = TRUE)) quit(status = 3)
pdf(NULL)

seconds <- function() system.time(capture.output(print(summary(fit <<- eval(str2lang(args[2]), globalenv())))))[["elapsed"]]

figures <- numeric()
for (seed in seq_along(args[-(1:2)])) {
  data <- eval(str2lang(args[2 + seed]))
  taken <- seconds()
  if (taken < 1) taken <- seconds()  # A quick call's first run is mostly the loading of code.
  figures[seed] <- if (inherits(fit, "stanreg")) min(apply(as.array(fit), 3, posterior::ess_bulk)) / taken else taken
}
cat("\n", figures, "\n")
