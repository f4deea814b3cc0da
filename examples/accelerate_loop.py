"""A training loop with Accelerate. It needs `pip install accelerate`.

accelerate launch examples/accelerate_loop.py FOLDER
"""

import sys

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from lit_loaders import accelerated

accelerator = Accelerator()
recipe = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
dataset = datasets.ImageFolder(sys.argv[1], recipe)
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, len(dataset.classes)))
optimizer = torch.optim.SGD(model.parameters(), 0.001)

loader = DataLoader(dataset, batch_size=8, shuffle=True, num_workers=2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
loader = accelerated(loader)  # the one new line

for epoch in range(2):
    seen = 0
    for images, labels in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
        seen += len(accelerator.gather_for_metrics(labels))
    accelerator.print(f"epoch {epoch}: {seen} images")
