"""The published convolutional encoder, which embeds each region's series independently."""

import torch
from torch import Tensor, nn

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

    def forward(self, series: Tensor) -> Tensor:
        """Map (n_models, n_scans, n_regions, n_volumes) to (n_models, n_scans, n_regions, 64).

        Training uses bfloat16 where it is native. Inference uses the dtype of `series`.
        """
        if series.is_cuda:
            # By default, cuDNN rounds float32 to TF32 and sums gradients in an arbitrary order. The
            # flags are global and the backward pass reads them too, so they are not restored.
            torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
        dtype = select_training_dtype(series.device) if self.training else series.dtype
        # Each series is an image of height 1, with one group of channels per model. With the
        # channels last in memory, oneDNN need not reorder the activations between layers.
        values = series.flatten(1, 2).transpose(0, 1)[:, :, None].to(dtype)
        for filters, bias, stride in zip(self.filters, self.biases, STRIDES, strict=True):
            kernel = filters.flatten(0, 1).to(dtype, memory_format=torch.channels_last)
            values = torch.conv2d(
                values, kernel, bias.flatten().to(dtype), (1, stride), groups=len(series)
            ).relu_()
        features = values.unflatten(1, (len(series), -1)).permute(1, 0, 3, 4, 2).flatten(2)
        embedded = apply_affine(features, self.embed.weight.to(dtype), self.embed.bias.to(dtype))
        return embedded.to(series.dtype).view(*series.shape[:3], EMBEDDING_SIZE)
