# Write data sets of R's packages as FOLDER/NAME.csv, with the levels of their factors in FOLDER/NAME.levels.csv.
# Usage: Rscript export.R FOLDER NAME=DATA...
# Each DATA is R code. A data set whose package is not installed is skipped.
args <- commandArgs(TRUE)
for (job in args[-1]) try({
  data <- droplevels(as.data.frame(eval(str2lang(sub("^[^=]*=", "", job)))))
  stem <- file.path(args[1], sub("=.*", "", job))
  found <- lapply(data, levels)
  write.csv(data, paste0(stem, ".csv"), row.names = FALSE)
  write.csv(
    data.frame(column = rep(names(found), lengths(found)), level = as.character(unlist(found))),
    paste0(stem, ".levels.csv"), row.names = FALSE)
})
