"""Prediction targets: everything that depends on the type of the predicted variable."""
