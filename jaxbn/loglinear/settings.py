"""The default model's hand-set constants, grouped by the stage that uses them.

Compiled kernels read them once, when they are traced. Numbers that only guard against rounding, or set a padded size,
stay beside the code that they serve.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32


def fixed_key() -> UInt32[Array, "2"]:
    """The raw key of every random draw within a fit. It is fixed, so that the same table gives the same model."""
    return jnp.ones(2, jnp.uint32)


# The canonical order, and the functions of one feature: `canonical` and `basis`.

COLOUR_REFINEMENTS = 3
"""States that are still alike after so many passes are, in practice, interchangeable."""
MOST_FACTORS = 6
"""A column is a product of at most so many functions. Each further one multiplies the size of its table."""
OFF_SCALE_VARIANCE = 4.0
"""The prior variance of a state that is off its feature's scale, where that of the whole smooth effect is 1.

It is larger because such a state, a special code or a blank, need not resemble any other.
"""

# The mixture that describes the features: `mixture`.

GAP_COMPONENTS = 32
"""The mixture that says what gaps are likely to hold has so many components. More are finer, and slower."""
EM_STEPS = 30
"""EM takes this fixed number of steps, which bounds its time."""
EM_ROWS = 2**13
"""A larger table is represented by a sample of so many rows, which bounds the time of a step."""
LEAST_COMPONENT_SD = 0.15
"""An ordered feature's least standard deviation in a component, on the standard scale, so that none collapses."""
SEED_SD = 0.7
"""The same in the first step. It is wide, since a component then has only its seed row."""
SEED_CLASS_LOG_ODDS = 10.0
"""In the first step, the log-odds for a row to join a seed of its own class, so that components start in one class."""
UNSMOOTHED_STATES = 4
"""An ordered feature with at most so many states keeps its counts, which a bell would distort."""

# Whether a column's blank is evidence: `blanks`.

BLANK_EFFECT_VARIANCE = 2.0
"""The prior variance of a blank's effect on the log-odds, if it has one."""
BLANK_PRIOR_ODDS = 0.2
"""The odds that some column of a table has gaps that are evidence. They are shared among the columns with gaps."""
BLANK_TEST_ROWS = 2**13
"""A large table is judged on so many rows, which bounds the time."""
BLANK_EXTRA_ROWS = 2**10
"""Up to so many of each column's blanks are judged as well, so that rare ones are not sampled away."""

# The prior on the weights: `shrinkage`.

EFFECT_SDS = {"all": 2.0, "order": 1.5, "term": 1.5, "column": 0.5, "smoothness": 0.4, "feature's smoothness": 0.3}
"""Each grouping of the columns, with the standard deviation of its effects on their log variances.

A larger one lets the data move a group further from its base. These are u and v in docs/model.md.
"""
INTERCEPT_LOG_VARIANCE = 3.0
"""It is large, so that the class shares are hardly shrunk."""
MAIN_EFFECT_LOG_VARIANCE = -1.0
"""The base of a whole main effect, which is shared among its functions."""
FURTHER_FEATURE_LOG_VARIANCE = -3.0
"""This is added to a smooth term's base for each feature after the first, so that deeper terms start smaller."""
RULE_LOG_VARIANCE = 0.0
"""The base of a rule, however many conditions it has. A term's constrained rules share it."""
MOST_LOG_VARIANCE = 9.0
"""This cap keeps the weights finite for separable classes."""

# Fitting the weights and their prior by turns: `regression` and `posterior`.

MOST_HELD_NUMBERS = 2**28
"""A device holds a matrix of up to so many numbers, which take 1 GB. A larger one is built again for each product."""
FADING_SHARE = 0.25
"""In the sample of rows for the curvature, this share of the draws fades out. More is steadier, and less efficient."""
MOST_TURNS = 24
"""A fit that needs more turns is reported as not converged."""
FINAL_PRIOR_UPDATES = 12
"""The final fit updates the prior in at most so many turns, which leaves the rest for the weights to settle."""
NEWTON_STEPS = 4
"""A turn takes at most so many steps, before the preconditioner and the prior are renewed."""
ROUGH_TOLERANCE = 0.02
"""While the prior still moves, Newton steps stop at a gain of this share of the loss, since the optimum moves too."""
FINAL_TOLERANCE = 2e-4
"""The same under the last prior, whose weights are kept."""
PRIOR_TOLERANCE = 1e-3
"""The prior is settled when an update changes the loss by less than this share."""
LOSS_OFFSET = 25
"""This is added to the summed loss wherever a gain is compared with it, since separable classes take it to zero."""
SOLVER_STEPS = 40
"""The most steps of conjugate gradients. A whitened system seldom needs ten."""
LEAST_SIGNED_WEIGHT = 5e-5
"""The least size of a weight whose sign is constrained, so that rounding cannot reverse a flat stretch."""
CONTRARY_Z = 3.0
"""There is a notice if the rows run against a monotone constraint by this many standard errors."""

