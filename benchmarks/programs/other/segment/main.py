"""Segmentation in several files: the loader, the model and the training loop each have their own."""

import sys

import torch

import engine
from network import Segmenter
from tiles import tile_loader

if __name__ == "__main__":
    width, size, batch_size = (2, 8, 2) if "--small" in sys.argv else (64, 128, 32)
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Segmenter(width).to(device)
    trainer = engine.Trainer(model, tile_loader(size, batch_size), device)
    for epoch in range(100):
        print(f"epoch {epoch}: loss {trainer.run_epoch():.4f}")
        torch.save(model.state_dict(), "segmenter.pt")
