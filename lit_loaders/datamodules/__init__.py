"""Which source and transform each split uses, and where the Trainer is."""
