"""The default model: MCCL in log-linear form, where it is concave, so that its prior and errors can be computed.

The model is a Bayesian logistic regression, held exactly as a Bayesian network. docs/model.md states it in equations.
`terms` runs the stages that choose the columns, and `fit` runs the others as pure functions. `settings` has their
constants. `mccl` keeps a fit for a classifier, which runs the last two stages only when something needs them.

1. `canonical` sorts the table, and `basis` makes functions of single features. `columns` multiplies those into the
   regression's columns, and `mixture` says what the gaps in the `sample` are likely to hold.
2. `posterior` fits the weights (`regression`) and their prior (`shrinkage`) by turns.
3. `selection` adds interactions in rounds: `search` tests candidates, and `admission` lets some into the `graph`.
4. `distribution` fits the `features` to a `pool` of rows, with a `hidden` variable and further `links`.
   `cliques` and `entries` do its sums, and turn the result into a network's tables.
5. `laplace`, `drawn_networks` and `remainder` give the errors behind the intervals, and `projection` keeps those
   inside any monotone constraints. `unshrunk` gives effects and contrasts errors of their own.

A study traces the same `fit`. `held` gives it terms without a search, and `limit` says what unlimited rows would give.

Some words have one meaning throughout:

- A function is of one feature. A column of the regression is a product of functions, which are its factors. Its term
  is the set of their features, and it is a rule if the functions are conditions such as "age is over 40".
- A score is a class's log probability given a row, up to a constant.
- A column's worth ranks it among the others: see `shrinkage.worth`.
- An entry is a state of each feature in one table, and a cell is an entry with a class.
"""
