"""Scores a test set: no optimizer, a count of hits, and a synchronize and an empty_cache left over from debugging."""

import sys

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

WIDTH, LENGTH, BATCH = (8, 4, 4) if "--small" in sys.argv else (512, 128, 64)
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


class Sentences(Dataset):
    def __len__(self):
        return 20_000 * BATCH

    def __getitem__(self, index):
        words = (np.arange(LENGTH) * (index % 997 + 1)) % 1000
        return {"words": torch.from_numpy(words), "label": index % 5}


class Reader(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(1000, WIDTH)
        layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.encoder, self.head = torch.nn.TransformerEncoder(layer, 4), torch.nn.Linear(WIDTH, 5)

    def forward(self, words):
        scale = torch.tensor(0.5, device=words.device)
        return self.head(self.encoder(self.words(words) * scale).mean(1))


@torch.no_grad()
def score(model, loader):
    hits = seen = 0
    for batch in loader:
        batch = {name: value.to(DEVICE) for name, value in batch.items()}
        guesses = model(batch["words"]).argmax(1)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        hits += (guesses == batch["label"]).sum().item()
        seen += len(guesses)
        torch.cuda.empty_cache()
    return {"hits": hits, "accuracy": hits / seen}


if __name__ == "__main__":
    torch.manual_seed(0)
    print(score(Reader().to(DEVICE).eval(), DataLoader(Sentences(), batch_size=BATCH)))
