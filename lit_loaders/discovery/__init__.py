"""Every guess about a data set: its layout, its splits, and its label columns. No package below this guesses."""
