"""The coverage of a validation's standard errors, and its false alarms, where the predictions are right."""

import pandas as pd

from benchmarks.registry import published
from tests.support.validation_designs import DESIGNS, KS_DESIGNS, ks_coverage, shares_of_runs

ALARMS = {
    "A band is off": "False alarm: band",
    "They lean": "False alarm: lean",
    "A slice is off": "False alarm: slice",
}


@published("validation", 16)
def validation(quick):
    designs = list(DESIGNS)[: 1 if quick else None]
    shares = pd.DataFrame([shares_of_runs(design, 5 if quick else 1000) for design in designs])
    # The error of KS was developed on the designs above, and not on these.
    other_designs = list(KS_DESIGNS)[: 1 if quick else None]
    of_ks = pd.Series([ks_coverage(design, 5 if quick else 2000)[1] for design in other_designs])

    yield "Statement", "Mean", "Worst design"
    for name, coverages in [*shares.drop(columns=list(ALARMS)).items(), ("KS, other designs", of_ks)]:
        yield name, f"{100 * coverages.mean():.1f}", f"{100 * coverages.min():.1f}"
    for alarm, words in ALARMS.items():
        yield words, f"{100 * shares[alarm].mean():.1f}", f"{100 * shares[alarm].max():.1f}"
