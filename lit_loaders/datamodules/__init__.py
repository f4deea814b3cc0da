"""The DataModules: from the user's arguments and hooks to loaders, under a Trainer or without one."""
