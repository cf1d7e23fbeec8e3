# bnlearn's side of simulation.py: seconds for one replicate of rbn and bn.fit. Argument: alarm.bif.
library(bnlearn)
alarm <- read.bif(commandArgs(trailingOnly = TRUE)[1])
graph <- bn.net(alarm)
loop <- function() system.time(for (i in 1:300) bn.fit(graph, rbn(alarm, 1000)))[["elapsed"]] / 300
cat("replicate", min(replicate(3, loop())), "\n")
