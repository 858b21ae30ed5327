"""Keys' limits, which hold for the service as a whole."""
