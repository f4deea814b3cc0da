"""A plain training loop, in which only the import of DataLoader is ours. It runs on one process or under torchrun.

python examples/imagenet_loop.py FOLDER    # with train/ and val/ in it
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torchvision import datasets, models, transforms

from lit_loaders import DataLoader

root = Path(sys.argv[1])
is_distributed = "RANK" in os.environ
if is_distributed:
    dist.init_process_group("gloo")

to_floats = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
augmentation = [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip()]
centre = [transforms.Resize(72), transforms.CenterCrop(64)]
train_set = datasets.ImageFolder(root / "train", transforms.Compose(augmentation + to_floats))
val_set = datasets.ImageFolder(root / "val", transforms.Compose(centre + to_floats))
sampler = DistributedSampler(train_set) if is_distributed else None
train_loader = DataLoader(train_set, 6, shuffle=sampler is None, sampler=sampler, num_workers=2, drop_last=True)
val_loader = DataLoader(val_set, 16, num_workers=2)

model = models.shufflenet_v2_x0_5(num_classes=len(train_set.classes))
if is_distributed:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

for epoch in range(2):
    if sampler is not None:
        sampler.set_epoch(epoch)
    model.train()
    for images, labels in train_loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        correct = sum((model(images).argmax(1) == labels).sum().item() for images, labels in val_loader)
    print(f"epoch {epoch}: {correct} of {len(val_set)} correct")
