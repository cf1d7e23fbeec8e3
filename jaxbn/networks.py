"""Networks as pure JAX functions: build, sample, estimate and query them, and learn their graphs."""

from jaxbn.core.inference.completion import most_probable
from jaxbn.core.inference.evidence import log_joint
from jaxbn.core.inference.queries import marginals, query
from jaxbn.core.inference.query_intervals import marginal_intervals, query_interval
from jaxbn.core.inference.sampling import sample
from jaxbn.core.inference.scoring import predict_log_proba, predict_proba
from jaxbn.core.learning.counts import Counts, count, estimate
from jaxbn.core.learning.em import EMResult, em, random_network
from jaxbn.core.learning.expected import expected_counts
from jaxbn.core.learning.graphs import kdb, naive_bayes, tan, tan_parents
from jaxbn.core.learning.search import learn_structure, score_structure
from jaxbn.core.learning.strengths import average_structure, edge_strengths
from jaxbn.core.learning.trees import TanCounts, count_tan
from jaxbn.core.model.encoding import decode, encode
from jaxbn.core.model.intervention import intervene
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.tables.io.networks import example_network

__all__ = [
    "Counts",
    "EMResult",
    "Network",
    "Structure",
    "TanCounts",
    "average_structure",
    "count",
    "count_tan",
    "decode",
    "edge_strengths",
    "em",
    "encode",
    "estimate",
    "example_network",
    "expected_counts",
    "intervene",
    "kdb",
    "learn_structure",
    "log_joint",
    "marginal_intervals",
    "marginals",
    "most_probable",
    "naive_bayes",
    "predict_log_proba",
    "predict_proba",
    "query",
    "query_interval",
    "random_network",
    "sample",
    "score_structure",
    "tan",
    "tan_parents",
]
