"""From batches of stored pixels to a network's input, on the device, with or without augmentation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.runs import Preprocessing

NOISE = 7  # uniform numbers that augmentation takes for each image
SMALL_SIDE = 64  # up to here images are shifted by whole pixels; above, they are cropped like photos
SMALLEST_CROP = 0.45  # share of the area
CUTOUT = 0.25  # share of the side


def with_mirror_images(pixels: Tensor) -> Tensor:
    """Twice the rows: each image, and then its mirror image."""
    return torch.stack([pixels, pixels.flip(2)], 1).flatten(0, 1)


def in_pairs(rows: Tensor) -> Tensor:
    """(images, 2, ...), from the rows that `with_mirror_images` led to."""
    return rows.reshape(-1, 2, *map(int, rows.shape[1:]))


class Normalise(nn.Module):
    """uint8 (batch, side, side, channels) to normalised float (batch, channels, size, size), channels last."""

    scale: Tensor
    shift: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.side, self.size = preprocessing.decode_size, preprocessing.size
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (preprocessing.mean, preprocessing.std))
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def standardised(self, pixels: Tensor) -> Tensor:
        return pixels.permute(0, 3, 1, 2).float() * self.scale + self.shift

    def enlarged(self, x: Tensor) -> Tensor:
        x = x if self.size == self.side else functional.interpolate(x, (self.size, self.size), mode="bilinear")
        return x.contiguous(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.enlarged(self.standardised(pixels))


class Augment(Normalise):
    """Random crops or shifts, flips and cutout. All chance comes in through `noise`, so shapes and work are fixed."""

    centres: Tensor

    def __init__(self, preprocessing: Preprocessing, *, flip: bool) -> None:
        super().__init__(preprocessing)
        self.flip = flip
        self.register_buffer("centres", (torch.arange(self.side) * 2 + 1) / self.side - 1, persistent=False)

    def augmented(self, pixels: Tensor, noise: Tensor) -> Tensor:
        """`noise` is (batch, NOISE), uniform in [0, 1). Coordinates run from -1 to 1, x before y."""
        move, mirror, hole = noise[:, 0:2, None], noise[:, 2:3], noise[:, 3:5, None]
        if self.side <= SMALL_SIDE:
            reach = self.side // 12
            axes = self.centres + ((move * (2 * reach + 1)).floor() - reach) * (2 / self.side)
        else:
            area = SMALLEST_CROP + (1 - SMALLEST_CROP) * noise[:, 5]
            aspect = ((noise[:, 6] * 2 - 1) * math.log(4 / 3)).exp()
            extent = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)[:, :, None]
            axes = self.centres * extent + (move * 2 - 1) * (1 - extent)
        across = axes[:, 0] * (1 - 2 * (mirror < 0.5).float()) if self.flip else axes[:, 0]
        grid = torch.stack(torch.broadcast_tensors(across[:, None, :], axes[:, 1, :, None]), -1)
        x = functional.grid_sample(self.standardised(pixels), grid, padding_mode="reflection", align_corners=False)
        if self.side <= SMALL_SIDE:
            inside = (self.centres - (hole * 2 - 1)).abs() < CUTOUT
            x = x * ~(inside[:, 0, None, None, :] & inside[:, 1, None, :, None])
        return self.enlarged(x)
