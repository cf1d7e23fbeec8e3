"""Every plot, drawn with Matplotlib."""

from jaxbn.evaluation.report.comparison import plot_bootstrap_and_posterior, plot_coverage
from jaxbn.evaluation.report.designs import plot_design, plot_replicates
from jaxbn.evaluation.report.drift_plots import plot_drift
from jaxbn.evaluation.report.effect_plots import plot_effects
from jaxbn.evaluation.report.evaluation_plots import plot_calibration, plot_confusion, plot_referrals, plot_roc
from jaxbn.evaluation.report.model_plots import plot_evidence, plot_graph, plot_reasons
from jaxbn.evaluation.report.plots import plot_distribution, plot_learning_curve, plot_losses
from jaxbn.evaluation.report.strength_plots import plot_edge_strengths, plot_strength_graph
from jaxbn.evaluation.report.validation_plots import plot_decision_curve, plot_groups, plot_peers

__all__ = [
    "plot_bootstrap_and_posterior",
    "plot_calibration",
    "plot_confusion",
    "plot_coverage",
    "plot_decision_curve",
    "plot_design",
    "plot_distribution",
    "plot_drift",
    "plot_edge_strengths",
    "plot_effects",
    "plot_evidence",
    "plot_graph",
    "plot_groups",
    "plot_learning_curve",
    "plot_losses",
    "plot_peers",
    "plot_reasons",
    "plot_referrals",
    "plot_replicates",
    "plot_roc",
    "plot_strength_graph",
]
