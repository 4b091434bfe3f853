"""Cross-validation, baselines, scores and interpretation, for any target and estimator."""
