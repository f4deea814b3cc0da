"""Makes loaders, checkpoint state and `preprocess` from settings, data and transforms, without Lightning or Hydra."""
