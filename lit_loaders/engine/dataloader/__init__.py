"""The passes of `lit_loaders.DataLoader`, which takes its order from a sampler and its samples from a Dataset.

iterator   one pass: it joins the parts below
position   the seed and the step, and how a pass is resumed
order      the keys of each step, as the sampler gives them
workers    the loader's share of the process's worker pool
fetchers   the batch of a step
"""
