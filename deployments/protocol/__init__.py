"""What crosses between the tiers: requests, events, errors and options."""
