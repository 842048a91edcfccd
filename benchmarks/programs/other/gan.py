"""A GAN: two models and two optimizers, with labels and noise made on the host in every step."""

import sys

import torch
from torch import nn, optim

small = "--small" in sys.argv
NOISE, WIDTH, PIXELS, BATCH = (4, 8, 16, 8) if small else (128, 2048, 3072, 1024)
device = "cuda" if torch.cuda.is_available() else "cpu"


def network(inputs, outputs):
    hidden = [nn.Linear(inputs, WIDTH), nn.LeakyReLU(0.2), nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(0.2)]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, outputs))


torch.manual_seed(0)
pictures = torch.randn(16 * BATCH, PIXELS, device=device).tanh()
netG, netD = network(NOISE, PIXELS).to(device), network(PIXELS, 1).to(device)
optG = optim.Adam(netG.parameters(), lr=2e-4, betas=(0.5, 0.999))
optD = optim.Adam(netD.parameters(), lr=2e-4, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()
G_losses, D_losses = [], []

for step in range(20_000):
    rows = torch.randint(len(pictures), (BATCH,))
    real = pictures[rows]
    ones = torch.ones(BATCH, 1).to(device)
    zeros = torch.zeros(BATCH, 1).to(device)
    fake = netG(torch.randn(BATCH, NOISE).to(device)).tanh()

    optD.zero_grad()
    errD = criterion(netD(real), ones) + criterion(netD(fake.detach()), zeros)
    errD.backward()
    optD.step()
    D_losses.append(errD.item())

    optG.zero_grad()
    errG = criterion(netD(fake), ones)
    errG.backward()
    optG.step()
    G_losses.append(errG.item())

    if step % 100 == 0:
        print("[%d] D %.4f G %.4f" % (step, D_losses[-1], G_losses[-1]))
