"""Side-by-side measurements. Each module runs as `python -m benchmarks.NAME DATA`."""

import os

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
