"""The features that the models read: per-scan statistics, the tangent map and the views."""
