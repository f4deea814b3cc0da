"""A stand-in for transformers in the processes that tests start.

Where that is installed, Lightning imports it through torchmetrics, which adds two seconds to each of them.
"""

AutoModel = AutoTokenizer = None
