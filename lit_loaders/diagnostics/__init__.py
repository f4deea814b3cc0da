"""Shows the user how loading went and how the data looks: statistics, the stall report and previews."""
