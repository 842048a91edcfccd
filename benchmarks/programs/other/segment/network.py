import torch
from torch import nn


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


class Segmenter(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.middle, self.up = block(3, width), block(width, 2 * width), block(3 * width, width)
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, tiles):
        mean = torch.tensor([0.66, 0.67, 0.65], device=tiles.device)
        fine = self.down(tiles - mean[:, None, None])
        coarse = nn.functional.interpolate(self.middle(nn.functional.max_pool2d(fine, 2)), scale_factor=2)
        return self.head(self.up(torch.cat([fine, coarse], 1)))
