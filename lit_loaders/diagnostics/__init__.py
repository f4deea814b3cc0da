"""What shows the user how loading went and what the data looks like: statistics, the report and previews."""
