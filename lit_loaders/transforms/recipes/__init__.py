"""Takes the transforms of torchvision, timm and Albumentations apart, so that their crop can be fused.

Each library has an adapter, whose `members` opens its containers, and whose `meaning` says what a step does after the
steps `before` it. Adapters know classes by module and name, so they import nothing of timm or Albumentations. A
subclass may do anything, and so is never recognised.
"""
