"""Sources, which find each sample's encoded bytes and label. They neither decode images nor guess at layouts."""
