"""From a table to probabilities with intervals.

The data is the Wisconsin diagnostic breast cancer table (Wolberg, Street and Mangasarian), which ships with
scikit-learn: 569 tumours, 30 measurements each. jaxbn's defaults were chosen partly on this table, so the scores
here are an illustration and not a test.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxbn

table = load_breast_cancer(as_frame=True)
X = table.data
y = table.target.map(dict(enumerate(table.target_names))).rename("diagnosis")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = jaxbn.BNClassifier().fit(X_train, y_train)
result = model.predict_table(X_test)
print(f"Trained on {len(X_train)} tumours; accuracy on {len(X_test)} others: {model.score(X_test, y_test):.1%}")

unsure = (result.lower_malignant < 0.5) & (result.upper_malignant > 0.5)
correct = result.prediction == y_test
print(f"The 95% interval is on one side of 0.5 for {(~unsure).sum()} of them; {correct[~unsure].mean():.1%} are right.")
print(f"It straddles 0.5 for {unsure.sum()}; {correct[unsure].mean():.1%} of those are right. Here are some:\n")
shown = ["prediction", "p_malignant", "lower_malignant", "upper_malignant"]
print(result.loc[unsure, shown].assign(truth=y_test).head().round(3))

print("\nThe same tumours with only the ten mean measurements; the other twenty are summed out:\n")
incomplete = X_test[unsure].head().copy()
incomplete.iloc[:, 10:] = np.nan
print(model.predict_table(incomplete)[shown].round(3))