# Searching for interactions: `selection` and `search`.

SEARCH_ROWS = 2**16
"""Columns are chosen on at most this many rows, which bounds the time. The final fit has them all."""
SEARCH_ROUNDS = 6
"""Each round can deepen a column by one feature, and costs a fit."""
ROUND_PRIOR_UPDATES = 4
"""A round updates the prior at most so often, since its fit only has to guide the search."""
LEAST_ROUND_PROGRESS = 0.03
"""The search ends with a round that lowers the log loss by less than this share."""
LEAST_WORTH = 0.05
"""Columns that are worth less are kept only while the padded size has room to spare."""
TIE_BREAK = 0.01
"""Each column's gain and worth are raised by a fixed share below this, which is far above their rounding errors."""
INTERACTING_FUNCTIONS = 6
"""Interactions use only this many of an ordered feature's functions, the smoothest, which have most of its variance."""
COARSE_CUTS = 7
"""A constrained feature's interaction has so many cuts of each ordered feature. Its columns grow with their square."""
PARENT_COLUMNS = 128
"""So many smooth columns are tried as parents, and as many rules. A round's work grows with parents times partners."""
PARTNER_FUNCTIONS = 1024
"""So many functions are tried as a parent's next factor."""
TRIED_VARIANCES = np.exp(np.arange(-7, 6, 1.5, dtype=np.float32))
"""A new term's size is unknown, so it is tried at each of these prior variances."""
PLAUSIBLE_VARIANCE_INDEX = 4
"""The place among `TRIED_VARIANCES` of an interaction that would matter: a variance of about a third."""
SEARCH_CHUNK_ROWS = 256
"""The score tests sum over at least so many rows at a time, or adding up the chunks would take most of the time."""

# Which candidates enter, and how large the graph may grow: `admission`.

LIKELY_PAIRS = 24
"""At most so many pairs of unordered features are taken as likely to interact, since each needs a table."""
LIKELY_PAIR_STATES = 32
"""Features with more categories are in no likely pair, since the table would be large and sparse."""
LIKELY_PAIR_LEAST_GAIN = -3.0
"""A likely pair enters unless the log Bayes factor for a plausible interaction is below this."""
LEAST_GAIN = 0.02
"""Any other term needs at least this log Bayes factor, however little noise there is."""
MOST_ROUND_TERMS = 64
"""At most so many terms enter in one round, apart from likely pairs. Each was tested without the others."""
MOST_GRAPH_CELLS = 2**18
"""The search grows a graph to at most so many cells, which bounds the time of inference."""
GRAPH_CELLS_PER_ROW = 16
"""A small table gets a smaller graph: past `ALWAYS_ALLOWED_CELLS`, no more than so many cells for each row."""
ALWAYS_ALLOWED_CELLS = 2**16
"""A graph may have so many cells, however few the rows."""
CHEAP_GRAPH_CELLS = 2**14
"""Past so many cells, a graph leaves too little room for the hidden variable's states, so cells become dearer."""
FREE_TABLE_CELLS = 512
"""While cells are cheap, a term may add a table of this size whatever it gains."""
CHEAP_CELLS_PER_GAIN = 2**19
"""While cells are cheap, a term may also add so many, times the share of the log loss that it gains."""
DEAR_CELLS_PER_GAIN = 2**17
"""The same once they are dear."""

# The hidden variable, and the edges between correlated features: `hidden` and `links`.

SHARP_NOISE = 0.35
"""The classes count as hardly overlapping if the log loss is below this share of their entropy."""
FEW_HIDDEN_STATES = 16
"""So many states do where the classes overlap."""
MANY_HIDDEN_STATES = 64
"""So many are needed where they hardly overlap."""
LINKED_HIDDEN_STATES = 8
"""Where edges join the most correlated features, more states gain nothing."""
HIDDEN_SIZES = (1, 4, 8, 16, 32, 64)
"""The hidden variable has one of these few sizes, so that tables share compiled kernels."""
MOST_NETWORK_CELLS = 2**19
"""The hidden variable multiplies the tables' cells, up to this many."""
ROWS_PER_HIDDEN_STATE = 12
"""With fewer, the components would begin to show which rows were in training."""
LEAST_LINK_CORRELATION = 0.5
"""A link needs this correlation within the classes. The hidden variable can carry a weaker one."""
MOST_LINKS = 24
"""Each link adds to the time that compiling takes."""
FULLY_SMOOTHED_ROWS = 300
"""Up to so many rows, smoothing makes each class normal. With more, it falls with their fourth root."""
SOFTENING_POWER = 0.3
"""This power widens the starting components, which would otherwise repeat what the links say."""

