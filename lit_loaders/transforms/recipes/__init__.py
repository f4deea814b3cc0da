"""Takes the transforms of torchvision, timm and Albumentations apart, so that their crop can be fused.

`recognise.py` flattens a transform into steps and makes its Recipe. On the way, `adapters.py` finds the Meaning of each
step, and `fusing.py` replaces the first steps with one of our crops.

Each library has an adapter module with two functions. `members` lists the steps in one of the library's containers, and
`meaning` describes a step, given the Meanings of the steps before it. Adapters identify classes by module and name, so
they import nothing from timm or Albumentations. A subclass may do anything, and so is never recognised.
"""
