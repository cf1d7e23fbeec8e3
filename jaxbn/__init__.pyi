# The public names. Those of each group, apart from `bayes`, are also names of the package itself.
from jaxbn import bayes as bayes
from jaxbn import files as files
from jaxbn import intervals as intervals
from jaxbn import networks as networks
from jaxbn import plots as plots
from jaxbn import simulation as simulation
from jaxbn import studies as studies
from jaxbn import tuning as tuning
from jaxbn.classifier.estimator import BNClassifier as BNClassifier
from jaxbn.classifier.files import fit_file as fit_file
from jaxbn.errors import JaxbnError as JaxbnError
from jaxbn.errors import Notice as Notice
from jaxbn.errors import TableError as TableError
from jaxbn.errors import TooLargeError as TooLargeError
from jaxbn.evaluation.cross_validation import evaluate as evaluate
from jaxbn.evaluation.report.page import write_report as write_report
from jaxbn.evaluation.result import Evaluation as Evaluation
from jaxbn.evaluation.validation import validate as validate
from jaxbn.files import *
from jaxbn.intervals import *
from jaxbn.networks import *
from jaxbn.plots import *
from jaxbn.simulation import *
from jaxbn.studies import *
from jaxbn.tuning import *

__version__: str

def _construct(name: str, *arguments: object) -> object: ...
def _reduced(instance: object, state: object) -> tuple[object, ...]: ...