# Fitting the features' distribution, g in docs/model.md: `pool`, `cliques` and `features`.

POOL_ROWS = 2**15
"""A training table is represented by so many rows, repeated or sampled, so that all sizes share compiled kernels."""
RARE_STATE_ROWS = 30
"""States are asked about in proportion to their rows up to about so many, and beyond that to the square root."""
ENTRY_PRIOR_ROWS = 5
"""So many rows are added to both sides of an entry's ratio, so that a thin one starts near independence."""
SMALL_CLIQUE = 3
"""The most features of a clique that has a free potential for each entry. A larger one could list the rows."""
ADAM_STEPS = 200
"""Adam takes this fixed number of steps, which bounds its time, while its rate falls to zero."""
ADAM_OPTIONS = {"b2": 0.95, "eps": 1e-4}
"""The large epsilon keeps parameters that hardly matter from wandering."""
ADAM_RATE = 0.1
"""The first learning rate, which is about the most that a log potential moves in one step.

At twice this, the steps overshoot: the fit is no better, and it magnifies rounding errors up to 100,000 times.
"""
CHECK_BATCHES = 24
"""After the steps of Adam, so many more batches are only predicted, to measure the misfit that is left."""
ONE_VALUE_WEIGHT = 3.0
"""The weight of the rows that know one value. Their targets have no noise, and users look them up."""
MASKED_WEIGHT_WITHOUT_HIDDEN = 0.3
"""The weight of the rows that keep a random share, if g has no hidden variable and so cannot suit every loss."""
GENERATIVE_WEIGHT = 0.03
"""The weight of the rows' own log likelihood beside that of their classes. More costs accuracy on the classes."""
CLASS_SHARE_WEIGHT = 3.0
"""The weight of the class shares, which an empty row must get. It is reached gradually, or it would stall the rest."""
PARAMETER_PRECISION = 0.02
"""The precision of a weak normal prior on every parameter, which holds g near its start."""
CLASS_SHARE_TOLERANCE = 0.05
"""Class shares that end this close, in logs, are made exact by the intercept."""
LEAST_ENTRY_LOG = -40.0
"""The least log probability of an entry in its likeliest class, which leaves float32 room for the other classes."""
TINY = 1e-18
"""This keeps sums of potentials off zero. Its square, which gradients meet, still fits in float32."""

# The intervals: `mccl`, `unshrunk`, `projection`, `drawn_networks` and `remainder`.

FEWEST_DRAWS = 50
"""Where draws of the weights are too dear to make all that were asked for, their number is a multiple of this."""
UNSHRUNK_FACTOR = 16.0
"""For effects and contrasts, the prior's fitted variances are multiplied by this."""
FREE_FACTOR = 32.0
"""A main effect then has at least this times its base. For a category that is a standard deviation of 3.4 or more in
the log-odds. With half of it, one odd category was covered 91% of the time. More widens effects that are confounded."""
CHOSEN_FACTOR = 4.0
"""The factor for the centre of an interaction's interval, whose width is that of the weaker prior."""
UNSHRUNK_TOLERANCE = 0.05
"""That fit stops after a step that gains less log likelihood. Such a step is under a third of a standard error."""
MODE_STEPS = 40
"""A fit under a fixed prior takes at most this many Newton steps. Once it is near, each cuts the error to a quarter."""
PROJECTION_STEPS = 1000
"""Draws are moved inside monotone constraints in at most so many steps. Millions of rows need a few hundred."""
PROJECTION_TOLERANCE = 0.01
"""Those steps stop when none moves a weight by more than about this share of its standard error."""
BALANCING_STEPS = 25
"""A drawn network is balanced in at most so many steps, which bounds the time."""
BALANCING_TOLERANCE = 1e-3
"""Balancing stops when a step gains less than this."""
BALANCING_CLASS_SHARE_WEIGHT = 100.0
"""The weight of the class shares against the fit to the features, in balancing."""
WAVES = 112
"""The Gaussian process's kernel is represented by so many random cosines (Rahimi and Recht 2007)."""
NOISE_COLUMNS = 16
"""So many columns of white noise show what the residuals give where nothing is left out."""
KERNEL_PRECISION = 2.0
"""The kernel's inverse squared length scale, in the standard units of the features that matter."""
PROCESS_PRIOR_MEAN = 0.1
"""The mean of the exponential prior on the process's variance, where all features are ordered."""
PROCESS_CATEGORICAL_MEAN = 10.0
"""That mean grows by this times c², where c is the chance that two rows differ in an unordered feature.

c is averaged by relevance. Nothing keeps the interactions of such features smooth, so there is far more room for them,
and a few hundred rows cannot rule them out.
"""
RULED_OUT = 0.025
"""A class whose probability is below this is as good as ruled out."""
