"""The published convolutional encoder, which embeds each region's series independently."""

import numpy as np
import torch
from torch import Tensor, nn

from connectra.braingnn.convolutions import Convolutions
from connectra.braingnn.device import select_training_dtype
from connectra.braingnn.layers import Dense, apply_affine, create_uniform_parameter

CHANNELS = (1, 32, 64, 64, 10)
KERNEL_SIZES = (4, 4, 3, 1)
STRIDES = (2, 1, 2, 1)
EMBEDDING_SIZE = 64
MIN_LENGTH = 14  # the number of volumes that leaves one position after the convolutions


class Encoder(nn.Module):
    """Four convolutions and a dense layer for series of `length` volumes."""

    def __init__(self, length: int, generator: torch.Generator) -> None:
        super().__init__()
        self.filters, self.biases = nn.ParameterList(), nn.ParameterList()
        for input_size, output_size, kernel_size, stride in zip(
            CHANNELS, CHANNELS[1:], KERNEL_SIZES, STRIDES, strict=False
        ):
            bound = (6 / (input_size * kernel_size)) ** 0.5  # He initialisation
            shape = (output_size, input_size, 1, kernel_size)
            self.filters.append(create_uniform_parameter(generator, bound, *shape))
            self.biases.append(create_uniform_parameter(generator, 0.0, output_size))
            length = (length - kernel_size) // stride + 1
        self.embed = Dense(length * CHANNELS[-1], EMBEDDING_SIZE, generator)
        self._position_count = length
        self._activation_buffers: list[list[np.ndarray]] = []

    def forward(self, series: Tensor) -> Tensor:
        """Map (n_models, n_scans, n_regions, n_volumes) to (n_models, n_scans, n_regions, 64).

        Training uses bfloat16 where it is native. Inference uses the dtype of `series`.
        """
        dtype = select_training_dtype(series.device) if self.training else series.dtype
        rows = series.to(dtype).flatten(1, 2)
        if series.is_cuda or len(series) > 1:
            features = self._convolve_by_matmul(rows)
        elif self.training and dtype == torch.float32:
            features = self._convolve_by_kernels(rows)
        else:
            features = self._convolve_in_chunks(rows)
        weight, bias = self.embed.weight.to(dtype), self.embed.bias.to(dtype)
        embedded = apply_affine(features.flatten(2), weight, bias)
        return embedded.to(series.dtype).view(*series.shape[:3], EMBEDDING_SIZE)

    def _convolve_by_matmul(self, rows: Tensor) -> Tensor:
        """Map (n_models, n_series, n_volumes) to (n_models, n_series, n_positions, n_channels).

        cuDNN is slow on many small models, and by default it rounds float32 to TF32.
        """
        values = rows[..., None]
        for filters, bias, stride in zip(self.filters, self.biases, STRIDES, strict=True):
            weight = filters.permute(0, 3, 4, 2, 1).flatten(1, 3).to(rows.dtype)
            windows = values.flatten(2).unfold(2, weight.shape[1], stride * values.shape[-1])
            values = apply_affine(windows, weight, bias[:, None].to(rows.dtype)).relu()
        return values

    def _convolve_by_kernels(self, rows: Tensor) -> Tensor:
        """Compute the result of `_convolve_by_matmul` for training one model in float32 on the CPU.

        PyTorch's backward pass of these convolutions runs at half the rate of a matrix product.
        """
        # The import loads Numba and compiles, which prediction and other models do not need.
        from connectra.braingnn.compiled_convolutions import convolve_series

        filters = [kernel[0, :, :, 0].permute(2, 1, 0) for kernel in self.filters]
        biases = [bias[0] for bias in self.biases]
        return convolve_series(
            rows[0], filters, biases, STRIDES, self._position_count, self._activation_buffers
        )[None]

    def _convolve_in_chunks(self, rows: Tensor) -> Tensor:
        """Compute the result of `_convolve_by_matmul` for one model on the CPU."""
        parameters = (parameter[0] for parameter in (*self.filters, *self.biases))
        channels_last = rows[0, :, None, :, None].permute(0, 3, 1, 2)
        return Convolutions.apply(channels_last, STRIDES, *parameters).permute(2, 0, 3, 1)
