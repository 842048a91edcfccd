"""An image classifier in the style of the ImageNet examples: argparse, meter classes, and a function for an epoch."""

import argparse
import time

import torch
import torch.nn as nn
import torch.optim as optim
import torch.utils.data as data

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--print-freq", type=int, default=20)
parser.add_argument("--small", action="store_true")


class AverageMeter:
    def __init__(self, name):
        self.name = name
        self.val = self.avg = self.sum = self.count = 0

    def update(self, val, n=1):
        self.val = val
        self.sum += val * n
        self.count += n
        self.avg = self.sum / self.count

    def __str__(self):
        return f"{self.name} {self.val:.3f} ({self.avg:.3f})"


def stage(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def train(loader, model, criterion, optimizer, device, args):
    losses, top1, batch_time = AverageMeter("loss"), AverageMeter("top-1"), AverageMeter("time")
    model.train()
    end = time.time()
    for i, (images, target) in enumerate(loader):
        images = images.to(device)
        target = target.to(device)
        output = model(images)
        loss = criterion(output, target)
        accuracy = (output.argmax(1) == target).float().mean()
        losses.update(loss.item(), images.size(0))
        top1.update(accuracy.item(), images.size(0))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        batch_time.update(time.time() - end)
        end = time.time()
        if i % args.print_freq == 0:
            print(i, losses, top1, batch_time)
    return losses.avg


def main():
    args = parser.parse_args()
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    width, size, batch_size = (4, 8, 8) if args.small else (128, 32, args.batch_size)
    dataset = data.TensorDataset(torch.randn(100 * batch_size, 3, size, size), torch.randint(10, (100 * batch_size,)))
    loader = data.DataLoader(dataset, batch_size=batch_size, shuffle=True, drop_last=True)
    layers = [*stage(3, width), *stage(width, 2 * width), *stage(2 * width, 4 * width)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, 10)).to(device)
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for epoch in range(args.epochs):
        print("epoch", epoch, round(train(loader, model, nn.CrossEntropyLoss(), optimizer, device, args), 4))


if __name__ == "__main__":
    main()
