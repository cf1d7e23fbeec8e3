# The audit's peers in R. The arguments are "mgcv" or "BART", and a CSV file.
# Fits to the rows that have a y, and prints the probability and its 95% interval for each of the other rows.
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[2])
train <- rows[!is.na(rows$y), ]
cases <- rows[is.na(rows$y), ]
features <- setdiff(names(rows), "y")
set.seed(0)

if (arguments[1] == "mgcv") {
  smooth <- sapply(train[features], function(x) length(unique(x)) > 10)
  terms <- ifelse(smooth, sprintf("s(%s, k = 5)", features), features)
  fit <- mgcv::bam(reformulate(terms, "y"), family = binomial, data = train, discrete = any(smooth))
  found <- predict(fit, cases, se.fit = TRUE)
  ends <- plogis(cbind(found$fit, found$fit - 1.96 * found$se.fit, found$fit + 1.96 * found$se.fit))
} else {
  fit <- dbarts::bart(train[features], train$y, cases[features], ntree = 75, nskip = 250, verbose = FALSE)
  draws <- pnorm(fit$yhat.test)
  ends <- cbind(colMeans(draws), t(apply(draws, 2, quantile, c(0.025, 0.975))))
}
write.table(ends, row.names = FALSE, col.names = FALSE)
