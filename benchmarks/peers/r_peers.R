# Time BMS or rstanarm on one data set. The last line printed is seconds, or effective draws per second.
# Usage: Rscript r_peers.R WORKLOAD DATA.csv FORMULA
args <- commandArgs(TRUE)
data <- read.csv(args[2])

if (args[1] == "subsets") {
  pdf(NULL)
  data <- data[c("y", setdiff(names(data), "y"))]
  run <- function() system.time(BMS::bms(data, mcmc = "enumerate", g = "UIP", user.int = FALSE))[["elapsed"]]
  figure <- median(replicate(3, run()))
} else {
  suppressMessages(library(rstanarm))
  seconds <- system.time(fit <- suppressWarnings(
    stan_glm(as.formula(args[3]), data = data, prior = hs(), refresh = 0, seed = 1, cores = 2)
  ))[["elapsed"]]
  figure <- min(posterior::summarise_draws(posterior::as_draws_array(as.array(fit)), "ess_bulk")$ess_bulk) / seconds
}
cat("\n", figure, "\n")
