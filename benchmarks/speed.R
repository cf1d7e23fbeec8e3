# bnlearn's side of speed.py. Arguments: alarm.bif, the binned letter table, its TAN edges, a file for results.
library(bnlearn)
paths <- commandArgs(trailingOnly = TRUE)
best <- function(name, work) cat(name, min(replicate(3, system.time(work())[["elapsed"]])), "\n")

alarm <- read.bif(paths[1])
rows <- rbn(alarm, 1e6)
best("sample", function() rbn(alarm, 1e6))
best("count", function() bn.fit(bn.net(alarm), rows))

letter <- read.csv(paths[2], colClasses = "factor")
graph <- tree.bayes(letter, "class")
arcs(graph) <- as.matrix(read.csv(paths[3]))
fitted <- bn.fit(graph, letter, method = "bayes")
many <- letter[rep(seq_len(nrow(letter)), 50), ]
best("tan", function() predict(fitted, many, prob = TRUE))
writeLines(as.character(predict(fitted, letter)), paths[4])
