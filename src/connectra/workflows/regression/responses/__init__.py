"""The per-scan quantities that `regress` tests. Importing a module registers its response."""

from connectra.workflows.regression.responses import correlation, graph_measures  # noqa: F401
