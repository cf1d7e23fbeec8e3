"""The default model's hand-set constants, as one frozen dataclass, grouped by the stage that uses them.

The code reads them from `current`, and compiled kernels do so once, when they are traced. Numbers that only guard
against rounding, or set a padded size, stay beside the code that they serve.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from jaxbn.core.numerics.compiling import forget_kernels


@dataclass(frozen=True)
class Settings:
    # The canonical order, and the functions of one feature: `canonical` and `basis`.

    colour_refinements: int = 3
    """The number of passes of colour refinement. States that are still alike then are, in practice, interchangeable."""
    most_factors: int = 6
    """The most functions that a column multiplies together. Each further one multiplies the size of its table."""
    off_scale_variance: float = 4.0
    """The prior variance of a state that is off its feature's scale, where that of the whole smooth effect is 1.

    It is larger because such a state, a special code or a blank, need not resemble any other.
    """

    # The mixture that describes the features: `mixture`.

    gap_components: int = 32
    """The number of components in the mixture that says what gaps are likely to hold. More are finer, and slower."""
    em_steps: int = 30
    """EM takes this fixed number of steps, which bounds its time."""
    sample_rows: int = 2**13
    """EM, and the test of blanks, see a sample of this size from a larger table, which bounds their time."""
    least_component_sd: float = 0.15
    """An ordered feature's least standard deviation in a component, on the standard scale, so that none collapses."""

    # Whether a column's blank is evidence: `blanks`.

    blank_effect_variance: float = 2.0
    """The prior variance of a blank's effect on the log-odds, if it has one."""
    blank_prior_odds: float = 0.2
    """The odds that some column of a table has gaps that are evidence. They are shared among the columns with gaps."""
    blank_extra_rows: int = 2**10
    """The most blanks of each column that are judged beside the sample, so that rare blanks are not sampled away."""

    # The prior on the weights: `shrinkage`.

    effect_sds: Mapping[str, float] = field(
        default_factory=lambda: {"all": 2.0, "order": 1.5, "term": 1.5, "category": 2.5, "smoothness": 0.4}
    )
    """Each grouping of the columns, with the standard deviation of its effects on their log variances.

    A larger one lets the data move a group further from its base. These are u and v in docs/model.md.
    """
    many_categories: int = 8
    """In a feature with this number of categories or more, each one's weight has a scale of its own.

    One exception among many alike would otherwise be shrunk toward them. Among a few, the term's scale follows it.
    """
    intercept_log_variance: float = 3.0
    """The log of the intercept's prior variance. It is large, so that the class shares are hardly shrunk."""
    main_effect_log_variance: float = -1.0
    """The base log variance of a whole main effect. That variance is shared among the effect's functions."""
    further_feature_log_variance: float = -3.0
    """This is added to a smooth term's base for each feature after the first, so that deeper terms start smaller."""
    most_log_variance: float = 9.0
    """The cap on a column's log variance, which keeps the weights finite for separable classes."""

    # Fitting the weights and their prior by turns: `regression` and `posterior`.

    most_held_numbers: int = 2**28
    """The size of the largest matrix that a device holds, which takes 1 GB. A larger one is rebuilt for each
    product."""
    fading_share: float = 0.25
    """In the sample of rows for the curvature, this share of the draws fades out. More is steadier, and less
    efficient."""
    most_turns: int = 40
    """The most turns of a fit, each of which takes one Newton step. A fit that needs more has not converged."""
    final_prior_updates: int = 12
    """The most turns in which the final fit updates the prior. The other turns are left for the weights to settle."""
    rough_tolerance: float = 0.02
    """A round of the search ends with a step that gains less than this share of the loss."""
    final_tolerance: float = 2e-4
    """The same for the final fit, whose weights are kept."""
    prior_tolerance: float = 1e-3
    """The prior is settled when an update changes the loss by less than this share."""
    loss_offset: int = 25
    """This is added to the summed loss wherever a gain is compared with it, since separable classes take it to zero."""
    solver_steps: int = 40
    """The most steps of conjugate gradients. A whitened system seldom needs ten."""
    least_signed_weight: float = 5e-5
    """The least size of a weight whose sign is constrained, so that rounding cannot reverse a flat stretch."""
    contrary_z: float = 3.0
    """There is a notice if the rows run against a monotone constraint by this many standard errors."""

    # Searching for interactions: `selection` and `search`.

    search_rows: int = 2**16
    """Columns are chosen on at most this many rows, which bounds the time. The final fit has them all."""
    search_rounds: int = 6
    """The most rounds of the search. Each can deepen a column by one feature, and costs a fit."""
    round_prior_updates: int = 4
    """The most updates of the prior in one round. A few will do, since that fit only has to guide the search."""
    least_round_progress: float = 0.03
    """The search ends with a round that lowers the log loss by less than this share."""
    least_worth: float = 0.05
    """Columns that are worth less are kept only while the padded size has room to spare."""
    tie_break: float = 0.01
    """Each column's gain and worth are raised by a fixed share below this, which is far above their rounding errors."""
    interacting_functions: int = 6
    """Interactions use only this many of an ordered feature's functions, the smoothest, which have most of its
    variance."""
    coarse_cuts: int = 7
    """The number of cuts of each ordered feature in a constrained feature's interaction.

    The number of the interaction's columns grows with the square of this.
    """
    parent_columns: int = 128
    """The number of columns that are tried as parents. A round's work grows with parents times partners."""
    partner_functions: int = 512
    """The number of functions that are tried as a parent's next factor."""
    tried_log_variances: tuple[float, ...] = (-7, -5.5, -4, -2.5, -1, 0.5, 2, 3.5, 5)
    """A new term's size is unknown, so it is tried at each of these logs of its prior variance."""
    plausible_variance_index: int = 4
    """The place among `tried_log_variances` of an interaction that would matter: a variance of about a third."""

    # Which candidates enter, and how large the graph may grow: `admission`.

    most_likely_pairs: int = 24
    """Each likely pair needs a table, which adds to the time that compiling takes."""
    likely_pair_states: int = 32
    """A feature with more categories is in no likely pair, since the table would be large and sparse."""
    likely_pair_least_gain: float = -3.0
    """A likely pair gets its interaction unless the log Bayes factor for a plausible one is below this."""
    most_graph_cells: int = 2**18
    """The most cells that the search grows a graph to, which bounds the time of inference."""
    graph_cells_per_row: int = 16
    """The most cells for each training row, past `always_allowed_cells`, so that few rows get a smaller graph."""
    always_allowed_cells: int = 2**16
    """The number of cells that a graph may have, however few the rows."""
    cheap_graph_cells: int = 2**14
    """The size of graph at which cells become dearer, since a larger one leaves too little room for hidden states."""
    free_table_cells: int = 512
    """While cells are cheap, a term may add a table of this size whatever it gains."""
    cheap_cells_per_gain: int = 2**19
    """While cells are cheap, a term may also add this number of cells times the share of the log loss that it gains."""
    dear_cells_per_gain: int = 2**17
    """The same number, once cells are dear."""

    # The hidden variable, and the edges between correlated features: `hidden` and `links`.

    sharp_noise: float = 0.35
    """The classes count as hardly overlapping if the log loss is below this share of their entropy."""
    few_hidden_states: int = 16
    """This number of states will do where the classes overlap, or where links join the most correlated features."""
    many_hidden_states: int = 64
    """The number of states that is needed where the classes hardly overlap."""
    hidden_sizes: tuple[int, ...] = (1, 4, 8, 16, 32, 64)
    """The hidden variable has one of these few sizes, so that tables share compiled kernels."""
    most_network_cells: int = 2**19
    """The hidden variable multiplies the tables' cells, up to this many."""
    rows_per_hidden_state: int = 40
    """The fewest rows for each hidden state. With fewer, the states would begin to show which rows were in training."""
    least_link_correlation: float = 0.5
    """A link needs this correlation within the classes. The hidden variable can carry a weaker one."""
    most_links: int = 24
    """The most links. Each needs a table, which adds to the time that compiling takes."""
    fully_smoothed_rows: int = 400
    """Up to this number of rows, the noise of `links.smoothed_rows` has each class's whole variance.

    With more rows, its variance falls in proportion.
    """

    # Fitting the features' distribution, g in docs/model.md: `pool`, `cliques` and `features`.

    pool_rows: int = 2**15
    """The number of rows in the pool. Training rows are repeated or sampled, so all sizes share compiled kernels."""
    entry_prior_rows: int = 5
    """The number of rows added to an entry's observed and expected counts, so a rare entry starts near independence."""
    small_clique: int = 3
    """The most features of a clique that has a free potential for each entry. A larger one could list the rows."""
    adam_steps: int = 200
    """Adam takes this fixed number of steps, which bounds its time, while its rate falls to zero."""
    adam_options: Mapping[str, float] = field(default_factory=lambda: {"b2": 0.95, "eps": 1e-4})
    """Adam's other arguments. The large epsilon keeps parameters that hardly matter from wandering."""
    adam_rate: float = 0.1
    """The first learning rate, which is about the most that a log potential moves in one step.

    At twice this, the steps overshoot: the fit is no better, and it magnifies rounding errors up to 100,000 times.
    """
    check_batches: int = 24
    """The number of further batches that are only predicted after Adam's steps, to measure the misfit that is left."""
    failed_loss_ratio: float = 1.02
    """Gaps cannot be summed out if those batches have this times the log loss of the class shares.

    A table whose features say nothing of the class gives 1.
    """
    failed_z: float = 3.0
    """The loss must exceed that by this many standard errors, so that one or two rows of a rare class do not decide."""
    one_value_weight: float = 3.0
    """The weight of the rows that know one value. Their targets have no noise, and users look them up."""
    masked_weight_without_hidden: float = 0.3
    """The weight of the rows that keep a random share, if g has no hidden variable and so cannot suit every loss."""
    generative_weight: float = 0.1
    """The weight of the rows' own log likelihood beside that of their classes. More costs accuracy on the classes."""
    class_share_weight: float = 3.0
    """The weight of the class shares, which an empty row must get. It is reached gradually, or it would stall the
    rest. Without it, a rare class can be further from its share than the tilt mends."""
    tilt_steps: int = 4
    """The number of times that the tables are worked out, with a Newton step toward the class shares in between."""
    least_entry_log: float = -40.0
    """The least log probability of an entry in its likeliest class, which leaves float32 room for the other classes."""
    tiny: float = 1e-18
    """This keeps sums of potentials off zero. Its square, which gradients meet, still fits in float32."""

    # The intervals: `mccl`, `unshrunk`, `projection`, `drawn_networks` and `remainder`.

    fewest_draws: int = 50
    """Where it costs too much to make all the draws of the weights, the number made is a multiple of this."""
    unshrunk_factor: float = 16.0
    """For effects and contrasts, the prior's fitted variances are multiplied by this."""
    free_factor: float = 32.0
    """A main effect then has at least this times its base. For a category that is a standard deviation of 3.4 or more
    in the log-odds. With half of it, one odd category is covered 91% of the time. More widens confounded effects."""
    chosen_factor: float = 4.0
    """The factor for the centre of an interaction's interval, whose width is that of the weaker prior."""
    unshrunk_tolerance: float = 0.05
    """The fit under the weaker prior stops after a step that gains less log likelihood than this.

    Such a step is under a third of a standard error.
    """
    projection_steps: int = 1000
    """The most steps that move draws inside the monotone constraints. Millions of rows need a few hundred."""
    projection_tolerance: float = 0.01
    """Those steps stop when none moves a weight by more than about this share of its standard error."""
    balancing_steps: int = 25
    """The most steps that balance a drawn network, which bounds the time."""
    balancing_tolerance: float = 1e-3
    """Balancing stops when a step gains less than this."""
    balancing_class_share_weight: float = 100.0
    """The weight of the class shares against the fit to the features, in balancing."""
    waves: int = 112
    """The number of random cosines that approximate the Gaussian process's kernel (Rahimi and Recht 2007)."""
    noise_columns: int = 16
    """The number of columns of white noise, which show what the residuals give where nothing is left out."""
    kernel_precision: float = 2.0
    """The kernel's inverse squared length scale, in the standard units of the features that matter."""
    process_prior_mean: float = 0.1
    """The mean of the exponential prior on the process's variance, where all features are ordered."""
    process_categorical_mean: float = 10.0
    """That mean grows by this times c², where c is the chance that two rows differ in an unordered feature.

    c is averaged by relevance. Nothing keeps the interactions of such features smooth, so there is far more room for
    them, and a few hundred rows cannot rule them out.
    """
    ruled_out: float = 0.025
    """A class whose probability is below this is as good as ruled out."""


current = Settings()


@contextmanager
def varied(**changes: Any) -> Iterator[None]:
    """Changes some settings throughout the process, for a benchmark. Use a model within the block that fitted it."""

    def use(chosen: Settings) -> None:
        global current
        current = chosen
        forget_kernels()
        jax.clear_caches()

    before = current
    use(replace(before, **changes))
    try:
        yield
    finally:
        use(before)


def fixed_key() -> UInt32[Array, "2"]:
    """The raw key of every random draw within a fit. It is fixed, so that the same table gives the same model."""
    return jnp.ones(2, jnp.uint32)
