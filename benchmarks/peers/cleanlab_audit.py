"""cleanlab's label scores for saved features and labels, in several of its usual ways. The lowest is the worst.

Usage: python cleanlab_audit.py FEATURES.npz, with cleanlab[datalab] installed.
"""

import json
import sys

import numpy as np
from cleanlab import Datalab
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

saved = np.load(sys.argv[1])
features, labels = normalize(saved["features"]), saved["labels"]
way_to_scores = {}
for inverse_decay in (10, 100):  # scikit-learn's default of 1 is too little for features of unit length
    model = LogisticRegression(C=inverse_decay, max_iter=500)
    probabilities = cross_val_predict(model, features, labels, cv=10, method="predict_proba")
    for method in ("self_confidence", "normalized_margin"):
        way_to_scores[f"C={inverse_decay}, {method}"] = get_label_quality_scores(labels, probabilities, method=method)
lab = Datalab({"label": labels}, label_name="label", verbosity=0)
lab.find_issues(features=features, issue_types={"label": {}})
way_to_scores["Datalab"] = lab.get_issues("label")["label_score"]
print(json.dumps({way: list(map(float, scores)) for way, scores in way_to_scores.items()}))
