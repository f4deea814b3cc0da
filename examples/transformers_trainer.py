"""transformers' Trainer, with our loading. It needs `pip install transformers accelerate`.

python examples/transformers_trainer.py FOLDER [CHECKPOINT]
"""

import sys

import torch
from torchvision import datasets, transforms
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

from lit_loaders import accelerated


class FastTrainer(Trainer):
    """The Trainer builds and shards its loaders as before. Only their batches come from lit_loaders."""

    def _get_dataloader(self, *args, **kwargs):
        return accelerated(super()._get_dataloader(*args, **kwargs))

    def get_resumed_dataloader(self, *args, **kwargs):
        return accelerated(super().get_resumed_dataloader(*args, **kwargs))


def collate(samples):
    images, labels = zip(*samples, strict=True)
    return {"pixel_values": torch.stack(images), "labels": torch.tensor(labels)}


if __name__ == "__main__":
    recipe = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor()])
    dataset = datasets.ImageFolder(sys.argv[1], recipe)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = ViTForImageClassification(ViTConfig(image_size=32, num_labels=len(dataset.classes), **sizes))
    arguments = TrainingArguments(
        "outputs", per_device_train_batch_size=6, num_train_epochs=2, save_steps=4, dataloader_num_workers=2
    )
    trainer = FastTrainer(model, arguments, data_collator=collate, train_dataset=dataset, eval_dataset=dataset)
    trainer.train(resume_from_checkpoint=sys.argv[2] if len(sys.argv) > 2 else None)
    print(f"loss: {trainer.evaluate()['eval_loss']:.6f}")
