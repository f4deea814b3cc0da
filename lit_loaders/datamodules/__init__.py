"""The LightningDataModules: their arguments, hooks and hyperparameters, and their life cycle under a Trainer."""
