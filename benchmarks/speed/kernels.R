# bnlearn's side of kernels.py. Prints the best seconds for one job. Arguments: the job, a BIF file, the rows, a target.
library(bnlearn)
arguments <- commandArgs(trailingOnly = TRUE)
network <- read.bif(arguments[2])
graph <- bn.net(network)
n <- as.integer(arguments[3])
target <- arguments[4]
rows <- rbn(network, n)
repeats <- max(1, 3e5 %/% n)
if (arguments[1] == "score") {
  classifier <- tree.bayes(rows[1:min(n, 5000), ], target)
  arcs(classifier) <- arcs(graph)
  fitted <- bn.fit(classifier, rows, method = "bayes")
}
job <- switch(arguments[1],
  sample = function() rbn(network, n),
  count = function() bn.fit(graph, rows),
  refit = function() bn.fit(graph, rbn(network, n)),
  score = function() predict(fitted, rows, prob = TRUE)
)
cat("seconds", min(replicate(3, system.time(for (i in 1:repeats) job())[["elapsed"]])) / repeats, "\n")
