import numpy as np
from torch.utils import data


class Tiles(data.Dataset):
    def __init__(self, size):
        self.size = size
        self.map = np.random.default_rng(0).integers(0, 255, (3, size + 500, size + 500), dtype=np.uint8)

    def __len__(self):
        return 6400

    def __getitem__(self, index):
        top, left = index % 500, index * 7 % 500
        tile = self.map[:, top : top + self.size, left : left + self.size].astype(np.float32) / 255
        return np.sqrt(tile), (tile.mean(0) > 0.5).astype(np.int64)


def tile_loader(size, batch_size):
    return data.DataLoader(
        Tiles(size),
        batch_size=batch_size,
        shuffle=True,
    )
