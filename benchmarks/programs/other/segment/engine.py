import torch.nn.functional as F
from torch.optim import AdamW


class Trainer:
    def __init__(self, model, loader, device):
        self.model, self.loader, self.device = model, loader, device
        self.optimizer = AdamW(model.parameters(), lr=1e-3)

    def run_epoch(self):
        total = 0.0
        for batch in self.loader:
            tiles, masks = self.upload(batch)
            loss = F.cross_entropy(self.model(tiles), masks)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.item()
        return total / len(self.loader)

    def upload(self, batch):
        return batch[0].to(self.device), batch[1].to(self.device)
