"""The reference model of the command line: how it trains, and how it is loaded, scored and served."""
