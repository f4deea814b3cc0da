"""Runs a user's transform so that its work reaches the native kernel, with no change to its code.

The transform gets a DeferredImage, whose methods reach the kernel by themselves. Some library functions get around
those methods, as ImageEnhance does. `functional.py` has a stand-in for each, and `twins.py` makes a twin of the
transform that calls the stand-ins. `closing.py` takes over the last steps, which make floats and erase. `runner.py`
puts these together.
"""
