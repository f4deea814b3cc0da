"""The exported sources that infer their missing arguments. Each extends a reader in `lit_loaders.sources`."""
