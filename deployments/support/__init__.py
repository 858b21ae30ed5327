"""Small utilities that the other parts of the service share."""
