"""The default model's log loss on new groups, over that of regularised logistic regression on the same five folds."""

import jax
from common import corpus, header, row

import jaxbn

if __name__ == "__main__":
    header("Table", "Rows", "Groups", "Effective cases", "Log loss", "Over logistic regression's", "Over boosting's")
    for path in sorted(corpus().glob("grouped/*.csv*")):
        frame = jaxbn.read_table(path)
        group, *_, target = frame.columns
        found = jaxbn.evaluate(jaxbn.BNClassifier(draws=0), frame.drop(columns=target), frame[target], groups=group)
        peers = found.scores.loc[["Logistic regression", "Boosting"]]
        ratios = zip(found.log_loss / peers.log_loss, peers.log_loss_difference_error / peers.log_loss, strict=True)
        sizes = (f"{size:,}" for size in (found.rows, found.groups.max() + 1, found.model.n_rows_))
        row(path.name.split(".")[0], *sizes, f"{found.log_loss:.3f}", *(f"{r:.3f} ± {e:.3f}" for r, e in ratios))
        jax.clear_caches()
