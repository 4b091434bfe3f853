"""One fold of connectome-based predictive modelling in cccpm, as an oracle and a peer."""

import numpy as np

from connectra.evaluation.cpm import SELECTION_LEVEL


def predict_with_cccpm(edges: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return cccpm's predictions for the rows of `edges` after the ``len(y)`` training rows."""
    import torch
    from cccpm import LinearCPM, PThreshold, UnivariateEdgeSelection
    from cccpm.constants import Models, Networks

    features, response = torch.from_numpy(edges), torch.tensor(y[:, None], dtype=torch.float32)
    train, test = features[: len(y)], features[len(y) :]
    selection = UnivariateEdgeSelection(
        selection_statistic="pearson",
        edge_selection=[PThreshold(threshold=[SELECTION_LEVEL], correction=[None])],
    )
    selection.set_params(**selection.param_grid[0])
    masks = selection.fit_transform(train, response, train[:, :0]).return_selected_edges()
    model = LinearCPM(edges=masks[:, :, 0]).fit(train, response, train[:, :0])
    return model.predict(test, test[:, :0])[:, Models.connectome, Networks.both, 0].numpy()
