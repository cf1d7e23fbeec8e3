"""The printed values of Egmont-Petersen, Feelders and Baesens (2005)."""

import jax
import numpy as np
import pytest

import jaxbn
from jaxbn import sampling_distribution

FIG1 = jaxbn.example_network("fig1")
FIRST = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
SECOND = {"Income": "not_a", "Deposit": "not_b", "Security": "d", "Housing": "e"}


def rounded(values, digits=4):
    return np.asarray(values, float).round(digits).tolist()


def test_eq_11_and_table_1():
    data = jaxbn.encode(FIG1.structure, [FIRST, SECOND])
    assert rounded(jaxbn.predict_proba(FIG1, "Payment", data)[:, 0]) == [0.7984, 0.0196]
    assert rounded(jaxbn.case_probability(FIG1, "Payment", data)) == [0.0586, 0.0300]
    assert rounded(float(jaxbn.error_rate(FIG1, "Payment")), 6) == 0.296896


def test_eqs_21_and_22():
    pmf = np.asarray(jaxbn.bivariate_binomial(0.7984, 0.05859, 2), float)
    assert rounded(pmf) == [[0.8863, 0, 0], [0.0222, 0.0881, 0], [0.0001, 0.0011, 0.0022]]
    assert f"{pmf[2, 0]:.2e}" == "1.40e-04" and rounded(pmf[:, 0].sum(), 5) == 0.90863


def test_eq_29_and_its_combination():
    terms = jaxbn.ordered_terms(FIG1, "Payment", "c", FIRST)
    assert rounded(terms.r) == [0.5, 0.99, 0.25] and rounded(terms.p, 6) == [0.27, 0.172725, 0.177275]
    matrix = jaxbn.p_matrix(FIG1, "Payment", "c", FIRST, n=100, bins=3)
    assert rounded(matrix) == [[0.0379, 0.9118, 0.0503], [0, 0, 1], [0.7655, 0.2340, 0.0005]]
    combined = sampling_distribution(FIG1, "Payment", "c", FIRST, n=100, method="enumeration", bins=3)
    assert rounded(combined.histogram(3)) == [0.0089, 0.2428, 0.7483]


@pytest.mark.parametrize(
    ("case", "n", "printed"), [(FIRST, 100, 0.0072), (FIRST, 500, 0.0225), (SECOND, 100, 0.0667), (SECOND, 500, 0.0328)]
)
@pytest.mark.slow
def test_convolution_is_far_closer_than_table_1(case, n, printed):
    simulated = sampling_distribution(FIG1, "Payment", "c", case, n, key=jax.random.key(0), draws=1_000_000)
    convolved = sampling_distribution(FIG1, "Payment", "c", case, n, "convolution")
    assert np.sqrt(np.mean((simulated.histogram(40) - convolved.histogram(40)) ** 2)) < printed / 3


def test_table_2(corpus):
    alarm = jaxbn.read_network(corpus / "networks/bnlearn/alarm.bif")
    cases = {
        "HISTORY": ["FALSE", "FALSE", "FALSE", "FALSE", "TRUE"],
        "HYPOVOLEMIA": ["FALSE", "TRUE", "FALSE", "TRUE", "TRUE"],
        "LVEDVOLUME": ["LOW", "NORMAL", "NORMAL", "LOW", "LOW"],
        "STROKEVOLUME": ["LOW", "LOW", "NORMAL", "LOW", "LOW"],
    }
    data = jaxbn.encode(alarm.structure, cases)
    assert rounded(jaxbn.predict_proba(alarm, "LVFAILURE", data)[:, 1]) == [0.3356, 0.9954, 1.0, 0.5025, 0.0011]
    assert rounded(jaxbn.case_probability(alarm, "LVFAILURE", data)) == [0.0056, 0.0085, 0.6094, 0.0019, 0.0084]
    assert rounded(float(jaxbn.error_rate(alarm, "LVFAILURE")), 8) == 0.00413381
