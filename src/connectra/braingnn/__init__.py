"""BrainGNN: graph neural networks that learn a directed graph for each scan."""
