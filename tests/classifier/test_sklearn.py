import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxbn import BNClassifier


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
@parametrize_with_checks([BNClassifier()])
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
@parametrize_with_checks([BNClassifier("naive", objective="likelihood", draws=0)])
def test_estimator_checks_of_a_counted_model(estimator, check):
    check(estimator)


@pytest.mark.long
def test_pipeline_search_and_pickle(loans):
    X, y = loans
    pipeline = make_pipeline(FunctionTransformer(), BNClassifier("naive", draws=40))
    search = GridSearchCV(pipeline, {"bnclassifier__prior": [1, 1e4]}, cv=2, scoring="neg_log_loss").fit(X, y)
    assert search.best_params_ == {"bnclassifier__prior": 1}
    assert cross_validate(pipeline, X, y, cv=2, scoring="roc_auc")["test_score"].min() > 0.7
    model = search.best_estimator_[-1]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_interval(X), model.predict_interval(X))


def test_naive_bayes_equals_categorical_nb():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(300, 5)), rng.integers(3, size=300)
    peer = CategoricalNB(alpha=1, class_prior=(np.bincount(y) + 1) / 303).fit(X, y)
    ours = BNClassifier("naive", prior=1).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-12)
