"""Fine-tunes a network on new classes, with and without `sgai.initialize`. Needs no download."""

from copy import deepcopy

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import sgai


def train(model, loader, epochs):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()


torch.manual_seed(0)
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
images, is_old = pixels.float() / 16, digits < 5

# In place of your pretrained network: one that knows the digits 0 to 4.
pretrained = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 5))
train(pretrained, DataLoader(TensorDataset(images[is_old], digits[is_old]), 32, True), epochs=20)

images, labels = images[~is_old], digits[~is_old] - 5
loader = DataLoader(TensorDataset(images[:200], labels[:200]), 32, shuffle=True)
for name in ("plain", "sgai"):
    model = deepcopy(pretrained)
    model[-1] = nn.Linear(128, 5)
    if name == "sgai":
        print(sgai.initialize(model, loader))  # the one line
    train(model, loader, epochs=2)
    accuracy = (model(images[200:]).argmax(1) == labels[200:]).float().mean()
    print(f"{name}: {accuracy:.3f}")
