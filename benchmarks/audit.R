# The maximum likelihood side of audit.py, with Wald intervals. It writes a row for each data set and quantity.
for (package in c("MASS", "survival", "nlme", "lme4", "mgcv", "glmmTMB", "metafor", "survey", "sandwich")) {
  suppressMessages(library(package, character.only = TRUE))
}
given <- as.list(commandArgs(TRUE))
names(given) <- c("file", "formula", "call", "null", "compared")
f <- as.formula(given$formula)

clustered <- function(fit, by) {
  attr(fit, "variance") <- vcovCL(fit, cluster = by, type = "HC1")
  attr(fit, "df") <- min(sapply(as.data.frame(by), function(column) length(unique(column)))) - 1
  fit
}

quantile_fit <- function(f, d, q, se) {
  fit <- quantreg::rq(f, q, d)
  structure(fit, variance = summary(fit, se = se, covariance = TRUE)$cov, df = nrow(d) - length(coef(fit)))
}

quantities <- function(d) {
  environment(f) <- environment()
  fit <- eval(parse(text = given$call))
  b <- if (inherits(fit, "glmmTMB")) fixef(fit)$cond else if (inherits(fit, "merMod")) fixef(fit) else coef(fit)
  if (inherits(fit, "multinom")) b <- setNames(c(t(b)), make.unique(rep(colnames(b), nrow(b))))
  v <- attr(fit, "variance")
  if (is.null(v)) v <- if (inherits(fit, "glmmTMB")) vcov(fit)$cond else as.matrix(vcov(fit))
  v <- v[seq_along(b), seq_along(b), drop = FALSE]
  df <- c(attr(fit, "df"), if (class(fit)[1] %in% c("lm", "svyglm")) df.residual(fit), Inf)[1]
  rows <- function(name, value, se) {
    data.frame(name, estimate = value, lower = value - qt(0.975, df) * se, upper = value + qt(0.975, df) * se)
  }
  found <- rows(sub("^intrcpt$", "Intercept", names(b)), b, sqrt(diag(v)))

  tested <- grepl(paste0("^", gsub(":", "[^:]*:", given$null), "[^:]*$"), names(b))
  if (any(tested) && !grepl("|", given$null, fixed = TRUE)) {
    wald <- b[tested] %*% solve(v[tested, tested], b[tested]) / sum(tested)
    found <- rbind(found, rows("p", pf(wald, sum(tested), df, lower.tail = FALSE), 0))
  }
  if (!inherits(fit, "lm")) return(found)

  # Means have intervals on the scale of the link, and averages those of the delta method.
  link <- family(fit)
  columns <- function(new) {
    if (inherits(fit, "gam")) return(predict(fit, new, type = "lpmatrix"))
    right <- delete.response(terms(fit))
    model.matrix(right, model.frame(right, new, xlev = fit$xlevels, na.action = na.pass))
  }
  means <- function(new) {
    x <- columns(new)
    eta <- drop(x %*% b)
    cbind(link$linkinv(eta), link$mu.eta(eta) * x)
  }
  delta <- function(name, m) rows(name, m[, 1], sqrt(rowSums((m[, -1, drop = FALSE] %*% v) * m[, -1, drop = FALSE])))
  x <- columns(d[d$predicted > 0, ])
  shown <- delta(paste("row", d$predicted[d$predicted > 0]), cbind(x %*% b, x))
  shown[-1] <- lapply(shown[-1], link$linkinv)
  found <- rbind(found, shown)
  name <- given$compared
  if (name == "population") {
    mean <- svymean(~y, fit$survey.design)
    found <- rbind(found, rows("average", coef(mean), c(SE(mean))))
  } else if (name != "none") {
    binary <- all(d[[name]] %in% c(0, 1, NA))
    at <- function(value) means(replace(d, name, if (binary) value else d[[name]] + value))
    found <- rbind(found, delta("average", t(colMeans(at(1) - at(0), na.rm = TRUE))))
  }
  found
}

data <- read.csv(given$file)
each <- lapply(split(data, data$set), function(d) {
  tryCatch(cbind(set = d$set[1], suppressMessages(suppressWarnings(quantities(d)))), error = function(e) NULL)
})
none <- data.frame(set = -1, name = "none", estimate = 0, lower = 0, upper = 0)
write.csv(rbind(none, do.call(rbind, each)), given$file, row.names = FALSE)
